"""The decoders with no server behind them, on recorded bytes: whole, in pieces, moved and damaged."""

import random
import struct
import zlib
from contextlib import suppress
from functools import partial

import pymysql
import pytest

from tailrace.model.errors import Damaged, TailraceError
from tailrace.sources.mysql.binlog import LogDecoder
from tailrace.sources.mysql.layout import field_sizes
from tailrace.sources.mysql.packed import json_text
from tailrace.sources.mysql.position import Gap, Place
from tailrace.sources.mysql.results import ResultDecoder
from tailrace.sources.mysql.rows import RowDecoder
from tailrace.sources.native.batches import TableBuilder
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.tap import Tap, lines, rows_of, values

COLUMNS = """id INT PRIMARY KEY, s VARCHAR(9) CHARSET sjis, u CHAR(2) CHARSET utf16, d DECIMAL(20,5),
    w DECIMAL(50,9), t TIME(3), m DATETIME(6), e ENUM('a'), f SET('a'), b BIT(9), x BINARY(2), j JSON"""
ROW = """'あ', '😀', -1.5, 2.5, '-1:02:03', '2020-01-02', 'a', 'a', 3, 'x',
    JSON_OBJECT('a', JSON_ARRAY(1, 1e5, 2.5, 'long enough for a diff', DATE'2020-01-02', NULL, x'00'))"""


class Recording:
    """A listener that knows one table, and the events of some transactions on it."""

    def __init__(self, server):
        stage = stage_on(server)
        stage.create("t", COLUMNS)
        tap = Tap(stage.url)
        tap.drain()
        self.start, (self.table, self.schema) = Place.of(tap.position), tap.table("t")
        stage.run(
            f"INSERT INTO t VALUES (1, {ROW}), (2, {ROW})",
            "SET binlog_row_value_options = 'PARTIAL_JSON'",
            "UPDATE t SET j = JSON_SET(j, '$.a[0]', 2) WHERE id = 1",
            "SET binlog_transaction_compression = ON",
            "DELETE FROM t",
            "CREATE VIEW v AS SELECT 1",
        )
        self.story, self.end = tap.story(), tap.position["offset"]
        tap.close()
        data, at, self.events = (server.data / self.start.file).read_bytes(), self.start.offset, []
        while at < self.end:
            self.events.append(data[at : at + struct.unpack_from("<I", data, at + 9)[0]])
            at += len(self.events[-1])

    def decode(self, chunks, start=None):
        self.decoder = LogDecoder(start or self.start, self)
        self.builder = TableBuilder(self.decoder.out.gatherer, self.table, self.schema)
        found = []
        for chunk in chunks:
            feed(self.decoder.window, chunk)
            self.decoder.run(1 << 30)
            found += self.decoder.out.take(1 << 30)
        for rows in rows_of(found):
            rows.batch.validate(full=True)
        return found

    def identify(self, database, name):
        return self.table

    def bind(self, table, table_map):
        return RowDecoder(self.builder, field_sizes(table_map, self.schema))

    def __getattr__(self, other_call):
        return lambda *_: True


@pytest.fixture(scope="module")
def recording(mysql_gtid):
    return Recording(mysql_gtid)


def feed(window, data):
    window.room()[: len(data)] = data
    window.filled(len(data))


def packets(payloads):
    return b"".join(struct.pack("<I", len(p) | (i + 1) % 256 << 24) + p for i, p in enumerate(payloads))


def decode_result(table, schema, statement, data):
    decoder = ResultDecoder(table, schema, statement)
    feed(decoder.window, data)
    decoder.run(1 << 30)
    batches = decoder.take()
    for rows in batches:
        rows.batch.validate(full=True)
    return batches


def stream(events):
    return packets(b"\0" + event for event in events)


def sealed(event):
    """With its length and checksum made right, so that the damage reaches the parsers."""
    body = event[:9] + struct.pack("<I", len(event)) + event[13:-4]
    return body + struct.pack("<I", zlib.crc32(body))


def story(found):
    return [line for event in found for line in lines(event)]


def test_chunking_is_invisible(recording):
    data = stream(recording.events)
    assert len(recording.story) == 6
    for size in (1, 7, 100, len(data)):
        assert (
            story(recording.decode(data[i : i + size] for i in range(0, len(data), size))) == recording.story
        )
        assert recording.decoder.progress.place().offset == recording.end


def test_the_position_is_always_between_transactions(recording):
    data, places = stream(recording.events), {}
    for size in range(0, len(data) + 1, 5):
        images = len(story(recording.decode([data[:size]])))
        assert places.setdefault(recording.decoder.progress.place().offset, images) == images
    assert list(places.values())[:4] == [0, 2, 4, 6]


