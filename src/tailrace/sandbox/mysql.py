"""A throwaway MySQL on loopback. Its binary log is configured as MySQL ships it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pymysql

from tailrace.model.errors import ConfigError
from tailrace.sandbox import conda, process
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.server import Server
from tailrace.sandbox.stage import Stage

_SETTINGS = {
    "bind_address": HOST,
    "mysqlx": "OFF",
    # MySQL's own default, which conda-forge's build changes.
    "character_set_server": "utf8mb4",
    "collation_server": "utf8mb4_0900_ai_ci",
    "innodb_buffer_pool_size": "128M",
    "loose_innodb_redo_log_capacity": "64M",
    "innodb_use_native_aio": "OFF",  # a few servers would use up the kernel's allowance
}


class MySqlServer(Server):
    """`settings` are mysqld's options. `data` holds the binary log, `ca.pem` and `client-cert.pem`."""

    def __init__(
        self, version: str = "8.4", settings: Mapping[str, object] | None = None, folder: Path | None = None
    ) -> None:
        self.version = version
        self.settings = {name.replace("-", "_"): value for name, value in (settings or {}).items()}
        self.prefix = self._install()
        super().__init__("mysql", folder)

    def url(self, database: str = "") -> str:
        return f"mysql://root@{HOST}:{self.port}/{quote(database, safe='')}".removesuffix("/")

    def connect(self, database: str | None = None, **options: Any) -> pymysql.Connection[Any]:
        defaults: dict[str, Any] = {"user": "root", "autocommit": True, "ssl_disabled": "ssl" not in options}
        return pymysql.connect(host=HOST, port=self.port, database=database, **(defaults | options))

    def run(self, *statements: str) -> list[tuple[Any, ...]]:
        """Run statements in one new session, and give the rows of the last."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def _launch(self) -> Process:
        scratch = self._scratch_folder()
        settings: dict[str, object] = {
            **self._defaults(),
            "port": self.port,
            "socket": scratch / "mysql.sock",
        }
        if str(self.settings.get("gtid_mode")).upper() == "ON":
            settings["enforce_gtid_consistency"] = "ON"  # or mysqld refuses to start
        return Process(self._command(self.data, settings | self.settings), scratch / "mysqld.log")

    def _install(self) -> Path:
        return conda.install(f"mysql-{self.version}", [f"mysql-server={self.version}"])

    def _defaults(self) -> dict[str, object]:
        return dict(_SETTINGS)

    def _program(self) -> list[str]:
        return [str(self.prefix / "bin/mysqld")]

    def _template_name(self) -> str:
        return self.prefix.name

    def _answers(self) -> bool:
        try:
            self.connect(connect_timeout=5, read_timeout=5).close()
        except pymysql.OperationalError as error:
            return bool(error.args[0] not in range(2000, 3000))  # a refusal by the server is an answer too
        return True

    def _command(self, data: Path, settings: Mapping[str, object]) -> list[str]:
        options = {"basedir": self.prefix, "datadir": data, **settings}
        return [
            *self._program(),
            "--no-defaults",
            *(f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()),
        ]

    def _template(self) -> Path:
        # The only common setting that is fixed when the data directory is made.
        case = str(self.settings.get("lower_case_table_names", ""))
        if case not in ("", "0", "1", "2"):
            raise ConfigError(f"lower_case_table_names cannot be {case}", "Use 0, 1 or 2.")
        fixed = {"lower_case_table_names": case} if case else {}
        return conda.cached(f"{self._template_name()}-data{case}", lambda into: self._initialise(into, fixed))

    def _initialise(self, template: Path, fixed: Mapping[str, object]) -> None:
        data = self._scratch_folder() / "template"
        self._make_data(data, fixed)
        shutil.copytree(data, template, dirs_exist_ok=True)
        shutil.rmtree(data)

    def _make_data(self, data: Path, fixed: Mapping[str, object]) -> None:
        settings = {**_SETTINGS, **fixed, "initialize_insecure": None}
        process.run(self._command(data, settings), data.parent / "initialise.log")
        (data / "auto.cnf").unlink()  # so that each server makes up its own UUID


def new_stage(server: MySqlServer, database: str) -> Stage:
    server.run(f"CREATE DATABASE {database}")
    return Stage(server.url(database), database, lambda: server.connect(database))


@contextmanager
def stage() -> Iterator[Stage]:
    with MySqlServer() as server:
        yield new_stage(server, "bank")
