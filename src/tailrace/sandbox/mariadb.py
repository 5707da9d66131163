"""A throwaway MariaDB on loopback, with its binary log on and in row format."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tailrace.sandbox import conda, debian, process
from tailrace.sandbox.mysql import MySqlServer, new_stage
from tailrace.sandbox.process import HOST
from tailrace.sandbox.stage import Stage


class MariaDbServer(MySqlServer):
    """The `mariadbd` on the PATH, or else the system's package of it. So the version cannot be chosen."""

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        super().__init__("", settings)

    def _install(self) -> Path:
        if (program := shutil.which("mariadbd")) and shutil.which("mariadb-install-db"):
            return Path(program).resolve().parent.parent
        return debian.unpack("MariaDB", ["mariadb-server-core", "mariadb-client-core"]) / "usr"

    def _defaults(self) -> dict[str, object]:
        return {
            "bind_address": HOST,
            "skip_name_resolve": None,
            "character_set_server": "utf8mb4",
            "innodb_use_native_aio": "OFF",
            "innodb_log_file_size": "32M",
            "log_bin": "binlog",
            "binlog_format": "ROW",
            "server_id": self.port,
        }

    def _program(self) -> list[str]:
        return self._in_prefix(next(self.prefix.glob("*bin/mariadbd")))

    def _in_prefix(self, program: Path) -> list[str]:
        root = self.prefix.parent
        if root.parent != conda.cache_folder():
            return [str(program)]
        libraries = [*root.glob("lib/*-linux-gnu"), *root.glob("usr/lib/*-linux-gnu")]
        return ["env", f"LD_LIBRARY_PATH={os.pathsep.join(map(str, libraries))}", str(program)]

    def _template_name(self) -> str:
        return f"mariadb-{int(Path(self._program()[-1]).stat().st_mtime)}"

    def _make_data(self, data: Path, fixed: Mapping[str, object]) -> None:
        command = [
            *self._in_prefix(self.prefix / "bin/mariadb-install-db"),
            *("--no-defaults", f"--basedir={self.prefix}", f"--datadir={data}"),
            *("--force", "--skip-name-resolve", "--skip-test-db", "--auth-root-authentication-method=normal"),
            *("--innodb-use-native-aio=OFF", "--innodb-log-file-size=32M"),
            *(f"--{name}={value}" for name, value in fixed.items()),
        ]
        process.run(command, data.parent / "initialise.log")


@contextmanager
def stage() -> Iterator[Stage]:
    with MariaDbServer() as server:
        yield new_stage(server, "bank")
