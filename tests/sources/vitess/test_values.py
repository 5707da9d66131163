"""The same rows through Vitess and straight from the shard's MySQL, by log and by read, give equal Arrow."""

import json
import random
import struct
from contextlib import ExitStack

import pyarrow as pa
import pytest

from tailrace.model.changes import as_rows
from tailrace.model.fold import encoded
from tailrace.model.schema import TableId
from tailrace.model.spec import Selection
from tests.harness import Follower


def documents():
    chance = random.Random(4)

    def double():
        value = struct.unpack("d", chance.randbytes(8))[0]
        scaled = round(chance.random(), chance.choice((1, 5, 17))) * 10.0 ** chance.randrange(-20, 20)
        return value if chance.random() < 0.2 and abs(value) < float("inf") else scaled

    def text():
        return "".join(chance.choices('ab"\\\n\x01é😀{},: ', k=chance.randrange(4)))

    def value(depth):
        kind = chance.randrange(6 if depth else 4)
        if kind == 4:
            return [value(depth - 1) for _ in range(chance.randrange(4))]
        if kind == 5:
            return {text(): value(depth - 1) for _ in range(chance.randrange(6))}
        return (double(), text(), chance.randrange(-(2**63), 2**64), chance.choice((None, True, False)))[kind]

    made = [{text(): value(3) for _ in range(5)} for _ in range(30)]
    made += [
        [double() for _ in range(2000)],
        [1234567890123456.7, -1234567890123456.2, 1e15, 1e-15, 0.0, -0.0],
    ]
    return [f"CAST(_utf8mb4 X'{json.dumps(document).encode().hex()}' AS JSON)" for document in made]


