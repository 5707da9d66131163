"""A throwaway PostgreSQL on loopback, with logical decoding on. It needs the `postgres` extra."""

from __future__ import annotations

import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import psycopg
from psycopg import sql

from tailrace.sandbox import conda, process
from tailrace.sandbox.process import HOST, Process, Scratch
from tailrace.sandbox.stage import Stage

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "wal_level": "logical",
    "max_replication_slots": 32,
    "max_wal_senders": 32,
    "dynamic_shared_memory_type": "mmap",  # in the data directory, so that a crash leaves nothing behind
}


class PostgresServer:
    """`settings` are the server's. Data is kept in `folder`, or else discarded when the context ends.

    The port and the data stay the same across `stop`, `kill` and `start`. `postgres` needs no password.
    """

    def __init__(
        self, version: str = "18", settings: Mapping[str, object] | None = None, folder: Path | None = None
    ) -> None:
        self.version = version
        self.settings = dict(settings or {})
        self.prefix = conda.install(f"postgresql-{version}", [f"postgresql={version}"])
        self.port = process.free_port()
        self._kept = Path(folder).absolute() if folder else None
        self._scratch: Scratch | None = None
        self._process: Process | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def folder(self) -> Path:
        return self._kept or self._scratch_folder()

    @property
    def data(self) -> Path:
        return self.folder / "data"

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

    def start(self) -> None:
        if self._process and self._process.running:
            return
        self.kill()
        if not self.data.exists():
            self._copy_template()
        settings = {**_SETTINGS, "port": self.port, **self.settings}
        command = [str(self.prefix / "bin/postgres"), "-D", str(self.data)]
        self._process = Process(
            [*command, *(f"--{name}={value}" for name, value in settings.items())],
            self._scratch_folder() / "postgres.log",
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave
        )
        self._process.wait_until(lambda: process.listening(self.port) and self._answers())

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process:
            self._process.stop()
            self._process = None

    def kill(self) -> None:
        """Crash. Each backend leads a process group of its own, so the server has to end them."""
        if self._process:
            if self._process.running:
                os.kill(self._process.pid, signal.SIGQUIT)
            self._process.stop(10)
            self._process = None

    def close(self) -> None:
        """End the server and discard its data, unless that is in a folder of the caller's."""
        if self._kept:
            self.stop()
        self.kill()
        if self._scratch:
            self._scratch.remove()
            self._scratch = None

    def _scratch_folder(self) -> Path:
        self._scratch = self._scratch or Scratch("postgres")
        return self._scratch.path

    def _answers(self) -> bool:
        address = f"host={HOST} port={self.port} user=postgres connect_timeout=5"
        return psycopg.pq.PGconn.ping(address.encode()) == psycopg.pq.Ping.OK

    def _copy_template(self) -> None:
        template = conda.cached(f"{self.prefix.name}-data", self._initialise)
        copy = self.folder / "data.partial"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(template, copy)
        copy.chmod(0o700)
        process.hand_over(copy)
        copy.rename(self.data)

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
