"""A value is the same from a snapshot, from the log and from SELECT."""

import json
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from tailrace.model import events
from tailrace.sources.mysql import charsets
from tailrace.sources.mysql.types import UnfitKey
from tests.sources.mysql.charset_tables import TABLE_DRIVEN, server_table
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.oracle import LAX
from tests.sources.mysql.tap import rows_of, values

POINT = struct.pack("<IBIdd", 0, 1, 1, 1, 2)


def float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def same(*numbers):
    return {str(number): number for number in numbers}


def decimals(*texts):
    return {text: Decimal(text) for text in texts}


# Column type: {SQL: the value that must arrive}
EDGES = {
    "TINYINT": same(-128, 127),
    "TINYINT UNSIGNED": same(0, 255),
    "BOOL": same(0, 1, 7),
    "SMALLINT": same(-32768, 32767),
    "SMALLINT UNSIGNED": same(65535),
    "MEDIUMINT": same(-8388608, -1, -2, 8388607),
    "MEDIUMINT UNSIGNED": same(16777215),
    "YEAR": same(0, 1901, 2155),
    "INT": same(-(2**31), 2**31 - 1),
    "INT UNSIGNED": same(2**32 - 1),
    "INT(8) ZEROFILL": same(0, 42),
    "BIGINT": same(-(2**63), -2, 2**63 - 1),
    "BIGINT UNSIGNED": decimals("0", str(2**64 - 1), str(2**64 - 2)),
    "BIT(1)": same(0, 1),
    "BIT(9)": same(511),
    "BIT(63)": same(2**63 - 1),
    "BIT(64)": decimals(str(2**64 - 1), "1"),
    "FLOAT": {str(n): float32(n) for n in (0.1, 16777217.0, 1.2345678, -3.4028234e38, 1e-45, 7.038531e-26)},
    "FLOAT(7,2)": {"1.1": float32(1.1)},
    "DOUBLE": same(0.1, 1.7976931348623157e308, 5e-324, -1 / 3) | {"-0e0": -0.0},
    "DOUBLE(12,3) ZEROFILL": same(2.125),
    "DECIMAL": decimals("-9999999999", "0"),
    "DECIMAL(12,2)": decimals("-0.01", "0.00", "9999999999.99"),
    "DECIMAL(9,9)": decimals("-0.999999999"),
    "DECIMAL(6,2) ZEROFILL": decimals("1.50"),
    "DECIMAL(38,10)": decimals("-" + "9" * 28 + "." + "9" * 10),
    "DECIMAL(65,0)": {text: text for text in ("9" * 65, "-1", "0", "1000000000")},
    "DECIMAL(65,30)": {text: text for text in ("-0." + "0" * 29 + "1", "9" * 35 + "." + "9" * 30)},
    "DECIMAL(40,1) ZEROFILL": {"0.5": "0.5", "10": "10.0"},
    "DATE": {
        "'0001-01-01'": date.min,
        "'9999-12-31'": date.max,
        "'2024-02-29'": date(2024, 2, 29),
        **dict.fromkeys(("'0000-00-00'", "'2021-06-00'", "'2023-02-29'", "'0000-01-01'")),
    },
    "DATETIME": {
        "'2025-03-09 02:30:00'": datetime(2025, 3, 9, 2, 30),
        **dict.fromkeys(("'0000-00-00 00:00:00'", "'2021-06-00 00:00:00'")),
    },
    "DATETIME(1)": {"'1969-12-31 23:59:59.9'": datetime(1969, 12, 31, 23, 59, 59, 900000)},
    "DATETIME(3)": {"'2000-01-01 00:00:00.001'": datetime(2000, 1, 1, 0, 0, 0, 1000)},
    "DATETIME(6)": {"'9999-12-31 23:59:59.999999'": datetime.max},
    "TIMESTAMP NULL": {
        "'2025-11-02 06:30:00'": datetime(2025, 11, 2, 6, 30, tzinfo=UTC),
        "'2025-11-02 07:30:00'": datetime(2025, 11, 2, 7, 30, tzinfo=UTC),
        "0": None,
    },
    "TIMESTAMP(6) NULL": {"'2038-01-19 03:14:07.999999'": datetime(2038, 1, 19, 3, 14, 7, 999999, UTC)},
    "TIME": {"'838:59:59'": 3020399_000000, "'-30:15:10'": -108910_000000},
    "TIME(2)": {"'-00:00:00.01'": -10000, "'-00:00:01.00'": -1000000},
    "TIME(3)": {"'-00:00:02.750'": -2750000},
    "TIME(6)": {"'-00:00:00.000001'": -1, "'01:00:00.000001'": 3600_000001},
    "CHAR(0)": {"''": ""},
    "CHAR(5)": {"'a  '": "a", "' 😀'": " 😀"},
    "CHAR(255)": {"REPEAT('😀', 255)": "😀" * 255},
    "CHAR(3) CHARSET utf16": {"'😀 '": "😀"},
    "CHAR(3) CHARSET utf32": {"'Ġ '": "Ġ"},
    "VARCHAR(9) COLLATE utf8mb4_bin": {"'a '": "a ", "''": "", r"'\0'": "\0"},
    "VARCHAR(300)": {"REPEAT('é', 300)": "é" * 300},
    "VARCHAR(9) CHARSET latin1": {"x'80E9'": "€é", "x'81'": "\x81"},
    "TINYTEXT": {"'t'": "t"},
    "TEXT CHARSET utf8mb3": {"'€'": "€"},
    "MEDIUMTEXT": {"REPEAT('m', 70000)": "m" * 70000},
    "LONGTEXT": {"'l'": "l"},
    "BINARY(4)": {"x'01'": b"\1\0\0\0", "x'20202020'": b"    ", "''": bytes(4)},
    "VARBINARY(4)": {"x'FF00'": b"\xff\0"},
    "TINYBLOB": {"x'FB'": b"\xfb"},
    "BLOB": {"''": b""},
    "MEDIUMBLOB": {"x'FE'": b"\xfe"},
    "LONGBLOB": {"x'FF'": b"\xff"},
    r"ENUM('5','1','x,y','it''s','a\\b','','l\nf')": {
        "'5'": "5",
        "'1'": "1",
        "'x,y'": "x,y",
        "'it''s'": "it's",
        r"'a\\b'": "a\\b",
        "'unknown'": "",
        r"'l\nf'": "l\nf",
    },
    "ENUM('é','ü') CHARSET latin1": {"'ü'": "ü"},
    "ENUM('😀','😁','?')": {"'😁'": "😁", "3": "?"},
    f"ENUM({','.join(repr(f'e{i}') for i in range(300))})": {"'e299'": "e299"},
    "SET('a','😀','c')": {"'c,a'": "a,c", "''": "", "7": "a,😀,c"},
    "SET('a','','c')": {"6": "c", "7": "a,,c"},
    f"SET({','.join(repr(f's{i}') for i in range(64))})": {"'s0,s63'": "s0,s63"},
    "POINT": {"POINT(1, 2)": POINT},
    "GEOMETRY": {"POINT(1, 2)": POINT},
    "JSON": {
        "JSON_OBJECT('a', 3e0, 'b', 12.50, 'c', DATE'2024-05-06', 'd', 9007199254740993)": (
            '{"a": 3.0, "b": 12.50, "c": "2024-05-06", "d": 9007199254740993}'
        ),
        "'null'": "null",
    },
}
VECTOR = {"VECTOR(3)": {"STRING_TO_VECTOR('[1,2]')": struct.pack("<2f", 1, 2)}}


