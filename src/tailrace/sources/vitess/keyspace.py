"""What a keyspace is like just now: its shards, their positions and their tables.

All of it is asked of the primaries, for two queries to a shard's replicas may reach different ones.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from tailrace.model.errors import ConfigError, Unavailable
from tailrace.model.schema import Column, TableId
from tailrace.model.spec import Selection
from tailrace.sources.mysql.cascades import Link
from tailrace.sources.mysql.types import make_column, quote
from tailrace.sources.vitess import position
from tailrace.sources.vitess.gate import SELECT, Gate, Refused, Row, literal
from tailrace.sources.vitess.shape import Layout, Shape

# Tables of online DDL and of the table garbage collector. VStream leaves their rows out.
_INTERNAL = re.compile(
    r"_vt_(\w{3}|HOLD|PURGE|EVAC|DROP)_[0-9a-f]{32}_\d{14}_?|_[0-9a-f_]{36}_\d{14}_(gho|ghc|del|new|vrepl)|_.*_old"
)
# A transaction's rows are visible before it is in gtid_executed; meanwhile it is in gtid_owned, read first.
END = f"{SELECT} @@global.gtid_owned, @@global.gtid_executed"
EXECUTED = f"{SELECT} @@global.gtid_executed"
_TABLES = f"""{SELECT} table_name FROM information_schema.tables
    WHERE table_schema = database() AND table_type = 'BASE TABLE'"""
_COLUMNS = f"""{SELECT} table_name, column_name, column_type, character_set_name, is_nullable
    FROM information_schema.columns WHERE table_schema = database() {{}} ORDER BY ordinal_position"""
_KEYS = f"""{SELECT} table_name, index_name, column_name, nullable FROM information_schema.statistics
    WHERE table_schema = database() AND non_unique = 0 {{}} ORDER BY seq_in_index"""
_LINKS = f"""{SELECT} k.referenced_table_name, k.table_name, k.constraint_name, r.delete_rule, r.update_rule,
    k.referenced_column_name
    FROM information_schema.key_column_usage k JOIN information_schema.referential_constraints r
    ON r.constraint_schema = k.table_schema AND r.table_name = k.table_name
    AND r.constraint_name = k.constraint_name
    WHERE k.table_schema = database()"""


def keyspaces(gate: Gate) -> list[str]:
    if not (known := [row[0] for row in gate.session().execute("SHOW VITESS_KEYSPACES")]):
        raise Unavailable("vtgate knows no keyspace", "Check that it can reach the topology server.")
    return known


class Keyspace:
    def __init__(self, gate: Gate, name: str, selection: Selection) -> None:
        self.gate = gate
        self.name = name
        self.selection = selection
        self.scope = gate.settings.scope(name)

    def table(self, name: str) -> TableId:
        return TableId(self.name, name)

    def selects(self, name: str) -> bool:
        return self.table(name) in self.selection and not _INTERNAL.fullmatch(name)

    def ask(self, shards: Iterable[str], sql: str, tablet_type: str = "primary") -> dict[str, list[Row]]:
        return self.gate.ask(self.name, shards, sql, tablet_type)

    def shards(self) -> list[str]:
        """The chosen shards that serve writes."""
        return position.choose(self.name, self._serving(), self.scope)

    def end(self, shards: Iterable[str] | None = None) -> dict[str, str]:
        """Covers all that any query has seen."""
        answers = self.ask(self.shards() if shards is None else shards, END)
        return {shard: position.union(*rows[0]) for shard, rows in answers.items()}

    def executed(self, shards: Iterable[str], tablet_type: str = "primary") -> dict[str, str]:
        """What every new query sees."""
        return {s: position.union(*rows[0]) for s, rows in self.ask(shards, EXECUTED, tablet_type).items()}

    def now(self, shards: Iterable[str]) -> dict[str, str]:
        """Where a new stream can start: a replica refuses a position that it has not reached."""
        return self.executed(shards, self.gate.settings.tablet_type)

    def table_names(self) -> list[str]:
        names = {name for rows in self.ask(self.shards(), _TABLES).values() for (name,) in rows}
        return sorted(name for name in names if not _INTERNAL.fullmatch(name))

    def shapes(self, names: Collection[str] | None = None) -> dict[str, Shape]:
        """The selected tables among `names`, or all of them."""
        serving = self._serving()
        shards = position.choose(self.name, serving, self.scope)
        only = "" if names is None else _only(names)
        present = self.ask(shards, f"{_TABLES} {only}")
        columns, keys = self.ask(shards, _COLUMNS.format(only)), self.ask(shards, _KEYS.format(only))
        layouts: dict[str, dict[str, Layout]] = defaultdict(dict)
        best: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        for shard in shards:
            wanted = {n for (n,) in present[shard] if self.selects(n) and (names is None or n in names)}
            shard_keys = _best_keys(keys[shard])
            for name, layout in _layouts(columns[shard], wanted).items():
                layouts[name][shard], best[name][shard] = layout, shard_keys.get(name, ())
        return {
            name: Shape(layouts[name], best[name], self._placed_by(name, serving)) for name in sorted(layouts)
        }

    def links(self) -> list[Link]:
        """The foreign keys that any shard has."""
        columns = defaultdict(set)
        for rows in self.ask(self.shards(), _LINKS).values():
            for *link, column in rows:
                columns[tuple(link)].add(column.lower())
        return [
            Link(self.table(parent), frozenset(names), self.table(child), on_delete, on_update)
            for (parent, child, _, on_delete, on_update), names in columns.items()
        ]

    def layout(self, name: str, shard: str) -> Layout | None:
        rows = self.gate.session(self.name, shard).rows(_COLUMNS.format(_only([name])))
        return _layouts(rows, {name}).get(name)

    def vindex(self, name: str) -> tuple[str, ...]:
        """The columns of a table's primary vindex."""
        try:
            rows = self.gate.session(self.name).execute(
                f"SHOW VSCHEMA VINDEXES ON {quote(self.name)}.{quote(name)}"
            )
        except Refused as error:
            if "does not exist in keyspace" not in error.text:
                raise
            return ()
        return tuple(rows[0][0].split(", ")) if rows else ()

    def _placed_by(self, name: str, serving: list[str]) -> tuple[str, ...] | None:
        if self.gate.settings.shard_column:
            return None
        return self.vindex(name) or (None if len(serving) > 1 else ())

    def _serving(self) -> list[str]:
        session = self.gate.session()
        parts = [row[0].partition("/") for row in session.execute("SHOW VITESS_SHARDS")]
        if shards := [shard for keyspace, _, shard in parts if keyspace == self.name]:
            return shards
        if self.name in (known := keyspaces(self.gate)):
            raise Unavailable(
                f"vtgate knows no shard of keyspace {self.name}", "Check the keyspace's tablets."
            )
        raise ConfigError(
            f"vtgate at {self.gate.settings.address} has no keyspace {self.name}",
            f"It has {', '.join(sorted(known))}.",
        )


def _only(names: Iterable[str]) -> str:
    # The catalog's names are utf8mb3, and it refuses a comparison with what that cannot hold.
    possible = (name for name in ("", *names) if max(name, default="") <= "\uffff")
    return f"AND table_name IN ({', '.join(map(literal, possible))})"


def _layouts(rows: list[Row], wanted: set[str]) -> dict[str, Layout]:
    columns: dict[str, list[Column]] = defaultdict(list)
    for table, name, column_type, charset, nullable in rows:
        if table in wanted:
            columns[table].append(make_column(name, column_type, charset or None, nullable == "YES"))
    return {table: tuple(layout) for table, layout in columns.items()}


def _best_keys(rows: list[Row]) -> dict[str, tuple[str, ...]]:
    """The primary key, or else the first unique key on columns that cannot be NULL."""
    indexes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for table, index, column, nullable in rows:
        indexes[table, index].append("" if nullable else column)
    best: dict[str, tuple[str, ...]] = {}
    for table, index in sorted(indexes, key=lambda pair: (pair[1] != "PRIMARY", pair[1])):
        if all(indexes[table, index]):
            best.setdefault(table, tuple(indexes[table, index]))
    return best
