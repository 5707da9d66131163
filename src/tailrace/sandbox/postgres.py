"""A throwaway PostgreSQL on loopback, with logical decoding on. It needs the `postgres` extra."""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg import sql

from tailrace.sandbox import conda, process
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.server import Server
from tailrace.sandbox.stage import Stage

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "wal_level": "logical",
    "max_replication_slots": 32,
    "max_wal_senders": 32,
    "dynamic_shared_memory_type": "mmap",  # in the data directory, so that a crash leaves nothing behind
}


class PostgresServer(Server):
    """`settings` are the server's. The user `postgres` needs no password."""

    def __init__(
        self, version: str = "18", settings: Mapping[str, object] | None = None, folder: Path | None = None
    ) -> None:
        self.version = version
        self.settings = dict(settings or {})
        self.prefix = conda.install(f"postgresql-{version}", [f"postgresql={version}"])
        super().__init__("postgres", folder)

    def url(self, database: str = "postgres", user: str = "postgres") -> str:
        return f"postgres://{quote(user, safe='')}@{HOST}:{self.port}/{quote(database, safe='')}"

    def connect(self, database: str = "postgres", **options: Any) -> psycopg.Connection[Any]:
        defaults: dict[str, Any] = {"user": "postgres", "autocommit": True, "client_encoding": "UTF8"}
        return psycopg.connect(host=HOST, port=self.port, dbname=database, **(defaults | options))

    def run(self, *statements: str, database: str = "postgres") -> list[tuple[Any, ...]]:
        """Run statements in one new session, and give the rows of the last."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def stage(self, database: str) -> Stage:
        """A new, empty database."""
        self.run(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(database)).as_string())
        return Stage(self.url(database), database, partial(self.connect, database), "public")

    def command(self, program: str, *arguments: str) -> list[str]:
        """The command line that points one of PostgreSQL's clients, such as `pgbench`, at this server."""
        address = ["-h", HOST, "-p", str(self.port), "-U", "postgres"]
        return [str(self.prefix / "bin" / program), *address, *arguments]

    def _launch(self) -> Process:
        settings = {**_SETTINGS, "port": self.port, **self.settings}
        command = [str(self.prefix / "bin/postgres"), "-D", str(self.data)]
        return Process(
            [*command, *(f"--{name}={value}" for name, value in settings.items())],
            self._scratch_folder() / "postgres.log",
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave
        )

    def _crash(self, running: Process) -> None:
        """Each backend leads a process group of its own, so the server has to end them."""
        if running.running:
            os.kill(running.pid, signal.SIGQUIT)
        running.stop(10)

    def _answers(self) -> bool:
        address = f"host={HOST} port={self.port} user=postgres connect_timeout=5"
        return psycopg.pq.PGconn.ping(address.encode()) == psycopg.pq.Ping.OK

    def _template(self) -> Path:
        return conda.cached(f"{self.prefix.name}-data", self._initialise)

    def _initialise(self, template: Path) -> None:
        scratch = self._scratch_folder()
        data = scratch / "template"
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        process.run([self.prefix / "bin/initdb", *options, data], scratch / "initdb.log")
        shutil.copytree(data, template, dirs_exist_ok=True)
        shutil.rmtree(data)


@contextmanager
def stage() -> Iterator[Stage]:
    with PostgresServer() as server:
        yield server.stage("bank")
