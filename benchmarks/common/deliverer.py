"""The process that feeds one sink from a journal, with the session and the query of `tailrace run`."""

from __future__ import annotations

import sys
import threading

from tailrace.config import SparkSpec
from tailrace.journal import Journal
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.delivery import deliver
from tailrace.pipeline.jobs import Spark
from tailrace.pipeline.session import cores, spark_session


def main(folder: str, url: str) -> None:
    journal = Journal.open(folder)
    parent = threading.Thread(target=sys.stdin.read, daemon=True)
    parent.start()
    with spark_session(SparkSpec(), journal.store.root / "spark" / "spark.log", capture_tasks=0) as session:
        sink = SinkSpec("lake", url, owner=journal.id)
        deliver(Spark(session, cores()), journal, sink, lambda: not parent.is_alive())


if __name__ == "__main__":
    main(*sys.argv[1:])
