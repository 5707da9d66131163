"""The reading half of Confluent's schema registry API, as answers to HTTP requests."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from tailrace.formats.avro import PRIMITIVES
from tailrace.gateway import limits
from tailrace.gateway.catalog import Catalog
from tailrace.gateway.wire import Malformed

_FIXED: dict[tuple[str, ...], object] = {
    (): {},
    ("schemas", "types"): ["AVRO"],
    ("config",): {"compatibilityLevel": "NONE"},
    ("mode",): {"mode": "READONLY"},
}


class Failure(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.status, self.body = int(str(code)[:3]), {"error_code": code, "message": message}


@dataclass(frozen=True, slots=True)
class Query:
    method: str
    path: tuple[str, ...]
    user: bytes
    password: bytes
    last: bool  # the connection is to be closed, if only because a body follows
    length: int = 0  # that is claimed for the body
    body: bytes = b""

    @property
    def looks_up(self) -> bool:
        """The one POST that only reads. Kafka Connect's converter makes it for each schema."""
        return (self.method, self.path[:1], len(self.path)) == ("POST", ("subjects",), 2) and (
            0 < self.length <= limits.SCHEMA_BYTES
        )

    @classmethod
    def parse(cls, head: bytes) -> Query:
        first, *lines = head.decode("latin-1").rstrip("\r\n").split("\r\n")
        if not (found := re.fullmatch(r"([A-Z]+) (/[^ ?]*)(?:\?[^ ]*)? HTTP/1\.([01])", first)):
            raise Malformed("it is neither Kafka's protocol nor HTTP/1")
        fields = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        scheme, _, token = fields.get("authorization", "").partition(" ")
        user = password = b""
        with suppress(ValueError):
            user, _, password = base64.b64decode(token if scheme.lower() == "basic" else "").partition(b":")
        body = "transfer-encoding" in fields or fields.get("content-length", "0") != "0"
        last = body or found[1] != "GET" or found[3] == "0" or "close" in fields.get("connection", "").lower()
        path = tuple(unquote(part) for part in found[2].split("/") if part)
        return cls(found[1], path, user, password, last, _number(fields.get("content-length", "")))


def response(status: int, body: object, last: bool) -> bytes:
    data = (body if isinstance(body, str) else json.dumps(body)).encode()
    head = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        "Content-Type: application/vnd.schemaregistry.v1+json",
        f"Content-Length: {len(data)}",
        *['WWW-Authenticate: Basic realm="tailrace"'] * (status == HTTPStatus.UNAUTHORIZED),
        *["Connection: close"] * last,
    ]
    return "\r\n".join([*head, "", ""]).encode() + data


class Registry:
    """What one user finds in it. What the user may not see does not exist. It reads the journal."""

    def __init__(self, catalog: Catalog, sees: Callable[[str], bool]) -> None:
        self._catalog, self._schemas, self._sees = catalog, catalog.schemas, sees

    def answer(self, query: Query) -> object:
        if query.looks_up:
            return self._look_up(query.path[1], query.body)
        if query.method != "GET":
            raise Failure(405, "This registry is read-only")
        match query.path:
            case path if path in _FIXED:
                return _FIXED[path]
            case ("subjects",):
                topics = filter(self._sees, list(self._catalog.topics))
                current = {subject for topic in topics for subject in self._catalog.subjects(topic)}
                return sorted(current.union(filter(self._shows, self._schemas.subjects())))
            case ("subjects", subject, "versions"):
                return list(range(1, len(self._versions(subject)) + 1))
            case ("subjects", subject, "versions", version, *rest) if rest in ([], ["schema"]):
                return self._version(subject, version, bool(rest))
            case ("schemas", "ids", number, *rest) if rest in ([], ["schema"], ["subjects"], ["versions"]):
                return self._schema(_number(number), "".join(rest))
        raise Failure(404, "There is no such resource")

    def _version(self, subject: str, name: str, bare: bool) -> object:
        ids = self._versions(subject)
        version = len(ids) if name in ("latest", "-1") else _number(name)
        if not version:
            raise Failure(42202, "A version is a number from 1, or 'latest'")
        if version > len(ids):
            raise Failure(40402, "Version not found")
        text = self._schemas.text(ids[version - 1])
        return (
            text if bare else {"subject": subject, "version": version, "id": ids[version - 1], "schema": text}
        )

    def _look_up(self, subject: str, body: bytes) -> object:
        try:
            wanted = _normal(json.loads(json.loads(body)["schema"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Failure(42201, "Invalid schema") from None
        for version, number in reversed(list(enumerate(self._versions(subject), 1))):
            if _normal(json.loads(self._schemas.text(number))) == wanted:
                return self._version(subject, str(version), False)
        raise Failure(40403, "Schema not found")

    def _schema(self, number: int, part: str) -> object:
        if not (subjects := list(filter(self._shows, self._schemas.subjects(number)))):
            raise Failure(40403, "Schema not found")
        if part == "subjects":
            return subjects
        if part == "versions":
            return [{"subject": s, "version": self._schemas.versions(s).index(number) + 1} for s in subjects]
        return self._schemas.text(number) if part else {"schema": self._schemas.text(number)}

    def _versions(self, subject: str) -> list[int]:
        if self._shows(subject):
            self._schemas.versions(subject)  # which another gateway may have added to
            if current := self._catalog.subjects(_topic(subject)).get(subject):
                self._schemas.id(subject, current, latest=True)
            if ids := self._schemas.versions(subject):
                return ids
        raise Failure(40401, "Subject not found")

    def _shows(self, subject: str) -> bool:
        return self._sees(_topic(subject))


def _normal(schema: Any, namespace: str = "") -> Any:
    """With full names, since a client sends a schema as its own library prints it."""
    if isinstance(schema, list):
        return [_normal(branch, namespace) for branch in schema]
    if not isinstance(schema, dict):
        return schema if schema in PRIMITIVES or "." in schema else f"{namespace}.{schema}".lstrip(".")
    if len(schema) == 1 or schema["type"] in PRIMITIVES:
        return schema if len(schema) > 1 else _normal(schema["type"], namespace)
    normal = dict(schema)
    if "name" in normal:
        normal["name"] = _normal(normal["name"], normal.pop("namespace", namespace))
        namespace = str(normal["name"]).rpartition(".")[0]
    for key in normal.keys() & {"items", "values"}:
        normal[key] = _normal(normal[key], namespace)
    if "fields" in normal:
        normal["fields"] = [field | {"type": _normal(field["type"], namespace)} for field in normal["fields"]]
    return normal


def _topic(subject: str) -> str:
    """What follows it is `key`, `value` or an Avro name, which has no hyphen."""
    return subject.rpartition("-")[0]


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else 0
