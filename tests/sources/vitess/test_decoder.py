"""The decoder on scripted bytes: what older or broken servers send."""

import random
import struct
from decimal import Decimal
from importlib.resources import files

import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from tailrace.model.changes import as_rows
from tailrace.model.errors import Damaged
from tailrace.model.schema import Schema, TableId
from tailrace.sources.mysql.types import make_column
from tailrace.sources.native.batches import TableBuilder
from tailrace.sources.vitess.decoder import Decoder
from tailrace.sources.vitess.shape import row_reader
from tailrace.sources.vitess.wire import Kind, describe, pb
from tests.harness import tuples

SERVER = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
TYPES = {"id": "int", "d": "decimal(9,2)", "wide": "decimal(45,2)", "j": "json"}
LAYOUT = [make_column(name, kind, None, True) for name, kind in TYPES.items()]
SCHEMA = Schema.of(LAYOUT, ["id"])


def vgtid(number):
    entries = [
        {"keyspace": "k", "shard": s, "gtid": f"MySQL56/{SERVER}:1-{n}"}
        for s, n in (("-80", 9), ("80-", number))
    ]
    return pb.VGtid(shard_gtids=entries)


def row(*cells):
    lengths = [-1 if cell is None else len(cell) for cell in cells]
    return {"lengths": lengths, "values": b"".join(cell or b"" for cell in cells)}


def response(*events):
    message = pb.VStreamResponse(events=[{"shard": "80-", "timestamp": 1700000000, **e} for e in events])
    return struct.pack(">BI", 0, message.ByteSize()) + message.SerializeToString()


def rows_event(*changes, table="k.t"):
    return {"type": Kind.ROW, "row_event": {"table_name": table, "shard": "80-", "row_changes": changes}}


def transaction(number, *changes):
    """As Vitess before 23 sends it, with no GTID of its own, and a heartbeat in the middle."""
    return (
        response({"type": Kind.BEGIN}, rows_event(*changes))
        + response({"type": Kind.HEARTBEAT})
        + response({"type": Kind.VGTID, "vgtid": vgtid(number)}, {"type": Kind.COMMIT})
    )


def decode(*parts):
    decoder = Decoder(vgtid(1).SerializeToString())
    builder = TableBuilder(decoder.gatherer, TableId("k", "t"), SCHEMA)
    decoder.route(b"80-", b"k.t", row_reader(builder, LAYOUT, "80-", from_log=True))
    for part in parts:
        decoder.feed(part)
        while decoder.advance(1 << 30) is not None:
            pass
    return decoder


def values(decoder):
    changes = decoder.gatherer.take_changes()
    return [row for rows in changes.rows for row in tuples(as_rows(rows.batch, SCHEMA))] if changes else []


FIRST = transaction(2, {"after": row(b"1", b"-.50", b"-.50", b'{"aa": 1, "b": [{"cc": 2, "d": "\\"}"}]}')})
SECOND = transaction(
    3, {"before": row(b"1", None, None, None), "after": row(b"2", b"000000123", b"000000123.00", b"")}
)


def test_values_are_as_mysql_gives_them_however_the_bytes_are_cut():
    log = FIRST + SECOND
    expected = [
        (1, Decimal("-0.5"), "-0.50", '{"b": [{"d": "\\"}", "cc": 2}], "aa": 1}'),
        (1, None, None, None),
        (2, Decimal(123), "123.00", ""),
    ]
    assert values(decode(log)) == expected
    assert values(decode(*(log[i : i + 1] for i in range(len(log))))) == expected


def test_the_position_and_the_rows_wait_for_the_commit():
    head, commit = SECOND[: -len(response({"type": Kind.VGTID, "vgtid": vgtid(3)}, {"type": Kind.COMMIT}))], 3
    decoder = decode(FIRST, head, response({"type": Kind.VGTID, "vgtid": vgtid(commit)}))
    assert (len(values(decoder)), decoder.vgtid) == (1, vgtid(2).SerializeToString())
    decoder.feed(response({"type": Kind.COMMIT}))
    decoder.advance(1 << 30)
    assert (len(values(decoder)), decoder.vgtid) == (2, vgtid(commit).SerializeToString())


def test_an_old_server_s_transaction_is_named_by_its_shard_s_position():
    (named,) = decode(FIRST).gatherer.take_changes().transactions.to_pylist()
    assert (named["id"], named["shard"], named["commit_time"].timestamp()) == (
        f"{SERVER}:1-2",
        "80-",
        1700000000,
    )


@pytest.mark.parametrize(
    "bad",
    [
        row(b"x", None, None, None),
        row(b"1", None, None),
        row(b"1", None, None, None, None),
        row(b"1", None, None, b"[" * 200 + b"]" * 200),
        {"lengths": [5, -1, -1, -1], "values": b"1"},
    ],
)
def test_a_row_that_does_not_fit_is_reported_and_leaves_no_trace(bad):
    decoder = decode(transaction(2, {"before": row(b"9", None, None, None), "after": bad}), SECOND)
    assert "cannot be read" in decoder.take_faults()[b"k.t"]
    assert [row[0] for row in values(decoder)] == [1, 2]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (response(rows_event({"after": row(b"1")}, table="k.other")), "before its FIELD"),
        (
            response(rows_event({"after": row(b"1", None, None, None)}), {"type": Kind.BEGIN}),
            "inside another",
        ),
        (b"\1" + FIRST[1:], "compressed"),
        (b"\0\xff\xff\xff\xff", "more than 2 GB"),
    ],
)
def test_what_is_not_understood_stops_the_stream(log, message):
    with pytest.raises(Damaged, match=message):
        decode(log)


def test_damaged_bytes_give_an_error_or_valid_arrow():
    chance, outcomes = random.Random(1), set()
    for _ in range(4000):
        log = bytearray(FIRST + SECOND)
        for _ in range(chance.randrange(1, 4)):
            log[chance.randrange(len(log))] = chance.randrange(256)
        try:
            changes = decode(bytes(log)).gatherer.take_changes()
        except Damaged:
            outcomes.add("refused")
            continue
        for batch in [changes.transactions, *(rows.batch for rows in changes.rows)] if changes else []:
            batch.validate(full=True)
            outcomes.add("decoded")
    assert outcomes == {"refused", "decoded"}


def test_protoc_reads_the_proto_file_as_we_do(tmp_path):
    folder, compiled = files("tailrace.sources.vitess"), tmp_path / "set"
    assert protoc.main(["protoc", f"-I{folder}", f"--descriptor_set_out={compiled}", "vtgate.proto"]) == 0
    (theirs,) = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    theirs.ClearField("service")
    for message in theirs.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert theirs == describe()
