"""One connection. PyMySQL logs in and runs small queries; bulk data is read straight from its socket."""

from __future__ import annotations

import re
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pymysql

from tailrace import tunnels
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.sources.mysql.address import Address
from tailrace.sources.mysql.packets import Window
from tailrace.sources.mysql.position import Place

DENIED = frozenset({1044, 1045, 1142, 1143, 1227})
MISSING = frozenset({1049, 1146})  # a database, a table
NO_BINLOG = "Start mysqld with --log-bin, and without --skip-log-bin or --disable-log-bin."
# Limits on connections, shutdown, network faults, lock waits, killed queries, a table that changed or went.
_PASSING = MISSING | {1040, 1053, 1054, 1129, 1152, 1203, 1205, 1213, 1226, 1317, 1412, 1615, 1927, 1969}
_PASSING |= {3024, 3032, 3169, 4031, *range(1154, 1162), 2003, 2006, 2013, 2014, 2055}
_SETUP = """SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1,
    completion_type = 'NO_CHAIN', sql_select_limit = 18446744073709551615, sql_big_selects = 1,
    lock_wait_timeout = 10, net_write_timeout = 3600, wait_timeout = 28800, sql_quote_show_create = 1"""
_MYSQL_SETUP = """max_execution_time = 0, information_schema_stats_expiry = 0,
    transaction_isolation = 'REPEATABLE-READ'
    /*!80030 , show_gipk_in_create_table_and_information_schema = ON */"""
_MARIADB_SETUP = "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0"


class Refused(TailraceError):
    """An error from the server that a retry will not cure."""

    code = 0


class Interrupted(Unavailable):
    code = 0


