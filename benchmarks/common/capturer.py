"""The process in which `Capture` runs the capture task. It imports no more than `tailrace capture` does."""

from __future__ import annotations

import os
import pickle
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tailrace.capture.crew import Crew
from tailrace.capture.director import capture
from tailrace.capture.feed import Feed
from tailrace.capture.fleet import Fleet, Orders
from tailrace.model.source import Bookmark, Log, Partition
from tailrace.plugins import open_source


class _Announcing:
    """A partition that says when its log is open, which is when the clock starts."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def __getattr__(self, name: str) -> Any:
        return getattr(self._partition, name)

    def follow(self, bookmark: Bookmark | None) -> Log:
        log = self._partition.follow(bookmark)
        print("started", time.time(), flush=True)
        return log


def _connect(feed: Feed) -> closing[Any]:
    return closing(_Announcing(open_source(feed.source).open(feed.partition)))


def _capture(feed: Feed, crew: Crew) -> None:
    try:
        capture(Fleet(feed.track.journal, Orders([feed.source])), crew.stopped)
    except Exception as error:
        print(repr(error), file=sys.stderr, flush=True)
        os._exit(1)  # the main thread is waiting for an order


def main(pickled: str) -> None:
    feed = pickle.loads(Path(pickled).read_bytes())
    Feed.connect = _connect  # type: ignore[assignment, method-assign]
    while sys.stdin.readline():
        with Crew() as crew:
            crew.start(partial(_capture, feed, crew))
            sys.stdin.readline()
        print("stopped", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
