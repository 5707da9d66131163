import json

from tailrace.capture.scribe import Scribe
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.observe.tail import messages
from tests.memory import SCHEMA, TABLE, changes, rows, step, transaction


def test_a_transaction_in_fragments_is_counted_through_and_commits_once(track):
    scribe = Scribe(track)
    scribe.write(step(events.Found(TABLE, SCHEMA, empty=True)))
    for i in (0, 2):
        images = ((Op.INSERT, key, "a", 0) for key in (i, i + 1))
        scribe.write(step(events.Fragment("big", [rows(*images, order=i)])))
    scribe.write(step(events.Committed("big", transaction()), changes((Op.INSERT, 9, "a", 0))))
    footers = track.footers(0, track.head())
    seen = [
        json.loads(m)
        for f in footers
        for lines in messages(track, f, lambda _: True)
        for m in lines.to_pylist()
    ]
    assert [(m["data"]["id"], m.get("xoffset", "commit" * m.get("commit", 0))) for m in seen] == [
        (0, 0),
        (1, 1),
        (2, 2),
        (3, "commit"),
        (9, "commit"),
    ]
