"""What the contenders know of a database. Beside `orders` it has a small copy of it, to warm up on."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.common.orders import DATABASE, TABLE, Orders
from benchmarks.common.postgres_orders import PostgresOrders
from benchmarks.common.tally import Tally
from tailrace.sandbox.process import HOST

WARM = "warm"


@dataclass(frozen=True)
class Source:
    name: str
    url: str
    namespace: str  # in Tailrace's lake
    content: Tally
    warm_rows: int
    jdbc: dict[str, object]


def of_mysql(shop: Orders, warm_rows: int) -> Source:
    """Tailrace's user is no administrator, so `offline_mode` keeps it out."""
    shop.run(
        "SET sql_log_bin = 0",
        f"CREATE TABLE {WARM} LIKE {TABLE}",
        f"INSERT INTO {WARM} SELECT * FROM {TABLE} WHERE id <= {warm_rows}",
        "CREATE USER cdc",
        "GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc",
    )
    # Rows are streamed, in the binary protocol.
    url = f"jdbc:mysql://{HOST}:{shop.server.port}/{DATABASE}?sslMode=DISABLED&useServerPrepStmts=true"
    jdbc = {"url": url, "user": "root", "driver": "com.mysql.cj.jdbc.Driver", "fetchsize": -(2**31)}
    return Source("MySQL", shop.url.replace("root@", "cdc@"), DATABASE, shop.content, warm_rows, jdbc)


def of_postgres(shop: PostgresOrders, content: Tally, warm_rows: int) -> Source:
    shop.server.run(
        f"CREATE TABLE {WARM} (LIKE {TABLE} INCLUDING ALL)",
        f"INSERT INTO {WARM} SELECT * FROM {TABLE} WHERE id <= {warm_rows}",
        "VACUUM ANALYZE",  # or the first reader would pay for marking each row visible
        "CHECKPOINT",
    )
    url = f"jdbc:postgresql://{HOST}:{shop.server.port}/postgres?sslmode=disable&prepareThreshold=-1"
    jdbc = {"url": url, "user": "postgres", "driver": "org.postgresql.Driver", "fetchsize": 10_000}
    return Source("PostgreSQL", shop.url, "postgres_public", content, warm_rows, jdbc)
