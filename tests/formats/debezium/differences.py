"""Where Tailrace's messages may differ from Debezium's. Each rule is a row of docs/formats.md.

A rule names paths into a message, and says what must hold of Debezium's value and ours there.
"""

import json
import re

ABSENT = object()


def _anything(theirs, ours):
    return True


def _same_kind(theirs, ours):
    return type(theirs) is type(ours)


def _we_lack(theirs, ours):
    return ours is None or ours is ABSENT


def _they_lack(theirs, ours):
    return theirs is None or theirs is ABSENT


def _to_the_second(theirs, ours):
    """Without MySQL's GTIDs, Debezium has the whole second in which the statement began."""
    return theirs <= ours and len(str(theirs)) == len(str(ours)) and not str(theirs)[10:].strip("0")


def _ends_with_our_gtid(theirs, ours):
    (whole,), (own,) = json.loads(theirs), json.loads(ours)
    server, _, number = own["gtid"].partition(":")
    return whole == own | {"gtid": f"MySQL56/{server}:1-{number}", "table_p_ks": []}


def _instant(text):
    return re.sub(r"(\.\d*?[1-9])0*Z|\.0+Z", r"\1Z", text)


_ROW = r"value\.(before|after)"
_FIELD = r"schema\.value\.fields\.(before|after)\.(type\.1\.)?fields"
_MARKS = {"first": "first_in_data_collection", "last": "last_in_data_collection"}

RULES = {
    "Times": [
        (r"value\.ts_[mun]s", _same_kind),
        (r"value\.source\.ts_[mun]s", _to_the_second),
        (r"(r|t|CREATE|ALTER):value\.source\.ts_[mun]s", _same_kind),
    ],
    "Snapshot markers": [
        (r"r:value\.source\.snapshot", lambda theirs, ours: _MARKS.get(theirs) == ours),
        (r"CREATE:value\.source\.snapshot", lambda theirs, ours: ours in ("true", "false")),
    ],
    "Rows that were read": [
        (r"r:value\.source\.(file|pos|sequence|txId|lsn)", lambda theirs, ours: not ours),
    ],
    "Log positions": [
        (r"[cudt]:value\.source\.(pos|row|lsn|sequence)", _same_kind),
        (
            r"(key|value|value\.transaction)\.id",
            lambda theirs, ours: re.fullmatch(r"(\d+:|file=.*,pos=)\d+ \1\d+", f"{theirs} {ours}"),
        ),
    ],
    "Truncates": [
        (r"t:value\.(transaction|source\.thread)", _they_lack),
    ],
    "A changed key": [
        (
            r"c:value\.transaction\.(total|data_collection)_order",
            lambda theirs, ours: (theirs, ours) == (2, 1),
        ),
        (r"END:value\.(data_collections\.0\.)?event_count", lambda theirs, ours: (theirs, ours) == (2, 1)),
    ],
    "Headers": [(r"headers\.__debezium\.context\.\w+", _we_lack)],
    "Old rows": [(r"u:value\.before|d:value\.before\.kg", _they_lack)],
    "Defaults": [
        (rf"{_ROW}\.preset", lambda theirs, ours: (theirs, ours) == (7, None)),
        (rf"{_FIELD}\.preset\..*", _anything),
    ],
    "Substituted values": [(rf"{_ROW}\.instant3", lambda theirs, ours: (theirs, ours) == ("infinity", None))],
    "MySQL's `JSON`": [(rf"{_ROW}\.document", lambda theirs, ours: json.loads(theirs) == json.loads(ours))],
    "MySQL's `TIMESTAMP(n)`": [(r"r:value\.after\.instant3", lambda theirs, ours: theirs == _instant(ours))],
    "A comma in an `ENUM`": [(rf"{_ROW}\.state", lambda theirs, ours: (theirs, ours) == ("a\\,b", "a,b"))],
    "PostgreSQL's enums": [(rf"{_FIELD}\.state\..*", lambda theirs, ours: ours in (ABSENT, "string"))],
    "Types that Debezium leaves out": [(rf"({_ROW}|{_FIELD})\.(pair|periods)", _they_lack)],
    "Schema changes": [
        (r"(CREATE|ALTER):value\.(ddl|.*\.(defaultCharsetName|autoIncremented|generated))", _we_lack),
        (r"CREATE:value\..*\.defaultValueExpression", _we_lack),
        (r"(CREATE|ALTER):value\.source\.(server_id|gtid|file|pos)", lambda theirs, ours: not ours),
    ],
}

VITESS = {
    "Vitess": [
        (r"r:value\.(transaction|source\.(shard|vgtid))", lambda theirs, ours: ours in (None, "", "[]")),
        (r"r:value\.source\.snapshot", lambda theirs, ours: theirs == "false"),
        (r"value\.(source\.vgtid|transaction\.id)", _ends_with_our_gtid),
        (rf"({_ROW}|{_FIELD})\.(bit\d+|spot|shape|area)", _they_lack),
        (rf"{_ROW}\.latin", lambda theirs, ours: theirs == ours.encode("latin1").decode(errors="replace")),
        (rf"{_FIELD}\.state\..*allowed", lambda theirs, ours: theirs == ours.replace("\\", "")),
    ],
    "Version 3.5, whose timestamps 3.6 put right": [
        (r"value\.source\.version", _same_kind),
        (rf"{_ROW}\.instant3?", lambda theirs, ours: ours == theirs.replace(" ", "T") + "Z"),
    ],
}


def differences(theirs, ours, path=""):
    """Each as its path and the two values. The order of members counts, and so does a number's type."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        assert [key for key in theirs if key in ours] == [key for key in ours if key in theirs], path
        for key in {**theirs, **ours}:
            yield from differences(
                theirs.get(key, ABSENT), ours.get(key, ABSENT), f"{path}.{key}".lstrip(".")
            )
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for i, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from differences(*pair, f"{path}.{i}")
    elif repr(theirs) != repr(ours):
        yield path, theirs, ours


def explain(rules, kind, path, theirs, ours):
    """The name of the rule that allows a difference in a message of some `kind`."""
    for name, cases in rules.items():
        for pattern, holds in cases:
            if any(re.fullmatch(pattern, text) for text in (path, f"{kind}:{path}")) and holds(theirs, ours):
                return name
    return None
