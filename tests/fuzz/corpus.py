"""Sound input to start from, made on real servers. A sample is a target, its context and its messages."""

import random
import struct
import tempfile
from contextlib import closing
from pathlib import Path

from tailrace.sources.mysql.position import Place
from tailrace.sources.mysql.types import select_expression
from tailrace.sources.postgres.types import copy_expression
from tests.harness import Follower
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.oracle import LAX
from tests.sources.mysql.tap import Tap, binary_result
from tests.sources.mysql.test_oracle import Chaos
from tests.sources.postgres import following
from tests.sources.postgres.test_oracle import PRINTING
from tests.sources.postgres.test_values import fill
from tests.sources.vitess import test_decoder as vitess

SETTINGS = (
    "binlog_row_image = FULL",
    "binlog_transaction_compression = ON",
    "binlog_row_value_options = PARTIAL_JSON",
    "binlog_row_image = MINIMAL",
)


def from_mysql(server, tables):
    for seed in range(tables):
        stage = stage_on(server)
        chaos = Chaos(stage, random.Random(seed))
        with closing(chaos.connection), closing(Tap(stage.url)) as tap:
            chaos.create()
            chaos.run("ALTER TABLE t ADD j JSON")
            chaos.write()
            tap.drain()
            (table, schema), start = tap.table("t"), Place.of(tap.position)
            chaos.run(f"SET {SETTINGS[seed % len(SETTINGS)]}")  # MariaDB refuses those that it lacks
            for sql in (
                "XA START 'x'",
                "SAVEPOINT s",
                "DELETE FROM t LIMIT 1",
                "XA END 'x'",
                "XA PREPARE 'x'",
                "XA COMMIT 'x'",
            ):
                chaos.run(sql)
            chaos.write()
            chaos.run("UPDATE t SET j = JSON_OBJECT('a', JSON_ARRAY(1, REPEAT('x', 99)), 'b', 1.5) LIMIT 1")
            chaos.run("UPDATE t SET j = JSON_SET(j, '$.a[0]', 2) LIMIT 1")
            chaos.run("ALTER TABLE t COMMENT 'x'")
            for events in _transactions((server.data / start.file).read_bytes()[start.offset :]):
                yield "mariadb log" if start.mariadb else "mysql log", (start, table, schema), events
        yield "mysql result", (table, schema, b"\1\0\0\0"), binary_result(stage, schema)
        with (
            server.connect(stage.database, conv={}, use_unicode=False) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute("SET character_set_results = binary")
            cursor.execute(f"SELECT {', '.join(map(select_expression, schema.columns))} FROM t")
            for row in cursor.fetchall():
                cells = (
                    b"\xfb" if cell is None else b"\xfd" + len(cell).to_bytes(3, "little") + cell
                    for cell in row
                )
                yield "mysql result", (table, schema), [bytes([len(row)]), b"\xfe", b"".join(cells), b"\xfe"]
                yield (
                    "vstream",
                    schema,
                    [vitess.transaction(2, {"before": vitess.row(*row), "after": vitess.row(*row)})],
                )
        yield from _segments(stage)


def _transactions(log):
    events, at = [], 0
    while at < len(log):
        event = log[at : at + struct.unpack_from("<I", log, at + 9)[0]]
        if event[4] in (33, 34, 162) and events:  # a GTID
            yield events
            events = []
        events.append(event)
        at += len(event)
    yield events


def _segments(stage):
    with tempfile.TemporaryDirectory() as folder:
        with Follower(Path(folder), stage.url) as follower:
            follower.settle()
            stage.run(LAX, "UPDATE t SET id = id + 100", "DELETE FROM t LIMIT 1")
            follower.catch_up()
        for footer in follower.track.footers(0, follower.track.head()):
            name = follower.track.segment(footer.sequence)
            if any(piece.blob and piece.blob.file == name for piece in footer.pieces()):
                yield "segment", footer, [follower.journal.store.read(name)]


def from_postgres(database):
    fill(database)
    database.run(
        "CREATE PUBLICATION p FOR TABLE t", "SELECT pg_create_logical_replication_slot('fuzz', 'pgoutput')"
    )
    with following.Tap(database) as tap:
        ((table, schema),) = tap.schemas.items()
    context = table, schema, database.value("SELECT 't'::regclass::oid")
    options = "'proto_version', '1', 'publication_names', 'p'"
    changes = f"SELECT data FROM pg_logical_slot_get_binary_changes('fuzz', NULL, NULL, {options})"
    with database.connect() as connection:
        connection.execute(PRINTING)
        for key in range(9):
            select = f"SELECT {', '.join(map(copy_expression, schema.columns))} FROM t WHERE id = {key}"
            with connection.cursor().copy(f"COPY ({select}) TO STDOUT (FORMAT binary)") as copy:
                yield "postgres copy", context, [bytes(chunk) for chunk in copy]
            connection.execute(f"ALTER TABLE t REPLICA IDENTITY {'FULL' if key % 2 else 'DEFAULT'}")
            connection.execute(
                f"UPDATE t SET id = id + 100 WHERE id = {key}; DELETE FROM t WHERE id = {key + 100}"
            )
            yield "pgoutput", context, [b"w" + bytes(24) + data for (data,) in connection.execute(changes)]
    frames = [
        struct.pack(">IBI", size << 8 | kind, 0, 1)[:9] + bytes(size)
        for kind, size in ((0, 30), (6, 8), (1, 5))
    ]
    yield "http/2", None, frames
