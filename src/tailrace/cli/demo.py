"""`tailrace demo`. It drives the same commands that a user would type."""

from __future__ import annotations

import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from tailrace.cli.output import show
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.plugins import load, scheme_of
from tailrace.sandbox.bank import Bank
from tailrace.sandbox.java import ensure_java

_ACCOUNTS = 50_000
_MARKER = ".tailrace-demo"
_PATIENCE = 600.0


def show_demo(source: str, folder: Path) -> None:
    scheme = scheme_of("source", f"{source}:")
    load("source", scheme)  # a missing extra is told before the minutes that a server takes to install
    try:
        sandbox = import_module(f"tailrace.sandbox.{scheme}")
    except ImportError:
        raise ConfigError(
            f"There is no demo of {source}", "Choose mysql, mariadb, vitess or postgres."
        ) from None
    ensure_java()
    folder = _fresh(folder)
    _step(f"Starting a throwaway {source} server (the first time, it is downloaded).")
    with sandbox.stage() as stage:
        bank = Bank(stage, _ACCOUNTS)
        tables = folder / "lake" / stage.table("accounts").namespace
        run = ["run", stage.url, "delta:./lake"]
        _step(f"Opened {_ACCOUNTS:,} accounts. Money now moves between them, all the time.")
        with bank:
            with _command(run, folder) as pipeline:
                _await(lambda: _version(tables / "accounts") >= 5, pipeline)
                _step(f"The lake is at version {_version(tables / 'accounts')}. Now a crash: kill -9.")
                pipeline.kill()
            crashed_at = _version(tables / "accounts")
            with _command(run, folder) as pipeline:
                _await(lambda: _version(tables / "accounts") >= crashed_at + 5, pipeline)
                _step("It has caught up. Comparing every value, while the writes go on.")
                _finish(["verify"], folder)
                _finish(["status"], folder)
                pipeline.send_signal(signal.SIGINT)
                pipeline.wait()
        _step(f"Stopped writing after {bank.committed:,} transactions. Delivering the last of them.")
        _finish(["run", "--once"], folder)
        for table, column in (("accounts", "balance"), ("transfers", "amount")):
            query = f"SELECT count(*), sum({column}) FROM {table}"
            ours, (theirs,) = _query(tables / table, query), stage.run(query)
            show(f"{query}:  source {theirs[0]:,} and {theirs[1]:,};  lake {ours[0]:,} and {ours[1]:,}")
            if ours != theirs:
                raise TailraceError(f"The lake's {table} differ from the source's", "Please report this.")
    _step("The lake equals the source. It holds ordinary Delta tables; query them with any of these:")
    path = str(tables / "accounts")
    show(f"  Polars  pl.read_delta({path!r})")
    show(f"  DuckDB  SELECT * FROM delta_scan({path!r})")
    show(f"  Spark   spark.read.format('delta').load({path!r})")
    journal = shlex.quote(str(folder / ".tailrace"))
    show(f"and see the changes:  tailrace tail --journal {journal} --from-start --no-follow")


def _fresh(folder: Path) -> Path:
    folder = folder.absolute()
    try:
        if (folder / _MARKER).exists():
            shutil.rmtree(folder)
        if folder.exists() and any(folder.iterdir()):
            raise ConfigError(f"{folder} is not empty", "Choose another with --folder.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARKER).touch()
    except OSError as error:
        raise ConfigError(f"Cannot use {folder}: {error.strerror}", "Choose another with --folder.") from None
    return folder


def _step(text: str) -> None:
    show()
    show(f"== {text}")


@contextmanager
def _command(arguments: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    show(f"$ tailrace {shlex.join(arguments)}")
    with subprocess.Popen([sys.executable, "-m", "tailrace", *arguments], cwd=folder) as process:
        try:
            yield process
        finally:
            process.terminate()


def _finish(arguments: list[str], folder: Path) -> None:
    with _command(arguments, folder) as process:
        if process.wait():
            raise TailraceError(f"'tailrace {arguments[0]}' failed", "Its reason is above.")


def _await(condition: Callable[[], bool], pipeline: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if pipeline.poll() is not None or time.monotonic() > deadline:
            raise TailraceError("The pipeline did not deliver", "Its reason is above.")
        time.sleep(0.5)


def _version(table: Path) -> int:
    return max((int(commit.stem) for commit in table.glob("_delta_log/[0-9]*[0-9].json")), default=-1)


def _query(table: Path, sql: str) -> tuple[object, ...]:
    result = pa.table(QueryBuilder().register(table.name, DeltaTable(table)).execute(sql).read_all())
    return tuple(column[0].as_py() for column in result.columns)
