"""HTTP, and who may ask what.

With no token the port is on loopback, where the danger is a foreign page in the operator's browser. A name
of its own that resolves here is refused by the Host header, and a request across origins by its Origin and
by its need to be JSON. A token is sent in a header and never as a cookie, so no other page can use it.
Metrics need no token, so that their scraper cannot send signals, but on loopback only under a local name.
"""

from __future__ import annotations

import hmac
import json
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.names import is_loopback

MOST_BODY = 64 << 10
_MOST_CONNECTIONS = 64
_PROBES = ("/healthz", "/readyz")  # which tell nothing, and are asked under any name
_GUARDED = ("/api/", "/data/")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Response:
    body: bytes
    kind: str = "text/plain; charset=utf-8"
    status: int = 200

    @classmethod
    def json(cls, value: object, status: int = 200) -> Response:
        return cls(json.dumps(value).encode() + b"\n", "application/json", status)


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        self.status, self.text = status, text


class Server(ThreadingTCPServer):
    """Making one binds its port. It answers while entered."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, listen: str, token: str, answer: Callable[[Request], Response]) -> None:
        host, _, port = listen.rpartition(":")
        self.address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        super().__init__((host.strip("[]"), int(port)), _Handler)
        self.token, self.answer = token.strip(), answer
        self.on_loopback = is_loopback(host)
        self.url = f"http://{host}:{self.server_address[1]}"
        self._room = threading.Semaphore(_MOST_CONNECTIONS)

    def __enter__(self) -> Server:
        threading.Thread(target=self.serve_forever, args=(0.1,), name="monitor", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10.0

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            body = self._body() if self.command == "POST" else b""  # first, or a refusal may be cut off
            if path not in _PROBES:
                self._admit(path)
            method = "GET" if self.command == "HEAD" else self.command
            response = self.server.answer(Request(method, path, dict(parse_qsl(query)), body))
        except Refusal as refusal:
            response = Response.json({"error": refusal.text}, refusal.status)
        except TailraceError as error:
            response = Response.json({"error": str(error)}, 400 if isinstance(error, ConfigError) else 503)
        except OSError:
            raise
        except Exception as error:
            logging.getLogger(__name__).exception("A request failed")
            response = Response.json(
                {"error": f"Unexpected {type(error).__name__}. Please report this."}, 500
            )
        self.send_response_only(response.status)
        own = {"Content-Type": response.kind, "Content-Length": str(len(response.body))}
        own |= {"WWW-Authenticate": "Bearer"} if response.status == HTTPStatus.UNAUTHORIZED else {}
        for name, value in (own | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else response.body)

    do_HEAD = do_POST = do_GET

    def handle(self) -> None:
        with suppress(OSError):  # the client has left
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line is not ours to log."""

    def _admit(self, path: str) -> None:
        host, token = self.headers.get("Host", ""), self.server.token
        local = is_loopback(host) or is_loopback(host.rpartition(":")[0])
        if not token:
            if not local:
                raise Refusal(HTTPStatus.FORBIDDEN, "Use localhost or 127.0.0.1, or set monitor.token.")
            if self.headers.get("Origin", f"http://{host}") != f"http://{host}":
                raise Refusal(HTTPStatus.FORBIDDEN, "Requests from other pages are not taken.")
        elif path.startswith(_GUARDED) or (path == "/metrics" and self.server.on_loopback and not local):
            scheme, _, given = self.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "Send monitor.token as: Authorization: Bearer TOKEN")
        if self.command == "POST" and self.headers.get_content_type() != "application/json":
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send: Content-Type: application/json")

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not (length.isascii() and length.isdecimal()):
            raise Refusal(HTTPStatus.LENGTH_REQUIRED, "Send a Content-Length.")
        if len(length) > 9 or int(length) > MOST_BODY:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "A request may have up to 64 kB.")
        return self.rfile.read(int(length))
