"""Result sets in the binary protocol, and in the text one where a server will not prepare."""

from contextlib import suppress
from decimal import Decimal
from functools import partial

import pymysql

from tailrace.model.errors import TailraceError
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.tap import binary_result, rows_of, values
from tests.sources.mysql.test_decoder import decode_result, packets

COLUMNS = """id INT PRIMARY KEY, a TINYINT, b MEDIUMINT, c INT UNSIGNED, d BIGINT UNSIGNED, e FLOAT, f DOUBLE,
    g YEAR, h DATE, i DATETIME(6), j TIMESTAMP(3) NULL, k TIME(6), l BIT(9), m DECIMAL(9,2), n VARCHAR(300)"""
ROWS = """(1, -128, -8388608, 4294967295, 18446744073709551615, 3.4e38, -5e-324, 2155, '9999-12-31',
        '1000-01-01 23:59:59.000001', '2038-01-01 0:0:0.5', '-838:59:58.999999', 511, -1.5, 'ends in ü'),
    (2, 0, 0, 0, 0, 0, 0, 0, '2020-01-01', '2020-01-01', NULL, '0:0:0', 0, 0, ''),
    (3, 1, 1, 1, 1, 1, 1, NULL, NULL, '2020-01-01 0:0:1', NULL, '24:00:00', NULL, NULL, REPEAT('x', 300))"""


def logged(stage, tap, columns, rows):
    stage.create("t", columns)
    follower = tap(stage.url)
    stage.run(f"INSERT INTO t VALUES {rows}")
    return follower, values(rows_of(follower.drain()))


def test_both_protocols_give_what_the_log_gives_and_leave_no_statement_open(spare, tap):
    follower, expected = logged(stage_on(spare), tap, COLUMNS, ROWS)

    def count(name):
        return int(spare.run(f"SHOW GLOBAL STATUS LIKE '{name}'")[0][1])

    executed = count("Com_stmt_execute")
    assert values(follower.read("t")) == expected
    assert (count("Com_stmt_execute"), count("Prepared_stmt_count")) == (executed + 1, 0)
    spare.run("SET GLOBAL max_prepared_stmt_count = 0")
    try:
        assert values(follower.read("t")) == expected
    finally:
        spare.run("SET GLOBAL max_prepared_stmt_count = DEFAULT")
    assert count("Com_stmt_execute") == executed + 1


def test_decimals_of_every_short_layout_keep_their_extremes(stage, tap):
    shapes = [(digits, scale) for digits in range(1, 20) for scale in range(min(digits, 10) + 1)]
    rows = [
        (id, *(Decimal(unscaled(digits)).scaleb(-scale) for digits, scale in shapes))
        for id, unscaled in enumerate(
            [lambda n: 10**n - 1, lambda n: 1 - 10**n, lambda n: -1, lambda n: 0, lambda n: 10**n // 7]
        )
    ]
    columns = ", ".join(f"d{digits}_{scale} DECIMAL({digits},{scale})" for digits, scale in shapes)
    spelled = ", ".join(f"({', '.join(format(Decimal(value), 'f') for value in row)})" for row in rows)
    _, found = logged(stage, tap, f"id INT PRIMARY KEY, {columns}", spelled)
    assert list(map(tuple, found)) == rows


def test_a_damaged_binary_result_never_crashes(stage, tap):
    follower, expected = logged(stage, tap, COLUMNS, ROWS)
    table, schema = follower.table("t")
    data = packets(binary_result(stage, schema))

    decode = partial(decode_result, table, schema, b"\1\0\0\0")

    assert values(decode(data)) == expected
    for at in range(len(data)):
        for byte in (0, 5, 11, 0x80, 0xFC, 0xFF):
            with suppress(TailraceError, pymysql.OperationalError):
                decode(data[:at] + bytes([byte]) + data[at + 1 :])
