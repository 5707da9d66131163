"""Messages over a socket: packets, and the two ways in which TDS uses TLS."""

import select
import socket
import ssl
import struct

BATCH, RPC, REPLY, ATTENTION, TRANSACTION, PRELOGIN = 1, 3, 4, 6, 14, 18
LAST, IGNORE, RESET = 1, 2, 8
HEADER = struct.Struct(">BBHHBx")
ONE_WRITE = 1 << 17  # a shorter reply is sent whole


class Channel:
    def __init__(self, sock):
        self.socket, self.packet_size, self.session = sock, 4096, 0
        self._tls, self._inbound, self._outbound = None, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._received, self._unsent, self._number = bytearray(), b"", 0

    def opens_with_tls(self):
        return self.socket.recv(1, socket.MSG_PEEK) == b"\x16"

    def start_tls(self, context, *, in_packets):
        """Before TDS 8, the handshake travels inside PRELOGIN messages."""
        tls = context.wrap_bio(self._inbound, self._outbound, server_side=True)
        while True:
            self._inbound.write(self.receive()[2] if in_packets else self._recv())
            try:
                tls.do_handshake()
                finished = True
            except ssl.SSLWantReadError:
                finished = False
            if flight := self._outbound.read():
                self.send(flight, kind=PRELOGIN) if in_packets else self.socket.sendall(flight)
            if finished:
                self._tls = tls
                return

    def stop_tls(self):
        self._tls = None

    def receive(self):
        """A message's kind, the flags of all its packets, and its content."""
        parts, flags = [], 0
        while not flags & LAST:
            kind, status, length, _, _ = HEADER.unpack(self._take(HEADER.size))
            parts.append(self._take(length - HEADER.size))
            flags |= status
        return kind, flags, b"".join(parts)

    def interrupted(self):
        """During a reply, a client can only send an attention, or leave."""
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(self._received or self._inbound.pending or poller.poll(0))

    def send(self, data, *, kind=REPLY, last=True):
        """All packets but a message's last are full, so a remainder waits for the next call."""
        data, room = self._unsent + data, self.packet_size - HEADER.size
        if not last and len(data) < ONE_WRITE:
            self._unsent = data
            return
        whole = max(len(data) - 1, 0) // room * room
        packets = [self._packet(kind, 0, data[at : at + room]) for at in range(0, whole, room)]
        self._unsent = data[whole:]
        if last:
            packets.append(self._packet(kind, LAST, self._unsent))
            self._unsent, self._number = b"", 0
        if self._tls:
            for packet in packets:
                self._tls.write(packet)
            packets = [self._outbound.read()]
        self.socket.sendall(b"".join(packets))

    def _packet(self, kind, status, content):
        self._number = (self._number + 1) % 256
        return HEADER.pack(kind, status, len(content) + HEADER.size, self.session, self._number) + content

    def _take(self, count):
        while len(self._received) < count:
            self._received += self._decrypt() if self._tls else self._recv()
        taken = bytes(self._received[:count])
        del self._received[:count]
        return taken

    def _decrypt(self):
        while True:
            try:
                if data := self._tls.read(1 << 16):
                    return data
                raise ConnectionResetError
            except ssl.SSLWantReadError:
                self._inbound.write(self._recv())

    def _recv(self):
        if data := self.socket.recv(1 << 16):
            return data
        raise ConnectionResetError
