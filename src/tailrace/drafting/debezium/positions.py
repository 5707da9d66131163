"""A connector's offset as `start_at`. A transaction that it may have sent in part is read again whole."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tailrace.drafting import kafka, looking
from tailrace.drafting.debezium import offsets
from tailrace.drafting.foreign import Foreign
from tailrace.drafting.move import NO_POSITION
from tailrace.model.errors import ConfigError
from tailrace.model.names import some
from tailrace.model.source import Source

_GIVE = "Stop the connector, save what GET /connectors/NAME/offsets answers, and give that file to --offsets."
_SLOT = (
    "SELECT confirmed_flush_lsn - '0/0', active, wal_status FROM pg_replication_slots WHERE slot_name = %s"
)
_UNFINISHED = f"Let it finish, or its consumers will lack rows. {NO_POSITION}"

Values = Mapping[str, Any]


class Positions:
    def __init__(self, given: Foreign, kind: str, prefix: str, cluster: kafka.Cluster, place: str) -> None:
        self._given, self._kind, self._prefix, self._cluster, self._place = (
            given,
            kind,
            prefix,
            cluster,
            place,
        )

    def of(self, source: Source, database: str) -> tuple[str, str]:
        """The position, and where it was found."""
        if self._kind == "postgres" and not self._place:
            return self._in_slot(source, 0), "the slot"
        found = self._values(database)
        for values in found:
            if _is_in_snapshot(values):
                raise ConfigError("The connector had not finished its snapshot", _UNFINISHED)
        try:
            if self._kind == "vitess":
                return _vgtid(found), self._stored[1]
            (values,) = found
            if self._kind == "postgres":
                return self._in_slot(source, int(values.get("lsn_commit") or 0)), self._stored[1]
            filtered = "gtid.source.includes" in self._given or "gtid.source.excludes" in self._given
            start = _commit(values) if self._kind == "sqlserver" else _binlog(values, filtered)
            return start, self._stored[1]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ConfigError(
                f"The offset in {self._stored[1]} is not one of this connector", _GIVE
            ) from None

    @cached_property
    def _stored(self) -> tuple[list[offsets.Offset], str]:
        given, place = self._given, self._place
        client = self._cluster.client(given.secrets.get(kafka.PASSWORD))
        if place.startswith("kafka://"):
            if not (url := re.fullmatch(r"kafka://([^/@]+)/([\w.-]+)", place)):
                raise ConfigError("--offsets names no topic", "Write it as kafka://HOST:PORT/TOPIC.")
            return offsets.in_topic(client | {"bootstrap.servers": url[1]}, url[2]), f"the topic {url[2]}"
        if not place and (name := given.text("offset.storage.file.filename")):
            # Debezium Server runs in the folder above that of its configuration.
            paths = [folder / name for folder in (given.folder, given.folder.parent, Path())]
            if not (place := next((str(path) for path in paths if path.exists()), "")):
                raise ConfigError(f"The file of offsets, {name}, is not here", "Give --offsets a copy of it.")
        if place:
            return offsets.in_file(Path(place)), place
        if self._cluster.hosts and (topic := given.text("offsets.storage.topic", "offset.storage.topic")):
            return offsets.in_topic(client, topic), f"the topic {topic}"
        raise ConfigError(
            "These files do not say where the connector's offsets are", f"{_GIVE} {NO_POSITION}"
        )

    def _values(self, database: str) -> list[Values]:
        stored, place = self._stored
        found = [
            offset
            for offset in stored
            if offset.partition.get("server") == self._prefix
            and str(offset.partition.get("database", database)).lower() == database.lower()
        ]
        name = self._given.text("name")
        found = [offset for offset in found if not name or offset.connector in ("", name)]
        if not found:
            whose = f"the connector {name} with " * bool(name)
            of = f" and the database {database}" * (self._kind == "sqlserver")
            raise ConfigError(
                f"There is no offset in {place} for {whose}the prefix {self._prefix}{of}", NO_POSITION
            )
        if len(names := sorted({offset.connector for offset in found})) > 1:
            raise ConfigError(
                f"Several connectors have this prefix: {some(names)}", "Add 'name' to the file."
            )
        return [offset.values for offset in found]

    def _in_slot(self, source: Source, committed: int) -> str:
        """The slot is told of an offset some time after that is stored."""
        slot = self._given.text("slot.name", default="debezium")
        rows = looking.query(source, f"{_SLOT} AND database = current_database()", slot)
        if not rows or rows[0][2] == "lost" or rows[0][0] is None:
            raise ConfigError(
                f"The slot {slot} {'has lost its WAL' if rows else 'does not exist'}", NO_POSITION
            )
        if rows[0][1]:
            raise ConfigError(f"The connector is still reading the slot {slot}", "Stop it first.")
        lsn = max(int(rows[0][0]), committed)
        return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def _is_in_snapshot(values: Values) -> bool:
    def says(key: str) -> str:
        return str(values.get(key)).lower()

    return says("snapshot") in ("true", "initial") and "true" not in map(
        says, ("snapshot_completed", "last_snapshot_record")
    )


def _binlog(values: Values, filtered: bool) -> str:
    """GTIDs survive a failover, but serve only if they are all that came before.

    A connector that began without any has those that it saw, and counts the first before it has sent it.
    """
    gtids = "".join(str(values.get("gtids") or "").split())
    whole = all(":" not in each or re.match(r"[^:]+:1(?!\d)", each) for each in gtids.split(","))
    if gtids and whole and not filtered and not re.fullmatch(r"[^:,]+:1(-1)?|\d+-\d+-1", gtids):
        return gtids
    return f"{values['file']}:{int(values['pos'])}"


def _commit(values: Values) -> str:
    if not re.fullmatch(r"[0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4}", text := values["commit_lsn"].lower()):
        raise ValueError
    is_of_a_change = str(values.get("change_lsn")).upper() not in ("NULL", "NONE")
    digits = f"{int(text.replace(':', ''), 16) - is_of_a_change:020x}"
    return f"{digits[:8]}:{digits[8:16]}:{digits[16:]}"


def _vgtid(found: Sequence[Values]) -> str:
    shards = [shard for values in found for shard in json.loads(values["vgtid"])]
    if any(shard.get("table_p_ks") or not shard["gtid"] for shard in shards):
        raise ConfigError("The connector had not finished copying its tables", _UNFINISHED)
    if len({(shard["keyspace"], shard["shard"]) for shard in shards}) < len(shards):
        raise ConfigError(
            "A shard has several offsets", "Give --offsets a file with only those of the last tasks."
        )
    return json.dumps([{key: shard[key] for key in ("keyspace", "shard", "gtid")} for shard in shards])