def both_ways(stage, tap, *writes):
    """The rows of `t` in key order, the same to the bit from log and snapshot, and the substitutions."""
    source = tap(stage.url)
    stage.run(LAX, *writes)
    found = source.drain()
    assert {type(event) for event in found} == {events.Changes}, found
    logged, read = rows_of(found), source.read("t")
    assert [list(map(repr, row)) for row in values(logged)] == [list(map(repr, row)) for row in values(read)]
    assert sum(rows.substituted for rows in logged) == sum(rows.substituted for rows in read)
    return values(read), sum(rows.substituted for rows in read)


def assert_edges(stage, tap, edges):
    stage.create("t", "id INT PRIMARY KEY, " + ", ".join(f"c{i} {kind}" for i, kind in enumerate(edges)))
    cases = [[*column.items(), *[("NULL", None)] * 8][:8] for column in edges.values()]
    inserts = [f"INSERT INTO t VALUES ({n}, {', '.join(c[n][0] for c in cases)})" for n in range(8)]
    rows, substituted = both_ways(stage, tap, *inserts)
    for i, (kind, column) in enumerate(zip(edges, cases, strict=True)):
        assert (kind, [row[i + 1] for row in rows]) == (kind, [value for _, value in column])
    assert substituted == sum(value is None for column in edges.values() for value in column.values())


def test_every_type_at_its_edges(server, tap):
    assert_edges(stage_on(server), tap, EDGES | (VECTOR if server.version == "9" else {}))


def test_every_type_with_full_metadata(mysql_gtid, tap):
    assert_edges(stage_on(mysql_gtid), tap, EDGES)


