"""Kafka Connect's schemas, and how its JSON converter and Confluent's Avro converter spell them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tailrace.formats import avro

DECIMAL = "org.apache.kafka.connect.data.Decimal"
PRECISION = "connect.decimal.precision"

_AVRO = {"int16": "int", "int32": "int", "int64": "long"}
_AVRO_PRECISION = 64  # of a decimal that states none


@dataclass(frozen=True, slots=True)
class Type:
    kind: str
    name: str = ""
    version: int = 0
    optional: bool = False
    doc: str = ""
    parameters: tuple[tuple[str, str], ...] = ()
    default: str | None = None
    fields: tuple[tuple[str, Type], ...] = ()
    items: Type | None = None

    @property
    def or_null(self) -> Type:
        return replace(self, optional=True)


BOOLEAN, INT16, INT32, INT64 = map(Type, ("boolean", "int16", "int32", "int64"))
FLOAT, DOUBLE, STRING, BYTES = map(Type, ("float", "double", "string", "bytes"))


def struct(name: str, version: int, /, **fields: Type) -> Type:
    return Type("struct", name, version, fields=tuple(fields.items()))


def array(items: Type) -> Type:
    return Type("array", items=items)


def logical(base: Type, name: str, **parameters: object) -> Type:
    """One of Debezium's own types, such as `time.Date`."""
    texts = tuple((key, str(value)) for key, value in parameters.items())
    return replace(base, name=f"io.debezium.{name}", version=1, parameters=texts)


def json_schema(of: Type) -> dict[str, Any]:
    """The order of members counts, for a key's bytes decide its partition."""
    node: dict[str, Any] = {"type": of.kind}
    if of.kind == "struct":
        node["fields"] = [json_schema(field) | {"field": name} for name, field in of.fields]
    if of.items:
        node["items"] = json_schema(of.items)
    further = {
        "name": of.name,
        "version": of.version,
        "doc": of.doc,
        "parameters": dict(of.parameters),
        "default": of.default,
    }
    return node | {"optional": of.optional} | {key: value for key, value in further.items() if value}


def avro_schema(of: Type, defined: set[str] | None = None, within: str = "") -> Any:
    """A record that is among the `defined` is only named. The namespace that it is `within` is implied."""
    node = _avro_type(of, set() if defined is None else defined, within)
    if not of.optional:
        return node
    return ["null", node] if of.default is None else [node, "null"]


def _avro_type(of: Type, defined: set[str], within: str) -> Any:
    name, parameters = of.name and avro.full_name(of.name), dict(of.parameters)
    node: dict[str, Any] = {"type": _AVRO.get(of.kind, of.kind)}
    if of.kind == "struct":
        space, _, last = name.rpartition(".")
        if name in defined:
            return last if space == within else name
        defined.add(name)
        names = avro.field_names([name for name, _ in of.fields])
        fields = [
            {"name": legal, "type": avro_schema(field, defined, space)}
            | ({"default": field.default} if field.optional else {})
            for legal, (_, field) in zip(names, of.fields, strict=True)
        ]
        node = avro.record(last if space == within else name, fields)
    if of.items:
        node["items"] = avro_schema(of.items, defined, within)
    if name == DECIMAL:
        node["scale"] = int(parameters["scale"])
        node["precision"] = int(parameters.get(PRECISION, _AVRO_PRECISION))
    further = {
        "connect.doc": of.doc,
        "connect.version": of.version,
        "connect.parameters": parameters,
        "connect.default": of.default,
        "connect.name": name,
        "connect.type": of.kind == "int16" and of.kind,
        "logicalType": name == DECIMAL and "decimal",
    }
    node |= {key: value for key, value in further.items() if value}
    return node if len(node) > 1 else node["type"]
