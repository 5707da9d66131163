"""What `tailrace check` finds wrong with a keyspace."""

from __future__ import annotations

from collections.abc import Iterator

from tailrace.model.source import Finding
from tailrace.sources.mysql.types import parse_type
from tailrace.sources.vitess.gate import SELECT, Refused
from tailrace.sources.vitess.keyspace import Keyspace
from tailrace.sources.vitess.shape import has_labels

_NEEDED = {"binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_value_options": ""}
_SETTINGS = f"{SELECT} {', '.join(f'@@global.{name}' for name in (*_NEEDED, 'binlog_expire_logs_seconds'))}"
_DAY = 86400


def check(keyspace: Keyspace) -> Iterator[Finding]:
    shards, settings = keyspace.shards(), keyspace.gate.settings
    for shard in shards:
        yield from _check_shard(keyspace, shard, settings.tablet_type)
    for name, shape in keyspace.shapes().items():
        table, schema = keyspace.table(name), shape.schema(None)
        if cause := shape.misfit(schema):
            yield Finding(
                f"{table} is held while {cause}", "Finish the migration on every shard.", fatal=False
            )
        if shape.by_shard and not settings.shard_column:
            yield Finding(
                f"{table} has no primary vindex, so a column {schema.columns[-1].name} joins its key",
                "Declare its vindex in the VSchema, if it has one.",
                fatal=False,
            )
        for column in filter(has_labels, schema.columns):
            if any("?" in label for label in parse_type(column.source_type).labels):
                yield Finding(
                    f"Labels of {table}.{column.name} may hold emoji or the like, which Vitess streams as ?",
                    "Make it a VARCHAR if they do.",
                    fatal=False,
                )
    cascading = {link.child.name for link in keyspace.links() if link.cascades}
    for name in sorted(filter(keyspace.selects, cascading)):
        yield Finding(
            f"{keyspace.table(name)} has a cascading foreign key, and MySQL does not log what that changes",
            "After such a change it is marked stale and read again: see repair.stale_every.",
            fatal=False,
        )


def _check_shard(keyspace: Keyspace, shard: str, tablet_type: str) -> Iterator[Finding]:
    where = f"{keyspace.name}/{shard}"
    try:
        *values, kept = keyspace.ask([shard], _SETTINGS, tablet_type)[shard][0]
    except Refused as error:
        yield Finding(
            f"No {tablet_type} tablet of {where} answers: {error.cause}", "Start one, or set tablet_type."
        )
        return
    for (name, needed), value in zip(_NEEDED.items(), values, strict=True):
        if value != needed:
            yield Finding(
                f"{name} is {value} on {where}", f"SET PERSIST {name} = '{needed}' on its every MySQL."
            )
    if 0 < int(kept) < _DAY:
        yield Finding(
            f"{where} keeps its binary log for {kept} s: a longer pause ends in a repair of every table",
            f"SET PERSIST binlog_expire_logs_seconds = {3 * _DAY} on its every MySQL.",
            fatal=False,
        )
