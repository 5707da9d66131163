"""What the catalog says of the selected tables. Call these inside one REPEATABLE READ transaction."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tailrace.model.schema import Column, TableId
from tailrace.model.source import Finding
from tailrace.model.spec import matches
from tailrace.sources.postgres.publication import Publication
from tailrace.sources.postgres.session import Session, quote
from tailrace.sources.postgres.types import Types

_ROOTS = """
SELECT c.oid, n.nspname::text, c.relname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = %s AND NOT c.relispartition AND c.oid >= 16384
  AND n.nspname <> 'information_schema'
  AND NOT EXISTS (SELECT FROM pg_depend
                  WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
"""
_TREES = """
WITH RECURSIVE tree(root, oid, path, links) AS (
  SELECT root, root, ARRAY[root], '' FROM unnest(%s::oid[]) root
  UNION ALL
  SELECT root, c.oid, path || c.oid, links || ' ' || i.xmin::text
  FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid JOIN pg_class c ON c.oid = i.inhrelid
  WHERE c.relispartition)
SELECT root, c.oid, path, links, n.oid, n.nspname::text, c.relname::text, relkind::text, relpersistence::text,
  relreplident::text, relfilenode, relnatts
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
"""
_ATTRIBUTES = """
SELECT attrelid, attnum, attname::text, atttypid, atttypmod, attndims, format_type(atttypid, atttypmod),
  attnotnull, attgenerated::text, attmissingval::text, xmin::text || '.' || cmin::text
FROM pg_attribute WHERE attrelid = ANY(%s::oid[]) AND attnum >= -1 AND NOT attisdropped ORDER BY 1, 2
"""
# A deferrable key is no key here: the log may give two rows one value of it for a while.
_KEYS = """
SELECT indrelid, indisprimary, indisreplident, (indkey::int2[])[:indnkeyatts - 1] FROM pg_index
WHERE indrelid = ANY(%s::oid[]) AND (indisprimary OR indisreplident) AND indimmediate AND indisvalid
"""
_OURS = (
    "(SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence = 'p' AND relkind IN ('r','p','c','f'))"
)
_WATCHED = (
    f"pg_class WHERE oid IN {_OURS}",
    f"pg_attribute WHERE attrelid IN {_OURS}",
    f"pg_index WHERE indrelid IN {_OURS}",
    "pg_namespace WHERE nspname !~ '^pg_'",
    *("pg_inherits", "pg_enum", "pg_publication", "pg_publication_rel"),
)


class _Attribute(NamedTuple):
    number: int
    name: str
    oid: int
    modifier: int
    dimensions: int
    spelling: str
    required: bool
    generated: str
    initial: str | None  # what rows older than the column take, as an array of one
    written: str  # by which transaction and command


@dataclass(slots=True)
class _Relation:
    oid: int
    path: list[int]
    links: str
    namespace: int
    schema: str
    name: str
    kind: str
    persistence: str
    identity: str
    file: int
    last_number: int
    created: str = ""
    attributes: list[_Attribute] = field(default_factory=list)
    primary: tuple[str, ...] = ()
    logged: tuple[str, ...] = ()  # the old columns that the log gives, unless the identity is FULL

    @property
    def quoted(self) -> str:
        return quote(self.schema, self.name)


@dataclass(frozen=True, slots=True)
class Leaf:
    """A relation that stores rows: the table itself, or one of its partitions."""

    quoted: str
    file: int
    columns: int  # changes with any ALTER of a column
    link: int  # changes if it leaves the table or the publication, however briefly
    born_published: bool  # so the log has every row that it ever held


@dataclass(frozen=True, slots=True)
class Table:
    id: TableId
    oid: int
    partitioned: bool
    hides_truncates: bool  # of single partitions
    columns: tuple[Column, ...]  # with no ids yet
    key: tuple[str, ...]
    last_number: int
    leaves: dict[int, Leaf]
    defaulted: dict[str, str | None]  # `_Attribute.initial` by column; None if the partitions differ in it
    vocabularies: dict[int, list[str]]  # by column number
    left_out: tuple[str, ...]  # generated columns that the log lacks
    members: dict[int, str]  # the relations that a publication of ours should list
    problem: Finding | None

    @property
    def scanned(self) -> str:
        """For FROM. The children of plain inheritance are tables in their own right."""
        return ("" if self.partitioned else "ONLY ") + quote(self.id.schema, self.id.name)


def digest(*values: Any) -> int:
    return zlib.crc32(repr(values).encode())


def version(session: Session) -> tuple[Any, ...]:
    """Differs after any change to a catalog row that `describe` reads."""
    catalogs = [*_WATCHED, *(["pg_publication_namespace"] if session.version >= 15 else [])]
    sums = (f"(SELECT sum(hashtextextended(xmin::text || ctid::text, 0)) FROM {each})" for each in catalogs)
    return session.query(f"SELECT {', '.join(sums)}")[0]


def roots(session: Session, only: TableId | None = None, persistence: str = "p") -> dict[int, TableId]:
    if only:
        named = f"{_ROOTS} AND n.nspname = %s AND c.relname = %s"
        rows = session.query(named, [persistence, only.schema, only.name])
    else:
        rows = session.query(_ROOTS, [persistence])
    return {oid: TableId(session.settings.database, name, schema) for oid, schema, name in rows}


def describe(session: Session, publication: Publication, tables: dict[int, TableId]) -> dict[TableId, Table]:
    trees: dict[int, list[_Relation]] = defaultdict(list)
    for root, *rest in session.query(_TREES, [list(tables)]):
        trees[root].append(_Relation(*rest))
    relations = {relation.oid: relation for tree in trees.values() for relation in tree}
    for oid, *rest in session.query(_ATTRIBUTES, [list(relations)]):
        attribute = _Attribute(*rest)
        if attribute.number > 0:
            relations[oid].attributes.append(attribute)
        else:
            relations[oid].created = attribute.written  # a system column's row is never written again
    for oid, primary, identifies, numbers in session.query(_KEYS, [list(relations)]):
        relation = relations[oid]
        names = {a.number: a.name for a in relation.attributes}
        key = tuple(names[number] for number in numbers)
        if primary:
            relation.primary = key
        if (primary and relation.identity == "d") or (identifies and relation.identity == "i"):
            relation.logged = key
    types = Types(session, (a.oid for oid in tables for a in relations[oid].attributes))
    return {
        table: _table(session, publication, types, table, relations[oid], {r.oid: r for r in trees[oid]})
        for oid, table in sorted(tables.items(), key=lambda item: item[1])
    }


def _table(
    session: Session,
    publication: Publication,
    types: Types,
    table: TableId,
    root: _Relation,
    tree: dict[int, _Relation],
) -> Table:
    leaves = [relation for relation in tree.values() if relation.kind != "p"]
    logged = [a for a in root.attributes if a.generated in ("", "s" if publication.generated else "")]
    left_out = tuple(a.name for a in root.attributes if a not in logged)
    key, problem = _key(session.version, root, leaves, left_out)
    if not logged:
        problem = Finding(f"{table} has no column that the log carries", "Leave it out with `exclude`.")

    # A new partition inherits a primary key but no replica identity. If the root's listing published a
    # partition with neither, the application's updates of it would fail.
    members = [] if problem else [root] if root.primary and not set(root.primary) & set(left_out) else leaves
    listings = {
        leaf.oid: publication.listing([(oid, tree[oid].namespace) for oid in leaf.path]) for leaf in leaves
    }
    problem = problem or publication.problem(table, root.quoted, list(tree), all(listings.values()))
    if (
        not problem
        and publication.via_root
        and root.identity == "f"
        and any(r.identity != "f" for r in leaves)
    ):
        problem = _needs_full("is published through its root but logs less than it", root, leaves)

    def column(attribute: _Attribute) -> Column:
        name = attribute.name
        holder, base = types.holder(attribute.oid, attribute.modifier, attribute.dimensions, name in key)
        named = TableId(table.database, f"{table.name}.{name}", table.schema)
        if any(matches(pattern, named) for pattern in session.settings.text_columns):
            holder, base = "string", types.without_domains(attribute.oid, -1)[0]
        numbers = {
            "number": attribute.number,
            "oid": attribute.oid,
            "modifier": attribute.modifier,
            "base": base,
        }
        details = (("dialect", "postgres"), *((label, str(value)) for label, value in numbers.items()))
        return Column(name, holder, attribute.spelling, not attribute.required, details)

    return Table(
        table,
        root.oid,
        root.kind == "p",
        root.kind == "p" and publication.via_root,
        tuple(map(column, logged)),
        key,
        root.last_number,
        {
            leaf.oid: Leaf(
                leaf.quoted,
                leaf.file,
                digest([a.written.partition(".")[0] for a in leaf.attributes]),
                digest(leaf.links, listings[leaf.oid]),
                # ATTACH writes every column's row again; CREATE ... PARTITION OF does not.
                any(a.written == leaf.created for a in leaf.attributes)
                and bool(publication.listing([(oid, tree[oid].namespace) for oid in leaf.path[:-1]])),
            )
            for leaf in leaves
        },
        _defaults(leaves),
        {a.number: words for a in logged if (words := types.vocabulary(a.oid))},
        left_out,
        {member.oid: member.quoted for member in members},
        problem,
    )


def _defaults(leaves: list[_Relation]) -> dict[str, str | None]:
    values = defaultdict(set)
    for attribute in (attribute for leaf in leaves for attribute in leaf.attributes):
        values[attribute.name].add(attribute.initial)
    return {
        name: found.pop() if len(found) == 1 else None for name, found in values.items() if found != {None}
    }


def _key(
    version: int, root: _Relation, leaves: list[_Relation], left_out: tuple[str, ...]
) -> tuple[tuple[str, ...], Finding | None]:
    """Columns that are unique, and that the log gives for every old row. None of them: a multiset."""
    for leaf in leaves:
        if leaf.kind == "f" or leaf.persistence != "p":
            fix = (
                f"ALTER TABLE {leaf.quoted} SET LOGGED;"
                if leaf.kind == "r"
                else "Leave it out with `exclude`."
            )
            return (), Finding(f"The partition {leaf.quoted} writes no log", fix)
    partial = [leaf for leaf in leaves if leaf.identity != "f"]
    if version >= 18 and left_out and len(partial) < len(leaves):
        return (), Finding(
            f"{root.quoted} has REPLICA IDENTITY FULL and the unpublished generated column"
            f" {quote(left_out[0])}, so PostgreSQL would refuse its updates",
            f"Give it a primary key, then: ALTER TABLE {root.quoted} REPLICA IDENTITY DEFAULT;",
        )
    for key in (root.primary, root.logged):
        if key and not set(key) & set(left_out) and all(set(leaf.logged) == set(key) for leaf in partial):
            return key, None
    if not partial:
        return (), None
    if version >= 18 and left_out:
        fix = f"ALTER TABLE {root.quoted} ADD PRIMARY KEY (...), REPLICA IDENTITY DEFAULT;"
        return (), Finding(f"{root.quoted} has no replica identity that the log carries", fix)
    return (), _needs_full("has no replica identity that the log carries", root, leaves)


def _needs_full(what: str, root: _Relation, leaves: list[_Relation]) -> Finding:
    fixes = [f"ALTER TABLE {leaf.quoted} REPLICA IDENTITY FULL;" for leaf in leaves if leaf.identity != "f"]
    more = f" Do the same for {len(fixes) - 3} more partitions." if len(fixes) > 3 else ""
    return Finding(f"{root.quoted} {what}", " ".join(fixes[:3]) + more)
