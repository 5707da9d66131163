"""Breaks an invariant on purpose, in every Python process that has this folder on its path."""

import os
import time
from dataclasses import replace


def _lose():
    """After a fault, capture goes on from the log's end instead of from its stored position."""
    from tailrace.sources.mysql.partition import MySqlPartition

    follow = MySqlPartition.follow
    MySqlPartition.follow = lambda self, mark: follow(self, mark and replace(mark, position=self.end()))


def _repeat():
    """A segment's position is committed only with the next one, so a fault between them repeats it."""
    from tailrace.capture.scribe import Scribe

    write = Scribe.write

    def late(self, step, *rest):
        earlier, self.position = getattr(self, "position", step.position), step.position
        write(self, replace(step, position=earlier), *rest)

    Scribe.write = late


def _tear():
    """The first changes after a fault are split over two segments, in the middle of a transaction."""
    from tailrace.capture.scribe import Scribe
    from tailrace.model.events import Changes, Step

    write = Scribe.write

    def split(self, step, *rest):
        changes = step.events[0] if step.events else None
        rows = next((r for r in getattr(changes, "rows", ()) if r.table.name == "accounts"), None)
        if isinstance(changes, Changes) and rows and not hasattr(self, "has_torn"):
            self.has_torn = True
            head, tail = (replace(rows, batch=part) for part in (rows.batch[:2], rows.batch[2:]))
            write(self, Step([replace(changes, rows=[head])], self.state.position))
            time.sleep(2)
            others = [tail if each is rows else each for each in changes.rows]
            step = replace(step, events=[replace(changes, rows=others), *step.events[1:]])
        write(self, step, *rest)

    Scribe.write = split


SABOTAGES = {"lose": _lose, "repeat": _repeat, "tear": _tear}

if __name__ == "sitecustomize":
    SABOTAGES[os.environ["CAMPAIGN_SABOTAGE"]]()
