"""A throwaway Redis on loopback."""

from __future__ import annotations

import socket
from pathlib import Path

from tailrace.sandbox import conda
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.server import Server


class RedisServer(Server):
    def __init__(self, folder: Path | None = None) -> None:
        self.prefix = conda.install("redis", ["redis-server"])
        super().__init__("redis", folder)

    def url(self) -> str:
        return f"redis://{HOST}:{self.port}"

    def _launch(self) -> Process:
        settings = ["--bind", HOST, "--port", str(self.port), "--dir", str(self.data), "--appendonly", "yes"]
        return Process([self.prefix / "bin" / "redis-server", *settings], self.folder / "redis.log")

    def _answers(self) -> bool:
        try:
            with socket.create_connection((HOST, self.port), 5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
        except OSError:
            return False
