"""Each value must be the expected one, from the snapshot and from the log alike."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tailrace.model.changes import as_rows
from tailrace.model.errors import TailraceError
from tests.harness import tuples
from tests.postgres import Database, shared_server
from tests.sources.postgres.following import Tap, batches

NAN, INF = float("nan"), float("inf")
LOST = object()  # NULL, and counted

SETUP = (
    "CREATE TYPE mood AS ENUM ('5', 'x,y', 'NULL')",
    "CREATE TYPE pair AS (a int, b text)",
    "CREATE DOMAIN price AS numeric(6,2)",
    "CREATE DOMAIN cheap AS price CHECK (VALUE < 100)",
    "CREATE DOMAIN tags AS text[]",
    "CREATE TYPE floatrange AS RANGE (subtype = float8)",
    "CREATE EXTENSION hstore",
    "CREATE EXTENSION citext",
)
# Each type, its column type, and literals with what they become. A literal alone stays as it is.
CASES = {
    "bool": ("boolean", ("t", True), ("f", False)),
    "int2": ("int32", ("-32768", -32768), ("32767", 32767)),
    "int4": ("int32", ("-2147483648", -(2**31))),
    "int8": ("int64", ("-9223372036854775808", -(2**63)), ("9223372036854775807", 2**63 - 1)),
    "oid": ("int64", ("4294967295", 2**32 - 1)),
    "float4": ("float32", ("NaN", NAN), ("-Infinity", -INF), ("1e-45", 2.0**-149), ("-0", -0.0)),
    "float8": (
        "float64",
        ("NaN", NAN),
        ("Infinity", INF),
        ("5e-324", 5e-324),
        ("0.30000000000000004", 0.1 + 0.2),
    ),
    "numeric(38,10)": (
        "decimal(38,10)",
        ("-" + "9" * 28, Decimal("-" + "9" * 28 + "." + "0" * 10)),
        ("NaN", LOST),
    ),
    "numeric(39,0)": ("string", "9" * 39, "NaN"),
    "numeric": ("string", "NaN", "-Infinity", "1.00", ("1e50", "1" + "0" * 50), ("1e-30", f"0.{1:030}")),
    "money": ("decimal(19,2)", ("-92233720368547758.08", Decimal(-(2**63)) / 100), ("0.05", Decimal("0.05"))),
    "date": (
        "date",
        ("0001-01-01", date.min),
        ("9999-12-31", date.max),
        *((text, LOST) for text in ("infinity", "-infinity", "10000-01-01", "0001-12-31 BC")),
    ),
    "timestamp": (
        "timestamp",
        ("9999-12-31 23:59:59.999999", datetime.max),
        ("0001-01-01", datetime.min),
        ("1969-12-31 23:59:59.5", datetime(1969, 12, 31, 23, 59, 59, 500000)),
        *((text, LOST) for text in ("infinity", "-infinity", "12000-01-01", "0200-01-01 BC", "294276-12-31")),
    ),
    "timestamptz": (
        "timestamptz",
        ("2025-11-02 01:30-05", datetime(2025, 11, 2, 6, 30, tzinfo=UTC)),
        ("1800-01-01 00:00+00", datetime(1800, 1, 1, tzinfo=UTC)),
        ("0001-01-01 00:30+01", LOST),
    ),
    "time": ("string", "24:00:00", "01:02:03.000004"),
    "timetz": ("string", "01:02:03+05:30"),
    "interval": ("string", ("1 year -2 days 3.5 seconds", "P1Y-2DT3.5S")),
    "bytea": ("binary", ("\\x", b""), ("\\x00ff5c", b"\0\xff\\")),
    "text": ("string", "", "€é😀 \\ \t\n'"),
    "varchar(5)": ("string", "a "),
    "char(3)": ("string", ("a", "a  ")),
    '"char"': ("string", "a"),
    "name": ("string", "Name"),
    "json": ("string", '{"a":  1, "a": 2}'),
    "jsonb": ("string", ('{"a":1.50}', '{"a": 1.50}')),
    "jsonpath": ("string", '$."a"[*]'),
    "xml": ("string", ('<?xml version="1.0"?><a/>', "<a/>")),
    "uuid": ("string", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "inet": ("string", "10.0.0.1", "::1/64"),
    "cidr": ("string", "10.0.0.0/8"),
    "macaddr": ("string", "08:00:2b:01:02:03"),
    "macaddr8": ("string", "08:00:2b:01:02:03:04:05"),
    "bit(3)": ("string", "010"),
    "varbit": ("string", "", "1"),
    "point": ("string", "(0.30000000000000004,2)"),
    "line": ("string", "{1,2,3}"),
    "lseg": ("string", "[(0,0),(1,1)]"),
    "box": ("string", "(1,1),(0,0)"),
    "path": ("string", "[(0,0),(1,1)]"),
    "polygon": ("string", "((0,0),(1,1),(1,0))"),
    "circle": ("string", "<(0,0),1>"),
    "tsvector": ("string", "'a':1 'b'"),
    "tsquery": ("string", "'a' & !'b'"),
    "pg_lsn": ("string", "16/B374D848"),
    "pg_snapshot": ("string", "10:20:14"),
    "xid": ("string", "7"),
    "xid8": ("string", "18446744073709551615"),
    "tid": ("string", "(1,2)"),
    "regtype": ("string", ("mood", "public.mood")),
    "aclitem": ("string", "postgres=r/postgres"),
    "int2vector": ("string", "1 2"),
    "int4range": ("string", "empty", "[1,)"),
    "tstzrange": ("string", ("[2020-01-01 00:00+01,infinity)", '["2019-12-31 23:00:00+00",infinity)')),
    "datemultirange": ("string", "{[2020-01-01,2020-02-01)}"),
    "floatrange": ("string", "[0.1,0.2]"),
    "mood": ("string", "5", "x,y"),
    "pair": ("string", "(,)", '(1,"a b")'),
    "cheap": ("decimal(6,2)", ("1.5", Decimal("1.50"))),
    "hstore": ("string", '"a"=>NULL'),
    "citext": ("string", "MiXed"),
    "int4[]": ("list<int32>", ("{}", []), ("{1,NULL}", [1, None]), ("{{1},{2}}", LOST), ("[0:0]={1}", LOST)),
    "int4[][]": ("string", "{{1},{2}}", "[0:0]={1}"),
    "bool[]": ("list<boolean>", ("{t,NULL,f}", [True, None, False])),
    "float8[]": ("list<float64>", ("{NaN,1e300}", [NAN, 1e300])),
    "text[]": ("list<string>", ('{"NULL",NULL,"","a\\"\\\\,{}"," "}', ["NULL", None, "", 'a"\\,{}', " "])),
    "bytea[]": ("list<binary>", ('{"\\\\x00ff","\\\\x"}', [b"\0\xff", b""])),
    "timestamp[]": ("list<timestamp>", ("{0001-01-01,infinity}", [datetime.min, LOST])),
    "money[]": ("list<decimal(19,2)>", ("{1234.5}", [Decimal("1234.50")])),
    "cheap[]": ("list<decimal(6,2)>", ("{1}", [Decimal("1.00")])),
    "mood[]": ("list<string>", ('{"x,y","NULL"}', ["x,y", "NULL"])),
    "tags": ("list<string>", ("{a}", ["a"])),
    "box[]": ("string", "{(1,1),(0,0);(2,2),(0,0)}"),
}
SINCE_15 = {
    "numeric(2,-3)": ("decimal(5,0)", ("12345", Decimal(12000))),
    "numeric(2,4)": ("decimal(4,4)", ("0.0012", Decimal("0.0012"))),
}


def fill(database, table="t"):
    """Makes a table of every type, and gives its column types and its rows as they should arrive."""
    cases = CASES | (SINCE_15 if database.version >= 15 else {})
    values = [[v if isinstance(v, tuple) else (v, v) for v in case[1:]] for case in cases.values()]
    rows = [[column[n] if n < len(column) else (None, None) for column in values] for n in range(9)]
    columns = ", ".join(f"c{i} {kind}" for i, kind in enumerate(cases))
    database.run(*SETUP, f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})")
    with database.connect() as connection:
        for n, row in enumerate(rows):
            connection.execute(
                f"INSERT INTO {table} VALUES ({n}{', %s' * len(row)})", [text for text, _ in row]
            )
    return [case[0] for case in cases.values()], [[value for _, value in row] for row in rows]


def snapshot(tap):
    ((table, schema),) = tap.schemas.items()
    return [
        r
        for part in tap.partition.split(table, schema)
        for r in tap.partition.read(table, schema, part.bounds)
    ]


def values(found):
    return [row for rows in found for row in tuples(as_rows(rows.batch, rows.schema))]


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    return None if value is LOST else value.astimezone(UTC) if getattr(value, "tzinfo", None) else value


def test_every_type_from_the_snapshot_and_from_the_log(db):
    types, rows = fill(db)
    unusual = {"DateStyle": "German", "IntervalStyle": "sql_standard", "bytea_output": "escape"}
    db.run(*(f"ALTER DATABASE {db.name} SET {name} = '{value}'" for name, value in unusual.items()))
    with Tap(db) as tap:
        read = snapshot(tap)
        db.run("CREATE TEMP TABLE kept AS TABLE t", "DELETE FROM t", "INSERT INTO t TABLE kept")
        logged = batches(tap.drain())
    assert [column.type for column in read[0].schema.columns[1:]] == types
    for found, arrived in (read, values(read)), (logged, values(logged)[len(rows) :]):
        for row, expected in zip(arrived, rows, strict=True):
            assert [repr(plain(value)) for value in row[1:]] == [repr(plain(value)) for value in expected]
        assert sum(each.substituted for each in found) == repr(rows).count(repr(LOST))


def test_random_values_agree(newest):
    newest.run(
        "CREATE TABLE t (id int PRIMARY KEY, a float4, b float8, c numeric(20,5),"
        " d timestamptz, e date, f text[])"
    )
    with Tap(newest) as tap:
        newest.run(
            f"SELECT setseed({random.Random(5).random()})",
            """INSERT INTO t SELECT n, (random() - 0.5) * 10 ^ (random() * 60 - 30),
                random() * 10 ^ (random() * 600 - 300), (random() - 0.5) * 10 ^ (random() * 15),
                to_timestamp(random() * 4e11 - 9e10), date '2000-01-01' + (random() * 4e6 - 1e6)::int,
                ARRAY[chr(1 + (random() * 126)::int), repeat(chr(1 + (random() * 126)::int), n % 3)]
            FROM generate_series(1, 3000) n""",
        )
        logged, read = batches(tap.drain()), snapshot(tap)
    assert values(logged) == values(read)
    assert sum(r.substituted for r in logged) == sum(r.substituted for r in read) > 0
    assert [row[-1] for row in values(read)] == [f for (f,) in newest.run("SELECT f FROM t")]


def test_a_key_is_never_substituted_and_text_columns_holds_it(newest, follow):
    newest.run("CREATE TABLE t (at timestamp PRIMARY KEY, n int[])", "CREATE TABLE u (id int PRIMARY KEY)")
    with follow(newest) as copy:
        copy.settle()
        newest.run("INSERT INTO t VALUES ('infinity', '{{1}}'); INSERT INTO u VALUES (1)")
        assert list(copy.held()) == ["t"]
        copy.assert_equal("u")
        with pytest.raises(TailraceError, match="text_columns="):
            copy.settle()
    with follow(newest, "text_columns=public.t.at,*.n") as copy:
        copy.settle()
        copy.assert_equal("t", "at::text, n::text")


@pytest.mark.parametrize(("encoding", "text"), [("WIN1252", "€é"), ("EUC_JP", "表")])
def test_other_encodings_arrive_as_unicode(encoding, text):
    with Database.create(shared_server("14"), f"TEMPLATE template0 ENCODING {encoding}") as database:
        database.run(f'CREATE TABLE "{text}" ("{text}" text PRIMARY KEY, many text[])')
        with Tap(database) as tap:
            database.run(f"""INSERT INTO "{text}" VALUES ('{text}', '{{{text}}}')""")
            assert values(batches(tap.drain())) == values(snapshot(tap)) == [(text, [text])]


def test_an_undeclared_encoding_is_refused():
    with (
        Database.create(shared_server("18"), "TEMPLATE template0 ENCODING SQL_ASCII") as database,
        pytest.raises(TailraceError, match="SQL_ASCII"),
    ):
        Tap(database)
