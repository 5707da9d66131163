"""On MinIO: the requests of an idle pipeline, and how soon a standby takes over."""

from __future__ import annotations

import os
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.common import Bench, say
from benchmarks.common.measure import Meter
from benchmarks.common.report import Row, Table
from benchmarks.common.running import NAME, MergingRun
from tailrace import buckets
from tailrace.sandbox.minio import MinioServer
from tailrace.sandbox.postgres import PostgresServer
from tailrace.sandbox.process import HOST

_TASKS = 2
_IDLE_SECONDS = 30
_TAKEOVER_SECONDS = 15.0


def run(bench: Bench) -> Iterator[Table]:
    rows: list[Row] = []
    for count in bench.scaled(5), bench.scaled(50):
        room = {
            "max_connections": 4 * count + 100,
            "max_replication_slots": 100 + count,
            "max_wal_senders": 100 + count,
        }
        with (
            PostgresServer("18", room) as server,
            MinioServer() as store,
            _Counter(store.port).serving() as counter,
        ):
            ours = {name: value for name, value in os.environ.items() if name not in buckets.environment()}
            ours |= store.environment() | {"AWS_ENDPOINT_URL": f"http://{HOST}:{counter.server_address[1]}"}
            with patch.dict(os.environ, ours, clear=True):
                rows += _trial(server, count, store.bucket(), counter, bench.folder / f"{len(rows)}")
    note = (
        f"PostgreSQL 18 and MinIO, {_TASKS} capture tasks. While the databases are idle, another on "
        "their server commits every second. Then all the leader's processes are frozen, and each database "
        "gets a row."
    )
    yield Table("Takeover", note, "Requests", rows)


def _trial(server: PostgresServer, count: int, bucket: str, counter: _Counter, folder: Path) -> Iterator[Row]:
    names, url = [f"tenant_{number}" for number in range(count)], f"{server.url('')}tenant_*"
    server.stage("model").run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (0)")
    server.run(*(f"CREATE DATABASE {name} TEMPLATE model" for name in names))
    folder.mkdir()
    with MergingRun(folder / "leader", url, _TASKS, bucket) as leader:
        leader.await_images(count)
        time.sleep(10)
        before = counter.requests
        with Meter(leader.pid) as meter:
            for second in range(1, _IDLE_SECONDS + 1):
                server.run(f"INSERT INTO t VALUES ({second})", database="model")
                time.sleep(1)
        yield Row(f"{count} databases: idle", NAME, counter.requests - before, meter.usage)
        with MergingRun(folder / "standby", url, _TASKS, bucket) as standby:
            standby.await_standby()
            say(f"standby: freezing the leader of {count} databases")
            with Meter(standby.pid) as meter:
                frozen, root = time.time(), psutil.Process(leader.pid)
                for process in [root, *root.children(recursive=True)]:
                    process.suspend()
                for name in names:
                    server.run("INSERT INTO t VALUES (1)", database=name)
                captured = standby.await_images(2 * count)
    usage = replace(meter.usage, seconds=captured - frozen)
    yield Row(
        f"{count} databases: until the standby has captured all",
        NAME,
        0,
        usage,
        most_seconds=_TAKEOVER_SECONDS,
    )
    yield Row(f"{count} databases: until the lake has all", NAME, 0, meter.usage)


class _Counter(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and counts the HTTP requests in them."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self, port: int) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self._port, self._counts = port, []

    @property
    def requests(self) -> int:
        return sum(self._counts)

    @contextmanager
    def serving(self) -> Iterator[_Counter]:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        with socket.create_connection((HOST, self._port)) as server:
            threading.Thread(target=self._pass, args=(server, request), daemon=True).start()
            self._pass(request, server)

    def _pass(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._counts.append(data.count(b" HTTP/1.1\r\n"))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
