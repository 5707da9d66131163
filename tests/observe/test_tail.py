import json

from tailrace.capture.scribe import Scribe
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.style import Style
from tailrace.observe.tail import Tail
from tests.memory import SCHEMA, TABLE, changes, rows, step, transaction


def test_a_transaction_in_fragments_is_counted_through_and_commits_once(track):
    scribe = Scribe(track)
    scribe.write(step(events.Found(TABLE, SCHEMA, empty=True)))
    for i in (0, 2):
        images = ((Op.INSERT, key, "a", 0) for key in (i, i + 1))
        scribe.write(step(events.Fragment("big", [rows(*images, order=i)])))
    scribe.write(step(events.Committed("big", transaction("big")), changes((Op.INSERT, 9, "a", 0))))
    tail = Tail(track.journal, Style("maxwell"), lambda _: True, from_start=True)
    seen = [json.loads(value) for each in tail.new() for value in each.records["value"].to_pylist()]
    assert list(tail.new()) == []
    assert [(m["data"]["id"], m.get("xoffset", "commit" * m.get("commit", 0))) for m in seen] == [
        (0, 0),
        (1, 1),
        (2, 2),
        (3, "commit"),
        (9, "commit"),
    ]
