"""The limit for any reader of a MySQL log: take its bytes from the socket and drop them."""

from __future__ import annotations

import struct
import sys
import time

import pymysql

_BINLOG_DUMP, _END_AT_THE_END = 0x12, 1


def main(port: int, file: str, offset: int) -> None:
    connection = pymysql.connect(host="127.0.0.1", port=port, user="root", ssl_disabled=True)
    connection.cursor().execute("SET @source_binlog_checksum = 'CRC32'")
    buffer, total = bytearray(4 << 20), 0
    print("ready", flush=True)
    sys.stdin.readline()
    started = time.perf_counter()
    request = struct.pack("<BIHI", _BINLOG_DUMP, offset, _END_AT_THE_END, 99) + file.encode()
    connection._sock.sendall(struct.pack("<I", len(request)) + request)
    while received := connection._sock.recv_into(buffer):
        total += received
    print("done", time.perf_counter() - started, total, flush=True)
    sys.stdin.readline()  # stay to be measured


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
