"""PostgreSQL servers that all tests share. A test gets a database of its own, which goes with its slots."""

import atexit
import itertools
import time
from dataclasses import dataclass
from functools import cache

import pytest

from tailrace.sandbox.postgres import PostgresServer
from tests.servers import need

VERSIONS = ("14", "18")
_numbers = itertools.count(1)


@cache
def shared_server(version):
    # Defaults that print values in unusual ways, to show that nothing depends on them.
    settings = {"fsync": "off", "TimeZone": "America/Chicago", "extra_float_digits": 1}
    server = need(lambda: PostgresServer(version, settings))
    atexit.register(server.close)
    return server


@dataclass
class Database:
    server: PostgresServer
    name: str

    @classmethod
    def create(cls, server, options=""):
        server.start()
        database = cls(server, f"db{next(_numbers)}")
        strategy = "STRATEGY file_copy" if int(server.version) >= 15 else ""
        server.run(f"CREATE DATABASE {database.name} {strategy} {options}")
        return database

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.start()
        ours = f"FROM pg_replication_slots WHERE database = '{self.name}'"
        while self.server.run(f"SELECT pg_terminate_backend(active_pid) {ours} AND active"):
            time.sleep(0.01)
        self.server.run(f"SELECT pg_drop_replication_slot(slot_name) {ours}")
        self.server.run(f"DROP DATABASE {self.name} (FORCE)")

    @property
    def url(self):
        return self.server.url(self.name)

    @property
    def version(self):
        return int(self.server.version)

    def connect(self, **options):
        return self.server.connect(self.name, **options)

    def run(self, *statements):
        return self.server.run(*statements, database=self.name)

    def value(self, *statements):
        return self.run(*statements)[0][0]


@pytest.fixture(params=VERSIONS)
def db(request):
    """On the oldest server and on the newest."""
    with Database.create(shared_server(request.param)) as database:
        yield database


@pytest.fixture
def newest():
    with Database.create(shared_server(VERSIONS[-1])) as database:
        yield database
