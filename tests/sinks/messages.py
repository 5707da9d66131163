"""Messages that are made by hand, for driving a writer directly."""

from tailrace.formats.encoder import ranked
from tailrace.model.schema import TableId
from tailrace.model.stream import Messages, Strand, Stretch
from tests.memory import SCHEMA


def messages(topics, values, keys=b"k", tables=None, first=0, at=(), **columns):
    """Record `i` has the number `first + 2 * i`, and is of `tables[i]`, or one named like its topic."""
    topics = [topics] * len(values) if isinstance(topics, str) else topics
    tables = tables or topics
    names = list(dict.fromkeys(tables))
    strands = [Strand(TableId("db", name), SCHEMA, 0, None, None) for name in names]
    columns = {
        "strand": [names.index(table) for table in tables],
        "number": list(range(first, first + 2 * len(values), 2)),
    } | columns
    records = ranked(len(values), topic=topics, key=keys, value=values, **columns).drop_columns("rank")
    return Messages(records, 0, Stretch("main", "mysql", 0, strands, None), at)
