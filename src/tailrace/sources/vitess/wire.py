"""Message classes made from `vtgate.proto` on import, so that installing needs no protoc."""

from __future__ import annotations

import re
from enum import IntEnum
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "/vtgateservice.Vitess/"


class Kind(IntEnum):
    """The types of a `VEvent`. `decoder.pyx` says which of them reach Python."""

    BEGIN = 2
    COMMIT = 3
    ROLLBACK = 4
    DDL = 5
    INSERT = 6
    REPLACE = 7
    UPDATE = 8
    DELETE = 9
    OTHER = 11
    ROW = 12
    FIELD = 13
    HEARTBEAT = 14
    VGTID = 15


def describe() -> Any:
    text = re.sub("//.*", "", files(__package__).joinpath("vtgate.proto").read_text())
    file = descriptor_pb2.FileDescriptorProto(name="vtgate.proto", package="vtgateservice", syntax="proto3")
    for message, body in re.findall(r"message (\w+) \{(.*?)\}", text, re.DOTALL):
        fields = file.message_type.add(name=message).field
        for repeated, kind, name, number in re.findall(r"(repeated )?(\w+) (\w+) = (\d+);", body):
            field = fields.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{file.package}.{kind}"
    return file


def _classes() -> SimpleNamespace:
    # A pool of our own: the program may also have loaded Vitess's definitions.
    file = descriptor_pool.DescriptorPool().AddSerializedFile(describe().SerializeToString())
    return SimpleNamespace(
        **{n: message_factory.GetMessageClass(m) for n, m in file.message_types_by_name.items()}
    )


pb = _classes()
