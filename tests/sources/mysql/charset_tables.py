"""Asks a server for every character of every table-driven character set. Run it to rewrite charsets.json."""

import json
from pathlib import Path

from tailrace.sandbox.mysql import MySqlServer
from tailrace.sources.mysql import charsets

TABLE_DRIVEN = [name for name in charsets.CHARSETS if not name.startswith(("utf", "ucs", "binary"))]
_PAIR = "(a.i << 8 | b.i) AS code FROM n a, n b WHERE a.i > 128 AND b.i > 63"
_TRIPLE = "(0x8F0000 + (a.i << 8 | b.i)) AS code FROM n a, n b WHERE a.i > 160 AND b.i > 160"
_QUAD = """(a.i << 24 | b.i << 16 | c.i << 8 | d.i) AS code
    FROM (SELECT i FROM n WHERE i IN (129, 130, 131, 132, 144, 227, 254)) a,
    (SELECT i FROM n WHERE i BETWEEN 48 AND 57) b, (SELECT i FROM n WHERE i > 128) c,
    (SELECT i FROM n WHERE i BETWEEN 48 AND 57) d"""


def server_table(server, charset):
    """{code: character} for each sequence of bytes that the server takes for one character."""
    widest = charsets.CHARSETS[charset][1]
    codes = ["i AS code FROM n", *{1: [], 2: [_PAIR], 3: [_PAIR, _TRIPLE], 4: [_PAIR, _QUAD]}[widest]]
    rows = server.run(
        "SET sql_mode = '', max_error_count = 0",
        f"""WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 255),
        codes AS (SELECT {" UNION ALL SELECT ".join(codes)}),
        texts AS (SELECT code, CHAR(code USING {charset}) AS text FROM codes)
        SELECT code, CONVERT(text USING utf8mb4) FROM texts
        WHERE CHAR_LENGTH(text) = 1 AND LENGTH(text) = LENGTH(CHAR(code))""",
    )
    unmapped = charsets.UNMAPPED
    return {int(code): unmapped if text == "?" and code != 63 else ord(text) for code, text in rows if text}


def corrections(charset, table):
    runs = []
    for code, character in sorted(table.items()):
        if character == charsets.python_character(charset, code):
            continue
        start, first, count = runs[-1] if runs else (-1, 0, 0)
        if code == start + count and character == (first if first == charsets.UNMAPPED else first + count):
            runs[-1][2] += 1
        else:
            runs.append([code, character, 1])
    return runs


if __name__ == "__main__":
    with MySqlServer() as mysql:
        found = {name: corrections(name, server_table(mysql, name)) for name in TABLE_DRIVEN}
    lines = [f'"{name}": {json.dumps(runs, separators=(",", ":"))}' for name, runs in found.items() if runs]
    Path(charsets.__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
