"""Each target decodes some messages. It may refuse them with a `TailraceError`, and may do nothing worse."""

import random
import struct
import tempfile
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pyarrow as pa
import pymysql

from tailrace.journal import codec, segment
from tailrace.journal.store import LocalStore
from tailrace.model.errors import TailraceError
from tailrace.sources.mysql.binlog import LogDecoder
from tailrace.sources.mysql.layout import field_sizes, hidden_hashes
from tailrace.sources.mysql.position import Gap
from tailrace.sources.mysql.results import ResultDecoder
from tailrace.sources.mysql.rows import RowDecoder
from tailrace.sources.mysql.statements import read_statement
from tailrace.sources.native.batches import Gatherer, TableBuilder
from tailrace.sources.postgres import _pgoutput
from tailrace.sources.postgres._copy import CopyDecoder
from tailrace.sources.postgres._inbox import Inbox
from tailrace.sources.postgres._values import Target
from tailrace.sources.postgres.layout import Relation
from tailrace.sources.postgres.types import codec as codec_of
from tailrace.sources.vitess import decoder as vstream
from tailrace.sources.vitess.frames import split_frames
from tailrace.sources.vitess.shape import row_reader
from tests.memory import TABLE
from tests.sources.mysql.test_decoder import feed, packets, sealed, stream
from tests.sources.vitess.test_decoder import vgtid

_EDGES = [0, 1, 2, 0x7F, 0x80, 0xFA, 0xFB, 0xFC, 0xFD, 0xFE, 0xFF]


def mutate(messages, chance):
    messages = list(messages)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        (index,) = chance.choices(range(len(messages)), [len(message) + 20 for message in messages])
        data, other = bytearray(messages[index]), chance.choice(messages)
        at, size, kind = (
            chance.randrange(len(data) + 1),
            chance.choice([1, 1, 1, 2, 4, 8, 40]),
            chance.randrange(8),
        )
        if kind < 3:
            data[at : at + size] = bytes([chance.choice(_EDGES)]) * len(data[at : at + size])
        elif kind < 5:
            data[at : at + 1] = bytes(byte ^ 1 << chance.randrange(8) for byte in data[at : at + 1])
        elif kind == 5:
            del data[at : chance.choice([at + size, None])]
        else:
            start = chance.randrange(len(other) + 1)
            data[at : at + size * (kind - 6)] = other[start : start + size]
        messages[index] = bytes(data)
    return messages


def attempt(samples, seed):
    """Decode the damaged sample that `seed` gives. False if it was refused."""
    chance = random.Random(seed)
    name, context, messages = chance.choice(samples)
    with suppress(TailraceError, Gap, pymysql.Error):  # the last two are handled by the session and the log
        TARGETS[name](context, mutate(messages, chance))
        return True
    return False


def _validated(found):
    for rows in found:
        rows.batch.validate(full=True)
    return sum(len(rows.batch) for rows in found)


class _Listener:
    def __init__(self, start, table, schema):
        self.mariadb, self.table, self.schema = start.mariadb, table, schema
        self.decoder = LogDecoder(start, self)
        self.builder = TableBuilder(self.decoder.out.gatherer, table, schema)
        self.statement = read_statement

    def identify(self, database, name):
        return self.table

    def bind(self, table, table_map):
        return RowDecoder(
            self.builder, field_sizes(table_map, self.schema, self.mariadb), hidden_hashes(self.schema)
        )

    def __getattr__(self, other_call):
        return lambda *_: True


def _binlog(context, events):
    decoder = _Listener(*context).decoder
    feed(decoder.window, stream(map(sealed, events)))
    decoder.run(1 << 30)
    decoder.progress.place()
    return _validated([rows for event in decoder.out.take(0) for rows in getattr(event, "rows", ())])


def _result(context, messages):
    decoder = ResultDecoder(*context)
    feed(decoder.window, packets(messages))
    decoder.run(1 << 30)
    return _validated(decoder.take())


def _vstream(schema, messages):
    decoder = vstream.Decoder(vgtid(1).SerializeToString())
    builder = TableBuilder(decoder.gatherer, TABLE, schema)
    decoder.route(b"80-", b"k.t", row_reader(builder, schema.columns, "80-", from_log=True))
    decoder.feed(b"".join(messages))
    while decoder.advance(1 << 30) is not None:
        pass
    changes = decoder.gatherer.take_changes()
    return _validated(changes.rows if changes else ())


def _frames(_, messages):
    return len(split_frames(memoryview(b"".join(messages)), 16384)[0])


def _inbox(messages):
    inbox = Inbox()
    for message in messages:
        inbox.feed(message)
    return inbox


def _pgoutput_messages(context, messages):
    (table, schema, oid), decoder, inbox = context, _pgoutput.Decoder(0), _inbox(messages)
    target = Target(decoder.gatherer, table, schema, list(map(codec_of, schema.columns)))
    decoder.route(oid, _pgoutput.Route(table, target, range(len(schema.columns))))
    while message := decoder.run(inbox, 1 << 30):
        if message[:1] == b"R":
            Relation.parse(message)
        elif message[:1] == b"C":
            decoder.commit()
    changes = decoder.gatherer.take_changes()
    return _validated(changes.rows if changes else ())


def _copy(context, messages):
    (table, schema, _), gatherer = context, Gatherer()
    CopyDecoder(Target(gatherer, table, schema, list(map(codec_of, schema.columns)))).run(_inbox(messages))
    return _validated(gatherer.take_fragment())


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def _segment(footer, messages):
    """As it is, and then with its checksums made right, so that the damage reaches the parsers."""
    (data,), store = messages, LocalStore(Path(_folder().name))
    (store.root / "s").write_bytes(data)
    with suppress(TailraceError):
        for piece in segment.read_footer(store, "s").pieces():
            segment.read_blob(store, replace(piece.blob, file="s")) if piece.blob else None
    rows = 0
    for blob in (piece.blob for piece in footer.pieces() if piece.blob):
        table = segment.from_ipc(data[blob.start : blob.start + blob.length])
        with suppress(pa.ArrowException, UnicodeError):  # only a checksum can vouch for the values
            table.validate(full=True)
        rows += len(table)
    text = data[-16 - len(codec.dump(footer)) : -16]
    (store.root / "s").write_bytes(text + struct.pack("<II", len(text), zlib.crc32(text)) + segment.MAGIC)
    segment.read_footer(store, "s")
    return rows


TARGETS = {
    "mysql log": _binlog,
    "mariadb log": _binlog,
    "mysql result": _result,
    "vstream": _vstream,
    "http/2": _frames,
    "pgoutput": _pgoutput_messages,
    "postgres copy": _copy,
    "segment": _segment,
}
