"""Whole runs from a real MySQL, on the shared Spark session."""

from collections import Counter

import pytest
from deltalake import DeltaTable

from tailrace.capture.crew import Crew
from tailrace.capture.fleet import Fleet, Orders
from tailrace.journal import Journal
from tailrace.journal.requests import Request, inbox
from tailrace.model.spec import Repairs, SinkSpec, SourceSpec
from tailrace.pipeline.jobs import Spark
from tailrace.pipeline.runner import Run
from tests.pipeline.crash import DeltaLake


@pytest.fixture
def pipeline(spark, shop, tmp_path):
    shop.create("t", "id BIGINT PRIMARY KEY, v INT")
    shop.run("INSERT INTO t VALUES (1, 1)")
    journal, lake = Journal.open(tmp_path / "journal", create=True), DeltaLake(tmp_path / "lake")

    class Pipeline:
        def run(self, snapshot, until=Run.drain, **settings):
            source = SourceSpec("main", shop.url, snapshot=snapshot, owner=journal.id, **settings)
            fleet = Fleet(journal, Orders([source]))
            (self.feed,) = fleet.discover(source)
            with Crew() as crew:
                run = Run(crew, Spark(spark, 2), fleet, [SinkSpec("lake", lake.url, owner=journal.id)])
                run.start()
                return until(run)[self.feed]

        def rows(self):
            return lake.rows(shop.table("t"))

    return Pipeline()


def test_snapshot_only_copies_once_and_ends(pipeline, shop):
    assert pipeline.run("only", Run.follow) == []
    shop.run("INSERT INTO t VALUES (2, 2)")
    head = pipeline.feed.track.head()
    assert pipeline.run("only", Run.follow) == []
    assert (pipeline.rows(), pipeline.feed.track.head()) == (Counter([(1, 1)]), head)


def test_snapshot_never_reads_a_table_only_when_asked(pipeline, shop):
    assert pipeline.run("never") == []
    shop.run("INSERT INTO t VALUES (2, 2)", "SET binlog_format = 'STATEMENT'", "UPDATE t SET v = v + 10")
    assert pipeline.run("never") == [shop.table("t")]
    assert pipeline.rows() == Counter([(2, 2)])
    inbox(pipeline.feed.track).send(Request(repair=(shop.table("t"),)))
    assert pipeline.run("never") == []
    assert pipeline.rows() == Counter([(1, 11), (2, 12)])


def test_a_run_that_ends_does_the_checks_that_are_due(pipeline, shop, tmp_path):
    pipeline.run("initial")
    shop.run("SET sql_log_bin = 0", "INSERT INTO t VALUES (2, 2)")
    DeltaTable(tmp_path / "lake" / shop.database / "t").delete("id = 1")
    pipeline.run("initial", repair=Repairs(every=3600))
    assert pipeline.rows() == Counter()
    pipeline.run("initial", repair=Repairs(every=0.001))
    assert pipeline.rows() == Counter([(1, 1), (2, 2)])
