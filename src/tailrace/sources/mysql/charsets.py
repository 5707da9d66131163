"""MySQL's character sets. Each is one of Python's codecs, corrected where the server's tables differ.

`charsets.json` holds the corrections as runs of [first code, first character, length], where character -1 is
one that the server cannot convert. `python -m tests.sources.mysql.charset_tables` measures them again.
"""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files

UNMAPPED = -1

# name: (Python's nearest codec, the most bytes in a character, collation ids)
CHARSETS: dict[str, tuple[str, int, tuple[int, ...]]] = {
    "armscii8": ("latin1", 1, (32, 64)),
    "ascii": ("ascii", 1, (11, 65)),
    "big5": ("big5", 2, (1, 84)),
    "binary": ("utf8", 1, (63,)),
    "cp1250": ("cp1250", 1, (26, 34, 44, 66, 99)),
    "cp1251": ("cp1251", 1, (14, 23, 50, 51, 52)),
    "cp1256": ("cp1256", 1, (57, 67)),
    "cp1257": ("cp1257", 1, (29, 58, 59)),
    "cp850": ("cp850", 1, (4, 80)),
    "cp852": ("cp852", 1, (40, 81)),
    "cp866": ("cp866", 1, (36, 68)),
    "cp932": ("cp932", 2, (95, 96)),
    "dec8": ("latin1", 1, (3, 69)),
    "eucjpms": ("euc_jp", 3, (97, 98)),
    "euckr": ("cp949", 2, (19, 85)),
    "gb18030": ("gb18030", 4, (248, 249, 250)),
    "gb2312": ("gb2312", 2, (24, 86)),
    "gbk": ("gbk", 2, (28, 87)),
    "geostd8": ("cp1252", 1, (92, 93)),
    "greek": ("iso8859_7", 1, (25, 70)),
    "hebrew": ("iso8859_8", 1, (16, 71)),
    "hp8": ("hp_roman8", 1, (6, 72)),
    "keybcs2": ("cp437", 1, (37, 73)),
    "koi8r": ("koi8_r", 1, (7, 74)),
    "koi8u": ("koi8_u", 1, (22, 75)),
    "latin1": ("cp1252", 1, (5, 8, 15, 31, 47, 48, 49, 94)),
    "latin2": ("iso8859_2", 1, (2, 9, 21, 27, 77)),
    "latin5": ("iso8859_9", 1, (30, 78)),
    "latin7": ("iso8859_13", 1, (20, 41, 42, 79)),
    "macce": ("mac_latin2", 1, (38, 43)),
    "macroman": ("mac_roman", 1, (39, 53)),
    "sjis": ("shift_jis", 2, (13, 88)),
    "swe7": ("ascii", 1, (10, 82)),
    "tis620": ("tis_620", 1, (18, 89)),
    "ucs2": ("utf_16_be", 2, (35, 90, *range(128, 152), 159)),
    "ujis": ("euc_jp", 3, (12, 91)),
    "utf16": ("utf_16_be", 4, (54, 55, *range(101, 125))),
    "utf16le": ("utf_16_le", 4, (56, 62)),
    "utf32": ("utf_32_be", 4, (60, 61, *range(160, 184))),
    "utf8mb3": ("utf8", 3, (33, 76, 83, *range(192, 216), 223)),
    "utf8mb4": ("utf8", 4, (45, 46, *range(224, 248), *range(255, 324))),
}
_BY_COLLATION = {collation: name for name, (_, _, ids) in CHARSETS.items() for collation in ids}


def canonical(charset: str) -> str:
    return "utf8mb3" if charset.lower() == "utf8" else charset.lower()


def charset_of_collation(collation: int) -> str | None:
    """MariaDB adds NO PAD twins at 1024 and above, and from 2048 a block of 256 for each Unicode set."""
    if 2048 <= collation < 3328:
        return ("utf8mb3", "utf8mb4", "ucs2", "utf16", "utf32")[(collation - 2048) // 256]
    return _BY_COLLATION.get(collation - 1024 if 1024 < collation < 1280 else collation)


def python_character(charset: str, code: int) -> int:
    """What Python's codec makes of one character's bytes, given as a big-endian number."""
    try:
        text = code.to_bytes(max(1, (code.bit_length() + 7) // 8), "big").decode(CHARSETS[charset][0])
    except UnicodeDecodeError:
        return UNMAPPED
    return ord(text) if len(text) == 1 else UNMAPPED


def character(charset: str, code: int) -> int:
    """What the server makes of them."""
    corrected = _corrections(charset).get(code)
    return python_character(charset, code) if corrected is None else corrected


@cache
def _corrections(charset: str) -> dict[int, int]:
    runs = json.loads(files(__package__).joinpath("charsets.json").read_bytes()).get(charset, ())
    return {
        code + i: first if first == UNMAPPED else first + i
        for code, first, count in runs
        for i in range(count)
    }