def test_the_servers_time_zone_and_sql_mode_change_nothing(spare, tap):
    spare.run("SET GLOBAL time_zone = '-06:00', GLOBAL sql_mode = 'ANSI,PAD_CHAR_TO_FULL_LENGTH'")
    try:
        assert_edges(stage_on(spare), tap, EDGES)
    finally:
        spare.run("SET GLOBAL time_zone = DEFAULT, GLOBAL sql_mode = DEFAULT")


def test_text_in_every_character_set(server, tap):
    stage = stage_on(server)
    names = [
        name for (name,) in stage.run("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS")
    ]
    names.remove("binary")
    stage.create("t", "id INT PRIMARY KEY, " + ", ".join(f"c_{n} TEXT CHARSET {n}" for n in names))
    text = "".join(
        map(chr, [*range(1, 0x600), *range(0x2000, 0x2700), *range(0x3000, 0x5000), 0xFF71, 0x1F600])
    )
    converted = ", ".join(f"CONVERT(@text USING {n})" for n in names)
    every_byte = ", ".join(
        "NULL" if n == "ucs2" else f"CONVERT(x'{bytes(range(256)).hex()}' USING {n})" for n in names
    )
    writes = (f"INSERT INTO t VALUES (1, {converted})", f"INSERT IGNORE INTO t VALUES (2, {every_byte})")
    rows, _ = both_ways(stage, tap, f"SET @text = _utf8mb4 x'{text.encode().hex()}'", *writes)
    assert rows == stage.run("SELECT * FROM t")


def test_text_that_is_not_unicode_is_substituted(stage, tap):
    stage.create("t", "id INT PRIMARY KEY, a TEXT CHARSET ucs2, b TEXT CHARSET cp1250")
    assert both_ways(stage, tap, "INSERT INTO t VALUES (1, x'0041D800', x'4181')") == ([(1, "A?", "A?")], 2)


def test_character_tables_and_collations_are_the_servers(mysql):
    for name in TABLE_DRIVEN:
        table = server_table(mysql, name)
        assert {code: charsets.character(name, code) for code in table} == table, name
    for name, collation in mysql.run("SELECT CHARACTER_SET_NAME, ID FROM information_schema.COLLATIONS"):
        assert charsets.charset_of_collation(collation) == name


def random_double(rng):
    number = rng.choice([rng.random() * 10 ** rng.randint(-20, 20), struct.unpack("d", rng.randbytes(8))[0]])
    return float(f"{number:.{rng.randint(0, 17)}e}") if abs(number) < 1e308 else 1.0


def random_json(rng, depth=0):
    kind = rng.randrange(7 if depth < 3 else 5)
    if kind < 5:
        text = "".join(rng.choices('a"\\/\b\f\n\r\t\v\0\x1f\x7fé😀 ', k=rng.choice([0, 3, 200])))
        whole = rng.getrandbits(rng.choice([8, 16, 32, 63])) * rng.choice([1, -1])
        return [rng.choice([None, True, False, 2**64 - 1]), whole, random_double(rng), text, -0.0][kind]
    items = [random_json(rng, depth + 1) for _ in range(rng.randrange(5))]
    return items if kind == 5 else {"é\n" * rng.randrange(3) + str(i): item for i, item in enumerate(items)}


