"""Which column type holds each PostgreSQL type. Whatever has no exact one is the server's own text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from tailrace.model.schema import Column
from tailrace.sources.postgres.session import Session, quote

FIRST_USER_OID = 16384
VARCHAR, TEXT, NUMERIC = 1043, 25, 1700


class Kind(IntEnum):
    """How `_values` reads a value."""

    BOOLEAN = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    OID = 4
    FLOAT32 = 5
    FLOAT64 = 6
    DECIMAL = 7
    MONEY = 8
    DATE = 9
    TIMESTAMP = 10
    BYTES = 11
    TEXT = 12


_EXACT = {
    16: ("boolean", Kind.BOOLEAN),
    17: ("binary", Kind.BYTES),
    20: ("int64", Kind.INT64),
    21: ("int32", Kind.INT16),
    23: ("int32", Kind.INT32),
    26: ("int64", Kind.OID),
    700: ("float32", Kind.FLOAT32),
    701: ("float64", Kind.FLOAT64),
    790: ("decimal(19,2)", Kind.MONEY),
    1082: ("date", Kind.DATE),
    1114: ("timestamp", Kind.TIMESTAMP),
    1184: ("timestamptz", Kind.TIMESTAMP),
}
_SENT_AS_TEXT = {19, TEXT, 114, 1042, VARCHAR}  # their binary form is their text

_TYPES = """
SELECT t.oid, t.typbasetype, t.typtypmod, t.typndims, t.typdelim::text,
  CASE WHEN t.typoutput = 'array_out'::regproc THEN t.typelem ELSE 0 END,
  ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)),
  ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        ORDER BY 1),
  ARRAY(SELECT oid FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid),
  ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid)
FROM pg_type t WHERE t.oid = ANY(%s::oid[])
"""


@dataclass(frozen=True, slots=True)
class _Type:
    base: int  # of a domain
    modifier: int
    dimensions: int
    delimiter: str
    element: int
    members: list[int]  # of a composite or a range
    fields: list[int]
    label_oids: list[int]
    labels: list[str]

    @property
    def parts(self) -> list[int]:
        return [oid for oid in (self.base, self.element, *self.members) if oid]


class Types:
    """Some types, and all that they are made of."""

    def __init__(self, session: Session, oids: Iterable[int]) -> None:
        self._types: dict[int, _Type] = {}
        wanted = set(oids)
        while wanted:
            found = {oid: _Type(*rest) for oid, *rest in session.query(_TYPES, [list(wanted)])}
            self._types |= found
            wanted = {part for each in found.values() for part in each.parts} - self._types.keys()

    def without_domains(self, oid: int, modifier: int, dimensions: int = 0) -> tuple[int, int, int]:
        while (domain := self._types[oid]).base:
            oid, modifier = domain.base, max(modifier, domain.modifier)
            dimensions = max(dimensions, domain.dimensions)
        return oid, modifier, dimensions

    def holder(self, oid: int, modifier: int, dimensions: int, key: bool) -> tuple[str, int]:
        """The column type, and the PostgreSQL type that each value or element has underneath."""
        oid, modifier, dimensions = self.without_domains(oid, modifier, dimensions)
        if not self._types[oid].element:
            return _scalar(oid, modifier), oid
        element, modifier, _ = self.without_domains(self._types[oid].element, modifier)
        if key or dimensions > 1 or self._types[element].element or self._types[element].delimiter != ",":
            return "string", oid
        return f"list<{_scalar(element, modifier)}>", element

    def vocabulary(self, oid: int) -> list[str]:
        """What the text of stored values depends on, oldest first: only additions leave it unchanged."""
        return [word for _, word in sorted(set(self._words(oid)))]

    def _words(self, oid: int) -> Iterator[tuple[int, str]]:
        described = self._types[oid]
        if described.fields:
            yield 0, f"{oid}{described.fields}"
        yield from zip(described.label_oids, described.labels, strict=True)
        for part in described.parts:
            yield from self._words(part)


def _scalar(oid: int, modifier: int) -> str:
    if oid == NUMERIC and modifier >= 4:
        precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 1024) - 1024
        # Since version 15 the scale may be negative, or above the precision.
        precision, scale = max(precision - min(scale, 0), scale), max(scale, 0)
        if precision <= 38:
            return f"decimal({precision},{scale})"
    return _EXACT[oid][0] if oid in _EXACT else "string"


def detail(column: Column, name: str) -> int:
    """`number` is its attnum, `oid` and `modifier` its declared type, and `base` comes from `holder`."""
    return int(dict(column.details)[name])


def codec(column: Column) -> tuple[Kind, int]:
    """The kind and the scale of the column's values, or of its elements."""
    if column.type in ("string", "list<string>"):
        return Kind.TEXT, 0
    if (base := detail(column, "base")) == NUMERIC:
        return Kind.DECIMAL, getattr(column.arrow, "value_type", column.arrow).scale
    return _EXACT[base][1], 0


def copy_expression(column: Column) -> str:
    """What binary COPY must select to send the value as `_values` reads it."""
    name, base = quote(column.name), detail(column, "base")
    if not column.type.startswith("list"):
        if base in _SENT_AS_TEXT or (base in _EXACT and column.type != "string"):
            return name
        if base == NUMERIC:
            return f"{name}::text"
    # A cast to text may differ from the type's own output, and IS NULL looks inside a composite.
    return f"CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"