def test_any_changed_byte_fails_a_check(recording):
    for index, event in enumerate(recording.events):
        for at in range(len(event)):
            changed = event[:at] + bytes([event[at] ^ 0x55]) + event[at + 1 :]
            with pytest.raises(Damaged):
                recording.decode([stream([*recording.events[:index], changed])])


def test_damage_behind_a_good_checksum_never_crashes(recording):
    rng, refused = random.Random(1), 0
    for _ in range(2000):
        events = list(recording.events)
        index = rng.randrange(len(events))
        event = bytearray(events[index])
        if rng.random() < 0.2:
            del event[rng.randrange(19, len(event)) :]
        for _ in range(rng.randint(1, 3)):
            event[rng.randrange(len(event))] = rng.choice([0, 1, 0x7F, 0x80, 0xFE, 0xFF, rng.randrange(256)])
        events[index] = sealed(bytes(event))
        try:
            recording.decode([stream(events)])
        except (Damaged, Gap):
            refused += 1
    assert 300 < refused < 2000


def test_an_unknown_event_stops_the_log_unless_it_may_be_ignored(recording):
    def unknown(flags):
        return sealed(struct.pack("<IBIIIH", 0, 200, 1, 0, recording.start.offset, flags) + bytes(4))

    assert story(recording.decode([stream([unknown(0x80), *recording.events])])) == recording.story
    with pytest.raises(Damaged, match="unknown type 200"):
        recording.decode([stream([unknown(0), *recording.events])])


def test_offsets_past_four_gigabytes(recording):
    shift = 2**32 - 100 - recording.start.offset

    def moved(event):
        end = (struct.unpack_from("<I", event, 13)[0] + shift) % 2**32
        return sealed(event[:13] + struct.pack("<I", end) + event[17:])

    data, file = stream(map(moved, recording.events)), recording.start.file
    found = recording.decode([data], Place("", file, 2**32 - 100))
    assert story(found) == recording.story
    assert recording.decoder.progress.place().offset == recording.end + shift
    # A restart there asks for the file from its start, and skips what it has.
    second = found[0].transactions["pos"][1].as_py()
    rotate = sealed(struct.pack("<IBIIIHQ", 0, 4, 1, 0, 0, 0x20, 4) + file.encode() + bytes(4))
    again = stream([rotate, *map(moved, recording.events)])
    assert second > 2**32
    assert story(recording.decode([again], Place("", file, second))) == recording.story[2:]


def test_damaged_result_sets_never_crash(recording):
    cells = [b"1", b"\x82\xa0", b"\xd8\x3d\xde\x00", b"-1.50000", b"2.500000000", b"-01:02:03.000"]
    cells += [b"2020-01-02 00:00:00.000000", b"a", b"a", b"\0\3", b"x\0", b"[]"]
    end = b"\xfe\0\0\0\0"
    data = packets([b"\x0c", end, b"".join(bytes([len(cell)]) + cell for cell in cells), end])

    decode = partial(decode_result, recording.table, recording.schema, b"")

    assert values(decode(data))[0][:11] == recording.story[0][2:13]
    for at in range(len(data)):
        for byte in (0, 0x2D, 0x39, 0x80, 0xFB, 0xFC, 0xFE, 0xFF):
            with suppress(TailraceError, pymysql.OperationalError):
                decode(data[:at] + bytes([byte]) + data[at + 1 :])


def test_json_that_is_nested_too_deeply_is_refused():
    def nested(depth):
        value = struct.pack("<HH", 0, 4)
        for _ in range(depth - 1):
            value = struct.pack("<HHBH", 1, 7 + len(value), 2, 7) + value
        return b"\2" + value

    assert json_text(nested(150)).count("[") == 150
    with pytest.raises(Damaged, match="nested"):
        json_text(nested(9000))


@pytest.mark.parametrize(("claimed", "words"), [(2**30 + 1, "more than 1 GiB"), (9, "length that it states")])
def test_compressed_data_is_not_inflated_past_what_it_claims_or_a_gigabyte(recording, claimed, words):
    def event(kind, body):
        return sealed(struct.pack("<IBIIIH", 0, kind, 1, 0, 0, 0) + body + bytes(4))

    query = bytes(14) + struct.pack(">BI", 0x84, claimed) + zlib.compress(bytes(10**7))
    events = [event(162, struct.pack("<QIB", 1, 0, 1)), event(165, query)]
    with pytest.raises(Damaged, match=words):
        recording.decode([stream(events)], Place("mariadb-1", "binlog.000001", 4, ""))