def test_json_is_exactly_what_select_prints(server, tap):
    stage, rng = stage_on(server), random.Random(1)
    stage.create("t", "id INT AUTO_INCREMENT PRIMARY KEY, j JSON")
    documents = [random_json(rng) for _ in range(300)]
    documents += [[n * 10.0**e for e in range(-20, 22) for n in (1, 1.2345678901234567)]]
    documents += [{"large": ["x" * 70000, -70000, 4000000000, True, 5], "a": 1}]
    opaque = "CAST('-838:59:59' AS TIME), TIME'01:02:03.04', TIMESTAMP'2020-01-02 03:04:05.678', -0.50, 0.0"
    opaque += f", x'', b'101', CAST(REPEAT('a', 114) AS BINARY), {'9' * 65}, CAST(7 AS UNSIGNED)"
    literals = [f"_utf8mb4 x'{json.dumps(d).encode().hex()}'" for d in documents] + [f"JSON_ARRAY({opaque})"]
    rows, _ = both_ways(stage, tap, "INSERT INTO t (j) VALUES " + ", ".join(f"({text})" for text in literals))
    assert rows == stage.run("SELECT * FROM t")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_values(stage, tap, seed):
    rng = random.Random(seed)

    def decimal(precision, scale):
        def make():
            digits = rng.randrange(10 ** rng.randint(1, precision))
            number = Decimal(f"{digits * rng.choice([1, -1])}e-{scale}")
            return f"{number:f}", number if precision <= 38 else f"{number:f}"

        return f"DECIMAL({precision},{scale})", make

    def moment(digits):
        def make():
            step = 10 ** (6 - digits)
            value = datetime(1000, 1, 1) + timedelta(microseconds=rng.randrange(2 * 10**17) // step * step)
            return f"'{value}'", value

        return f"DATETIME({digits})", make

    def duration(digits):
        def make():
            size = rng.randrange(rng.choice([2, 3020399]) * 10**digits) * 10 ** (6 - digits)
            sign, (seconds, fraction) = rng.choice(["", "-"]), divmod(size, 10**6)
            text = f"'{sign}{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}.{fraction:06}'"
            return text, int(f"{sign}{size}")

        return f"TIME({digits})", make

    def plain(kind, make):
        return kind, lambda: (repr(value := make()), value)

    precisions = [rng.randint(1, 65) for _ in range(25)]
    columns = [
        *(decimal(p, rng.randint(0, min(p, 30))) for p in precisions),
        *map(moment, range(7)),
        *map(duration, range(7)),
        *(plain(f"BIT({n})", lambda n=n: rng.getrandbits(n)) for n in (7, 8, 17, 40, 57)),
        plain("DOUBLE", lambda: random_double(rng)),
        plain("FLOAT", lambda: float32(rng.uniform(-1, 1) * 10 ** rng.randint(-40, 38))),
        plain("BIGINT", lambda: rng.getrandbits(64) - 2**63),
    ]
    stage.create("t", "id INT PRIMARY KEY, " + ", ".join(f"c{i} {c[0]}" for i, c in enumerate(columns)))
    made = [
        [(str(n), n), *(("NULL", None) if rng.random() < 0.1 else make() for _, make in columns)]
        for n in range(400)
    ]
    insert = "INSERT INTO t VALUES " + ", ".join(f"({', '.join(sql for sql, _ in row)})" for row in made)
    assert both_ways(stage, tap, insert) == ([tuple(value for _, value in row) for row in made], 0)


def test_invisible_generated_and_hidden_columns(server, tap):
    stage = stage_on(server)
    stage.run(
        "SET sql_generate_invisible_primary_key = ON",
        """CREATE TABLE t (a INT, v INT AS (a + 1) VIRTUAL, s INT AS (a * 2) STORED,
        h INT INVISIBLE DEFAULT 7, j JSON, KEY ((a + 5)), KEY ((CAST(j AS UNSIGNED ARRAY))), z INT)""",
    )
    rows, _ = both_ways(stage, tap, "INSERT INTO t (a, j, z) VALUES (3, '[1]', 9)")
    assert rows == [(1, 3, 4, 6, 7, "[1]", 9)]
    source = tap(stage.url)
    assert [c.name for c in source.table("t")[1].key_columns] == ["my_row_id"]
    stage.run("UPDATE t SET z = 8", "UPDATE t SET a = 4", "DELETE FROM t")
    assert [line[3:6] for line in source.story()] == [(3, 4, 6)] * 3 + [(4, 5, 8)] * 2


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ("a INT, b INT, c INT NOT NULL UNIQUE, PRIMARY KEY (b, a)", ["b", "a"]),
        ("a INT UNIQUE, b INT NOT NULL, UNIQUE KEY z (b)", ["b"]),
        ("a INT UNIQUE, b INT NOT NULL, KEY (b), UNIQUE ((b + 1))", []),
    ],
)
def test_the_key(stage, tap, columns, key):
    stage.create("t", columns)
    assert [c.name for c in tap(stage.url).table("t")[1].key_columns] == key


def test_a_partial_date_in_a_key_is_refused_but_the_zero_date_is_not(stage, tap):
    stage.create("t", "d DATE PRIMARY KEY")
    source = tap(stage.url)
    stage.run(
        LAX, "INSERT INTO t VALUES ('0000-00-00')", "INSERT INTO t VALUES ('2021-01-01'), ('2021-06-00')"
    )
    assert source.story() == [("INSERT", "t", None), ("Unreadable", "t")]
    with pytest.raises(UnfitKey, match=r"key column d of .*\.t holds a partial or invalid date"):
        source.read("t")


def test_a_row_of_more_than_one_packet(stage, tap):
    stage.create("t", "id INT PRIMARY KEY, b LONGBLOB")
    # The first makes a result row of exactly one full packet, which an empty one must follow.
    sizes = [0xFFFFFF - 6, 35_000_000, 1]
    source = tap(stage.url)
    stage.run(
        *(
            f"INSERT INTO t VALUES ({i}, LEFT(REPEAT('abcdefg', {size // 7 + 1}), {size}))"
            for i, size in enumerate(sizes)
        )
    )
    expected = [(i, (b"abcdefg" * (size // 7 + 1))[:size]) for i, size in enumerate(sizes)]
    agree = values(rows_of(source.drain())) == expected, values(source.read("t")) == expected
    assert agree == (True, True)
