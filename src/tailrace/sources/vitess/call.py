"""One streaming gRPC call on a connection of its own, read in bulk.

vtgate sends a message per transaction, and grpcio spends more on each than decoding and storing it take.
Here Python sees only what one read of the socket gives. TCP holds the server back; no thread is needed.
"""

from __future__ import annotations

import ssl
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import hpack

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.sources.vitess.frames import split_frames
from tailrace.sources.vitess.gate import PREFACE, TIMEOUT, broken, dial, failure
from tailrace.sources.vitess.settings import Settings

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
_END_STREAM = _ACK = 1
_END_HEADERS, _PADDED, _PRIORITY = 4, 8, 32
_INITIAL_WINDOW_SIZE = 4
_FRAME, _FIRST_WINDOW, _WINDOW = 16384, 65535, 1 << 30
_READ = 1 << 20


class Call:
    def __init__(self, settings: Settings, method: str, request: bytes) -> None:
        self._settings = settings
        headers = [
            *((":method", "POST"), (":scheme", "https" if settings.tls else "http"), (":path", method)),
            *((":authority", settings.tls_server_name or settings.address), ("te", "trailers")),
            *(("content-type", "application/grpc"), ("user-agent", "tailrace"), *settings.credentials()),
        ]
        self._socket = dial(settings)
        self._buffer = bytearray(_READ + 2 * _FRAME)
        self._held = 0  # bytes of an incomplete frame at the buffer's start
        self._unsent = struct.pack(">BI", 0, len(request)) + request
        self._first_window = _FIRST_WINDOW
        self._granted = [0, 0]  # beyond the first windows, on the connection and on the stream
        self._uncredited = 0
        self._hpack = hpack.Decoder(max_header_list_size=1 << 24)
        self._block = b""
        self._last_block = False
        self._ended: TailraceError | None = None
        self._heard = self._spoke = time.monotonic()
        self._outbox = bytearray(PREFACE)
        self._put(_SETTINGS, 0, 0, struct.pack(">HIHI", 2, 0, _INITIAL_WINDOW_SIZE, _WINDOW))  # 2: no push
        self._put(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW - _FIRST_WINDOW))
        self._put(_HEADERS, _END_HEADERS, 1, hpack.Encoder().encode(headers))

    def receive(self, timeout: float) -> bytes:
        """More of the responses, with their gRPC prefixes, cut anywhere. Raises once the call has ended."""
        if self._ended:
            raise self._ended
        view = memoryview(self._buffer)
        try:
            self._flush()
            self._socket.settimeout(max(timeout, 0))
            with suppress(TimeoutError, BlockingIOError, ssl.SSLWantReadError):
                while self._held < _READ and not self._ended:
                    if not (count := self._socket.recv_into(view[self._held :])):
                        self._ended = Unavailable(f"vtgate at {self._settings.address} closed the connection")
                    self._held += count
                    self._heard = time.monotonic()
                    self._socket.settimeout(0)
        except OSError as error:
            self._ended = broken(self._settings, error)
        if time.monotonic() - self._heard > TIMEOUT:
            self._ended = Unavailable(f"vtgate at {self._settings.address} was silent for {TIMEOUT:g} s")
        data, control, used, flow = split_frames(view[: self._held], _FRAME)
        self._buffer[: self._held - used] = self._buffer[used : self._held]
        self._held -= used
        self._uncredited += flow
        try:
            for kind, flags, stream, payload in control:
                self._take(kind, flags, stream, payload)
        except (struct.error, IndexError, ValueError, hpack.HPACKError) as error:
            raise Unavailable(f"{self._settings.address} sent a malformed HTTP/2 frame: {error}") from None
        return data

    def close(self) -> None:
        self._socket.close()

    def _take(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == _SETTINGS and not flags & _ACK:
            self._first_window = dict(struct.iter_unpack(">HI", payload)).get(
                _INITIAL_WINDOW_SIZE, self._first_window
            )
            self._put(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            self._put(_PING, _ACK, 0, payload)
        elif kind == _WINDOW_UPDATE:
            self._granted[stream] += struct.unpack(">I", payload)[0]
        elif kind == _GOAWAY or (kind == _RESET and not self._last_block):
            self._ended = self._ended or Unavailable(f"vtgate at {self._settings.address} cut the stream off")
        elif kind in (_HEADERS, _CONTINUATION):
            if kind == _HEADERS:
                self._last_block = bool(flags & _END_STREAM)
                payload = payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload
                payload = payload[5:] if flags & _PRIORITY else payload
            self._block += payload
            if flags & _END_HEADERS:
                pairs: Iterable[Any] = self._hpack.decode(self._block)  # its annotation varies by release
                self._take_headers(dict(pairs))
                self._block = b""

    def _take_headers(self, headers: dict[str, str]) -> None:
        if (status := headers.get(":status", "200")) != "200":
            self._ended = Unavailable(f"{self._settings.address} answered with HTTP status {status}")
        elif self._last_block:
            text = unquote(headers.get("grpc-message", "it ended the stream"))
            self._ended = failure(self._settings, int(headers.get("grpc-status", "2")), text)

    def _put(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        self._outbox += struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload

    def _flush(self) -> None:
        while self._unsent:
            room = min(_FRAME, _FIRST_WINDOW + self._granted[0], self._first_window + self._granted[1])
            if room <= 0:
                break
            part, self._unsent = self._unsent[:room], self._unsent[room:]
            self._granted = [granted - len(part) for granted in self._granted]
            self._put(_DATA, 0 if self._unsent else _END_STREAM, 1, part)
        # Often enough that the server, whose pings wait behind unread data, knows that we live.
        if self._uncredited and (self._uncredited > _WINDOW // 4 or time.monotonic() - self._spoke > 1):
            for stream in (0, 1):
                self._put(_WINDOW_UPDATE, 0, stream, struct.pack(">I", self._uncredited))
            self._uncredited = 0
        if self._outbox:
            self._socket.settimeout(TIMEOUT)
            with suppress(OSError):  # reading fails next, after giving all that came, and says why
                self._socket.sendall(self._outbox)
            self._outbox.clear()
            self._spoke = time.monotonic()
