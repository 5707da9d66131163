"""An HTTP server on loopback, which answers as a test says and remembers what it was asked."""

import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tailrace.sandbox.process import HOST


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    port: int  # the client's
    status: int | None = None


class WebServer(ThreadingHTTPServer):
    """`answer(request)` gives a status, or (status, body), or (status, body, headers), or None to hang up."""

    def __init__(self, answer=lambda request: 204, authority=None, mutual=False):
        super().__init__((HOST, 0), _Handler)
        self.answer, self.requests = answer, []
        self.url = f"{'https' if authority else 'http'}://{HOST}:{self.server_port}"
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.path)
            context.load_cert_chain(*authority.issue("server"))
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(request)
        if (answer := self.server.answer(request)) is None:
            self.close_connection = True
            return
        answer = answer if isinstance(answer, tuple) else (answer,)
        request.status, said, headers = answer + (None, b"", {})[len(answer) :]
        self.send_response(request.status)
        for name, value in {"content-length": len(said), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(said)

    do_GET = do_POST

    def handle(self):
        with suppress(OSError):  # the client has left
            super().handle()

    def log_message(self, *_):
        pass