VALUES = {
    "TINYINT": ["-128", "127"],
    "TINYINT UNSIGNED": ["255"],
    "SMALLINT": ["-32768"],
    "MEDIUMINT": ["-8388608", "8388607"],
    "MEDIUMINT UNSIGNED": ["16777215"],
    "INT": ["-2147483648", "0"],
    "INT(8) ZEROFILL": ["42", "4294967295"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "BIGINT UNSIGNED": ["18446744073709551615"],
    "BOOL": ["TRUE"],
    "BIT(1)": ["1", "0"],
    "BIT(17)": ["65537"],
    "BIT(64)": ["18446744073709551615"],
    "FLOAT": ["1.2345678", "3.4028234e38", "1e-45", "-0e0", "16777217"],
    "FLOAT(7,3)": ["1234.567"],
    "DOUBLE": ["0.1", "1.7976931348623157e308", "5e-324", "-0e0"],
    "DOUBLE(12,2)": ["0.07"],
    "DECIMAL(5,2)": ["0.5", "-0.5", "0", "999.99"],
    "DECIMAL(18,9)": ["123", "-0.000000001"],
    "DECIMAL(9,0)": ["123", "0"],
    "DECIMAL(38,10)": ["-" + "9" * 28 + "." + "9" * 10],
    "DECIMAL(65,30)": ["-0.5", "0", "9" * 35 + "." + "9" * 30],
    "DECIMAL(45,0) ZEROFILL": ["0", "123"],
    "YEAR": ["0", "1901", "2155"],
    "DATE": ["'0001-01-01'", "'9999-12-31'", "'0000-00-00'", "'2020-00-10'"],
    "DATETIME": ["'1000-01-01 00:00:00'", "'0000-00-00 00:00:00'"],
    "DATETIME(3)": ["'2024-02-29 23:59:59.001'"],
    "DATETIME(6)": ["'9999-12-31 23:59:59.999999'"],
    "TIMESTAMP NULL": ["'1971-01-01 00:00:01'", "'0000-00-00 00:00:00'"],
    "TIMESTAMP(6) NULL": ["'2037-01-19 03:14:07.000001'"],
    "TIME": ["'-838:59:59'", "'838:59:59'", "0"],
    "TIME(1)": ["'-00:00:00.1'"],
    "TIME(4)": ["'-01:00:00.0001'"],
    "TIME(6)": ["'-00:00:01.000001'", "'25:00:00.5'"],
    "CHAR(5)": ["'a  '", "''", "'😀'"],
    "CHAR(100) COLLATE utf8mb4_bin": ["'é '"],
    "CHAR(4) CHARSET ucs2": ["'é '"],
    "VARCHAR(300)": ["'a  '", "'\\0\\n'", "REPEAT('😀', 300)"],
    "VARCHAR(9) CHARSET latin1": ["'é€'", "_latin1 X'81'"],
    "VARCHAR(9) CHARSET utf8mb3": ["'é€'"],
    "VARCHAR(9) CHARSET sjis": ["'日本'"],
    "TEXT CHARSET utf16": ["'é😀'"],
    "TEXT CHARSET gb18030": ["'中😀'"],
    "MEDIUMTEXT": ["REPEAT('x', 70000)"],
    "BINARY(4)": ["X'0100'", "''"],
    "VARBINARY(9)": ["X'00ff00'"],
    "LONGBLOB": ["X'ff'", "''"],
    "ENUM('a', 'it''s', 'x,y', 'b\\\\c')": ["1", "2", "3", "4", "'invalid'"],
    "ENUM('é', 'ü') CHARSET latin1": ["2"],
    "ENUM('a', 'A') COLLATE utf8mb4_bin": ["2"],
    "SET('a', 'é', 'c') CHARSET latin1": ["0", "7"],
    f"SET({', '.join(repr(f'm{i}') for i in range(64))})": ["'m0,m63'"],
    "POINT": ["ST_GeomFromText('POINT(1 2)', 4326)"],
    "GEOMETRY": ["ST_GeomFromText('LINESTRING(0 0, 1 1)')"],
    "INT AS (id + 1) VIRTUAL": ["DEFAULT"],
    "INT INVISIBLE": ["7"],
    "JSON": [
        *("'null'", "'\"\"'", "'[]'", "'{}'"),
        "JSON_ARRAY(1.50, -0.5, DATE'2020-01-02', TIMESTAMP'2020-01-02 03:04:05.6', TIME'01:02:03')",
        *documents(),
    ],
}


@pytest.fixture
def tablet(cluster):
    tablet = next(tablet for tablet in cluster.tablets if tablet.keyspace == "plain")
    tablet.run("SET GLOBAL time_zone = '+05:30'")
    # Vitess's connections take the new zone only when they are made again.
    for (thread,) in tablet.run(
        "SELECT id FROM information_schema.processlist WHERE db = 'vt_plain' AND command = 'Sleep'"
    ):
        tablet.run(f"KILL {thread}")
    return tablet


def test_every_type_equals_the_mysql_source_s(cluster, tablet, t, tmp_path):
    names = [f"c{i}" for i in range(len(VALUES))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, VALUES, strict=True))
    tablet.run(f"CREATE TABLE {t} (id BIGINT PRIMARY KEY, {columns})")
    count = max(map(len, VALUES.values())) + 1
    rows = [[str(i), *(v[i] if i < len(v) else "DEFAULT" for v in VALUES.values())] for i in range(count)]
    insert = f"INSERT INTO {t} (id, {', '.join(names)}) VALUES " + ", ".join(
        f"({', '.join(r)})" for r in rows
    )
    urls = {"plain": cluster.url("plain"), "vt_plain": tablet.mysql.url("vt_plain")}
    results, schemas = {}, []
    with ExitStack() as stack:
        for way in ("log", "read"):
            followers = {
                database: stack.enter_context(
                    Follower(tmp_path / way / database, url, tables=Selection((t,)))
                )
                for database, url in urls.items()
            }
            for follower in followers.values():
                follower.settle()
            if way == "log":
                tablet.run("SET sql_mode = ''", insert)
            for database, follower in followers.items():
                table = TableId(database, t)
                follower.catch_up()
                images = pa.concat_tables(follower.track.images(p) for p in follower.pieces(table) if p.blob)
                assert set(images["op"].to_pylist()) == {1 if way == "log" else 3}
                schemas.append(follower.schema(table))
                results[database, way] = as_rows(images, schemas[-1]).sort_by("id")
    assert len(set(schemas)) == 1
    expected = results.pop(("vt_plain", "read"))
    assert len(expected) == count
    differences = [
        (way, kind, row, actual[name][row], expected[name][row])
        for way, actual in results.items()
        for name, kind in zip(names, VALUES, strict=True)
        for row in range(count)
        if encoded(actual.select([name]).slice(row, 1)) != encoded(expected.select([name]).slice(row, 1))
    ]
    assert differences == []