class Session:
    """Connects when first used, and again after it is closed or lost."""

    def __init__(self, address: Address, patience: float = 0) -> None:
        self.address = address
        self._patience = max(patience, address.timeout)
        self._connection: Any = None
        self._version: tuple[int, ...] = ()
        self._server = ""
        self._heard = 0.0

    @property
    def version(self) -> tuple[int, ...]:
        self._connect()
        return self._version

    @property
    def server(self) -> str:
        self._connect()
        return self._server

    @property
    def mariadb(self) -> bool:
        return self.server.startswith("mariadb-")

    def query(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        connection = self._connect()
        with self.errors(), connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            self._heard = time.monotonic()
            return list(cursor.fetchall())

    def value(self, sql: str, *values: object) -> Any:
        return self.query(sql, *values)[0][0]

    def allowed(self, sql: str, *values: object) -> list[tuple[Any, ...]] | None:
        """The rows, or None if the user may not run the statement."""
        try:
            return self.query(sql, *values)
        except Refused as error:
            if error.code in DENIED:
                return None
            raise

    def status(self) -> tuple[Any, ...]:
        """File, offset, the databases to log, those to ignore, and the executed GTIDs."""
        renamed = self.version >= (8, 2) and not self.mariadb
        rows = self.query("SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS")
        if not rows:
            raise TailraceError(f"MySQL at {self.address} keeps no binary log", NO_BINLOG)
        return rows[0]

    def end(self) -> Place:
        file, offset, *_ = self.status()
        return Place(self._server, file, offset)

    def command(self, code: int, payload: bytes) -> None:
        """Send a command whose answer is then taken with `receive` or `packet`."""
        connection = self._connect()
        with self.errors():
            connection._execute_command(code, payload)
            connection._sock.setblocking(False)
        self._heard = time.monotonic()

    def packet(self) -> bytes:
        """The next of a command's answer, for one that is not worth a decoder."""
        with self.errors():
            self._connection._sock.settimeout(self._patience)
            return bytes(self._connection._read_packet().get_all_data())

    def receive(self, window: Window, timeout: float) -> bool:
        """Add what has arrived to `window`, waiting up to `timeout` for the first byte."""
        sock: socket.socket = self._connection._sock
        room, size, deadline = window.room(), 0, time.monotonic() + timeout
        with self.errors():
            while size < len(room):
                try:
                    if not (count := sock.recv_into(room[size:])):
                        raise ConnectionResetError("the server closed the connection")
                    size += count
                except (BlockingIOError, ssl.SSLWantReadError):
                    if size or not _readable(sock, deadline - time.monotonic()):
                        break
                except OSError:
                    if not size:
                        raise
                    break  # its last words may say why
            if size:
                self._heard = time.monotonic()
            elif time.monotonic() > self._heard + self._patience:
                raise TimeoutError(f"nothing came for {self._patience:.0f} seconds")
        window.filled(size)
        return size > 0

    def resume(self) -> None:
        """The answer to `command` has been read to its end."""
        self._connection._sock.settimeout(self._patience)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(pymysql.Error, OSError):
                connection.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (pymysql.Error, OSError) as error:
            explained = self._explain(error)
            if self._connection and (isinstance(error, OSError) or not self._connection.open):
                self.close()
            raise explained from None

    def _explain(self, error: Exception) -> TailraceError:
        where = f"MySQL at {self.address}"
        cause = getattr(error, "original_exception", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ConfigError(
                f"The certificate of {where} is not trusted: {cause.verify_message}",
                "Give its authority's file as ssl-ca, and use the host name that it certifies.",
            )
        code, text = 2013, str(cause)
        if isinstance(error, pymysql.OperationalError | pymysql.ProgrammingError) or len(error.args) == 2:
            code = error.args[0] if isinstance(error, pymysql.Error) else code
            text = str(cause.args[-1])
        explained: Refused | Interrupted
        if code in _PASSING:
            if not self._connection and code >= 2000:
                remedy = "Check the host and the port, and that the server is running."
                explained = Interrupted(f"Cannot connect to {where}: {text}", remedy)
            else:
                explained = Interrupted(f"{where}: {text}")
        elif self._connection:
            remedy = NO_BINLOG if code == 1381 else "Run `tailrace check` to see what is missing."
            explained = Refused(f"{where}: {text}", remedy)
        elif code in (2026, 3159):
            explained = Refused(f"{where}: {text}", "Set ssl-mode in the URL to suit the server.")
        else:
            remedy = "Check the user and the password, and that the account may connect from this host."
            explained = Refused(f"{where} refused the login: {text}", remedy)
        explained.code = code
        return explained

    def _connect(self) -> Any:
        if self._connection and time.monotonic() > self._heard + 60:
            try:  # a server or a firewall drops idle connections
                self._connection.ping(reconnect=False)
                self._heard = time.monotonic()
            except (pymysql.Error, OSError):
                self.close()
        if not self._connection:
            with self.errors():
                try:
                    self._connection = self._log_in()
                except (ValueError, IndexError, AssertionError, struct.error):
                    raise self._stranger() from None
                except pymysql.InternalError as error:
                    raise (error if len(error.args) == 2 else self._stranger()) from None
            self._heard = time.monotonic()
            try:
                self._set_up()
            except BaseException:
                self.close()
                raise
        return self._connection

    def _stranger(self) -> ConfigError:
        return ConfigError(
            f"What answers at {self.address} does not speak MySQL's protocol", "Check the port."
        )

    def _log_in(self) -> Any:
        address = self.address
        options: dict[str, Any] = {
            "host": address.host,
            "port": address.port,
            "user": address.user,
            "password": address.password.reveal().encode(errors="surrogateescape")
            if address.password
            else b"",
            "autocommit": None,
            "connect_timeout": address.timeout,
            "read_timeout": self._patience,
            "write_timeout": self._patience,
            "program_name": "tailrace",
        }
        if address.ssl_mode != "disabled":
            try:
                return self._open(**options, ssl=address.tls())
            except pymysql.OperationalError as error:
                if error.args[0] != 2026 or address.ssl_mode != "preferred":  # 2026: the server has no TLS
                    raise
        return self._open(**options, ssl_disabled=True)

    def _open(self, **options: Any) -> Any:
        address, connection = self.address, pymysql.connect(**options, defer_connect=True)
        connection.connect(tunnels.dial(address.ssh, address.host, address.port) if address.ssh else None)
        return connection

    def _set_up(self) -> None:
        version = self._connection.server_version
        mariadb = "mariadb" in version.lower()
        version = version.removeprefix("5.5.5-") if mariadb else version
        self._version = tuple(map(int, re.findall(r"\d+", version)[:3]))
        if self._version < ((10, 11) if mariadb else (8, 0, 14)):
            raise TailraceError(
                f"The server at {self.address} is {'MariaDB' if mariadb else 'MySQL'} {version}",
                "Use MySQL 8.0.14 or MariaDB 10.11, or a later one.",
            )
        self.query(f"{_SETUP}, {_MARIADB_SETUP if mariadb else _MYSQL_SETUP}")
        if mariadb:
            self.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._server = self.value(
            "SELECT CONCAT('mariadb-', @@server_id)" if mariadb else "SELECT @@server_uuid"
        )


def _readable(sock: socket.socket, timeout: float) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return timeout > 0 and bool(selector.select(timeout))
