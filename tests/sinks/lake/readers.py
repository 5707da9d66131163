"""Other people's readers, each as a function of a table's folder and an optional filter."""

from functools import cache

import duckdb
import polars
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from duckdb_extensions import import_extension
from pyiceberg.table import StaticTable


@cache
def _duckdb():
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name in "delta", "avro", "iceberg":
        import_extension(name, con=connection)
        connection.load_extension(name)
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def newest_metadata(folder):
    return f"{folder}/metadata/v{(folder / 'metadata/version-hint.text').read_text()}.metadata.json"


def by_library(kind, folder, where=None):
    if kind == "delta":
        query = (
            QueryBuilder()
            .register("t", DeltaTable(folder))
            .execute(f"SELECT * FROM t WHERE {where or 'true'}")
        )
        return pa.table(query.read_all())
    return StaticTable.from_metadata(newest_metadata(folder)).scan(where or "true").to_arrow()


def by_duckdb(kind, folder, where=None):
    return _duckdb().execute(f"FROM {kind}_scan(?) WHERE {where or 'true'}", [str(folder)]).to_arrow_table()


def by_polars(kind, folder, where=None):
    frame = (
        polars.scan_delta(str(folder)) if kind == "delta" else polars.scan_iceberg(newest_metadata(folder))
    )
    return (frame.filter(polars.sql_expr(where)) if where else frame).collect().to_arrow()


READERS = {"library": by_library, "duckdb": by_duckdb, "polars": by_polars}
