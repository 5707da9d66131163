"""Sinks of tables, as other programs read them.

Every destination has `config`, the `servers` that it depends on, `look`, which gives the sum of the balances
in each state that it has not given before, and `rows`.
"""

import threading
from collections import Counter
from contextlib import suppress

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.table import StaticTable

from tailrace.sandbox.maven import jars
from tailrace.sandbox.postgres import PostgresServer
from tests.faults.servers import Wired
from tests.harness import multiset
from tests.sinks.lake.jar_spark import COORDINATES


class Delta:
    servers = ()

    def __init__(self, place):
        self._folder = f"{place.root}/delta/{place.namespace}"
        self.config, self._next = {"url": f"delta:{place.root}/delta"}, 0

    def look(self):
        table = DeltaTable(f"{self._folder}/accounts")
        for version in range(self._next, table.version() + 1):
            table.load_as_version(version)
            yield _query(table, "sum(balance)")[0][0].as_py()
            self._next = version + 1

    def rows(self, table, columns):
        return multiset(_query(DeltaTable(f"{self._folder}/{table}"), "*").select(columns))


def _query(table, what):
    return pa.table(QueryBuilder().register("t", table).execute(f"SELECT {what} FROM t").read_all())


class Iceberg:
    servers = ()

    def __init__(self, place):
        self._folder, self._properties = f"{place.root}/iceberg/{place.namespace}", place.iceberg
        self.config, self._seen = {"url": f"iceberg:{place.root}/iceberg"}, set()

    def look(self):
        table = self._load("accounts")
        for id in {snapshot.snapshot_id for snapshot in table.snapshots()} - self._seen:
            yield pc.sum(
                table.scan(selected_fields=("balance",), snapshot_id=id).to_arrow()["balance"]
            ).as_py()
            self._seen.add(id)

    def rows(self, table, columns):
        return multiset(self._load(table).scan().to_arrow().select(columns))

    def _load(self, table):
        return StaticTable.from_metadata(f"{self._folder}/{table}", self._properties)


class Catalog(Iceberg):
    """Written by Spark's own MERGE."""

    def __init__(self, place):
        super().__init__(place)
        self._folder, self.config = f"{place.root}/catalog/{place.namespace}", {"catalog": "ice"}
        (jar,) = (jar for jar in jars(*COORDINATES) if jar.name.startswith("iceberg"))
        place.conf |= {
            "spark.driver.extraClassPath": str(jar),
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.ice.type": "hadoop",
            "spark.sql.catalog.ice.warehouse": f"{place.root}/catalog",
            "spark.sql.shuffle.partitions": "1",
        }

    def look(self):
        return (total for total in super().look() if total is not None)  # it is created empty


class Postgres:
    """It keeps no versions, so a reader looks twenty times a second."""

    def __init__(self, place):
        self._server = place.stack.enter_context(PostgresServer("18", {"fsync": "off"}))
        self.servers = (wired := Wired(place.stack, "the PostgreSQL sink", self._server),)
        self.config, self._namespace = {"url": wired.through(self._server.url())}, place.namespace
        self._totals, self._over = [], threading.Event()
        place.stack.callback(self._over.set)
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def look(self):
        while self._totals:
            yield self._totals.pop()

    def rows(self, table, columns):
        return Counter(self._server.run(f"SELECT {', '.join(columns)} FROM {self._namespace}.{table}"))

    def _keep_looking(self):
        last = None
        while not self._over.wait(0.2):
            with suppress(psycopg.Error), self._server.connect() as session:
                while not self._over.wait(0.05):
                    state = session.execute(
                        f"SELECT sum(balance), sum(balance * id) FROM {self._namespace}.accounts"
                    )
                    if (state := state.fetchone()) != last:
                        self._totals.append((last := state)[0])
