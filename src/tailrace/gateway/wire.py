"""Kafka's requests and responses as bytes. kafka-python is the codec, but it trusts its input."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any

from kafka.protocol import admin, consumer, metadata, producer, sasl

from tailrace.gateway import limits

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36

# Up to the last version without tagged fields. librdkafka fetches only if Produce 3 is among them.
VERSIONS: dict[Any, range] = {
    producer.ProduceRequest: range(3, 9),
    consumer.FetchRequest: range(4, 12),
    consumer.ListOffsetsRequest: range(1, 6),
    metadata.MetadataRequest: range(9),
    consumer.OffsetCommitRequest: range(2, 8),
    consumer.OffsetFetchRequest: range(1, 6),
    metadata.FindCoordinatorRequest: range(3),
    consumer.JoinGroupRequest: range(6),
    consumer.HeartbeatRequest: range(4),
    consumer.LeaveGroupRequest: range(4),
    consumer.SyncGroupRequest: range(4),
    admin.DescribeGroupsRequest: range(5),
    admin.ListGroupsRequest: range(3),
    sasl.SaslHandshakeRequest: range(2),
    metadata.ApiVersionsRequest: range(5),
    admin.DescribeConfigsRequest: range(4),
    sasl.SaslAuthenticateRequest: range(2),
    admin.DeleteGroupsRequest: range(2),
}
_REQUESTS = {kind.API_KEY: kind for kind in VERSIONS}
_HEADER, _SHORT, _INT = struct.Struct(">hhih"), struct.Struct(">h"), struct.Struct(">i")
_WIDTHS = {"bool": 1, "int8": 1, "int16": 2, "int32": 4, "int64": 8}


class Code(IntEnum):
    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    OFFSET_METADATA_TOO_LARGE = 12
    COORDINATOR_NOT_AVAILABLE = 15
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    UNSUPPORTED_SASL_MECHANISM = 33
    ILLEGAL_SASL_STATE = 34
    UNSUPPORTED_VERSION = 35
    INVALID_REQUEST = 42
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    KAFKA_STORAGE_ERROR = 56
    SASL_AUTHENTICATION_FAILED = 58
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82


class Malformed(Exception):
    """The connection is closed, as a broker would close it."""


class Denied(Exception):
    """A request, or a part of one, is answered with an error's code."""

    def __init__(self, code: Code) -> None:
        self.code = code


@dataclass(frozen=True, slots=True)
class Request:
    key: int
    version: int
    correlation: int
    client: str
    body: Any  # None for ApiVersions, which is answered whatever it says

    def answer(self, response: Any) -> bytes:
        too_new = self.key == API_VERSIONS and response.error_code
        body = response.encode(version=0 if too_new else self.version)
        return b"".join([struct.pack(">ii", len(body) + 4, self.correlation), body])


def parse(frame: bytes, most_items: int = limits.REQUEST_ITEMS) -> Request:
    try:
        key, version, correlation, length = _HEADER.unpack_from(frame)
        start = _HEADER.size + max(0, length)
        if length < -1 or start > len(frame):
            raise Malformed("its header is cut short")
        client = frame[_HEADER.size : start][: limits.NAME_LENGTH].decode(errors="replace")
        if key == API_VERSIONS:
            return Request(key, version, correlation, client, None)
        kind = _REQUESTS.get(key)
        if kind is None or version not in VERSIONS[kind]:
            raise Malformed(f"version {version} of API {key} is not served")
        _Walk(frame, start, most_items).over(_layout(kind, version))
        return Request(key, version, correlation, client, kind.decode(memoryview(frame)[start:], version))
    except (struct.error, UnicodeDecodeError):
        raise Malformed("it does not follow the protocol") from None


def api_versions(version: int) -> Any:
    known = version in VERSIONS[metadata.ApiVersionsRequest]
    return metadata.ApiVersionsResponse(
        error_code=Code.NONE if known else Code.UNSUPPORTED_VERSION,
        api_keys=[(kind.API_KEY, span[0], span[-1]) for kind, span in VERSIONS.items()],
    )


@dataclass(frozen=True, slots=True)
class _Field:
    width: int = 0  # if it is fixed. Otherwise a count comes first, of bytes or of `items`
    count: struct.Struct = _INT
    nullable: bool = False
    items: tuple[_Field, ...] = ()


class _Walk:
    """Checks every length against the bytes that are there, and builds nothing."""

    def __init__(self, frame: bytes, at: int, most_items: int) -> None:
        self._frame, self._at, self._items, self._most = frame, at, 0, most_items

    def over(self, fields: tuple[_Field, ...]) -> None:
        for field in fields:
            if field.width:
                self._at += field.width
                continue
            (count,) = field.count.unpack_from(self._frame, self._at)
            self._at += field.count.size
            if count < -field.nullable or count > len(self._frame) - self._at:
                raise Malformed("a length in it is impossible")
            if not field.items:
                self._at += max(0, count)
                continue
            self._items += max(0, count)
            if self._items > self._most:
                raise Malformed(f"it lists more than {self._most:,} items")
            for _ in range(count):
                self.over(field.items)
        if self._at > len(self._frame):
            raise Malformed("it is cut short")


@cache
def _layout(kind: Any, version: int) -> tuple[_Field, ...]:
    def covers(versions: str) -> bool:
        low, _, high = versions.rstrip("+").partition("-")
        return low.isdecimal() and int(low) <= version and ("+" in versions or version <= int(high or low))

    def fields(definitions: list[dict[str, Any]]) -> tuple[_Field, ...]:
        return tuple(field(each) for each in definitions if covers(each["versions"]))

    def field(definition: dict[str, Any]) -> _Field:
        name = definition["type"]
        # Only a request by a topic's id may leave its name out, and those versions are not served.
        nullable = covers(definition.get("nullableVersions", "")) and definition.get("name") != "Name"
        if name.startswith("[]"):
            items = fields(definition["fields"]) if "fields" in definition else (field({"type": name[2:]}),)
            return _Field(nullable=nullable, items=items)
        return _Field(_WIDTHS.get(name, 0), _SHORT if name == "string" else _INT, nullable)

    return fields(kind.json["fields"])
