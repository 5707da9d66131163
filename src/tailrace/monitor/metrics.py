"""Prometheus metrics. No series is of a table, and only so many partitions have their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.model.names import source_of
from tailrace.monitor.lookout import Lookout, Sight
from tailrace.observe.headroom import HeadroomStatus
from tailrace.observe.picture import PartitionStatus, Status
from tailrace.observe.troubles import KINDS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_PARTITIONS = 1000
_STATES = ("live", "snapshot", "repair", "doubted", "paused", "gone")

_HELP = {
    "info": "Always 1.",
    "leader": "Whether this instance directs capture.",
    "status_timestamp_seconds": "When the journal was last read for these metrics.",
    "troubles": "How many things of each kind need a person.",
    "source_partitions": "Partitions by state.",
    "source_tables": "Tables by state.",
    "task_up": "Whether the capture task holds its lease.",
    "task_partitions": "Partitions that the task is to capture.",
    "task_failing_partitions": "Those of them that are failing.",
    "task_lag_seconds": "The greatest lag among them.",
    "partition_up": "Whether the partition is being captured with no error.",
    "partition_held_tables": "Its tables that are held.",
    "partitions_omitted": "Partitions that count only in their source's series.",
    "sink_up": "Whether the sink is running with no error.",
    "sink_lag_seconds": "The age in the journal of the oldest change that the sink lacks.",
    "sink_behind_images": "Row images in the journal that the sink lacks.",
    "sink_images_total": "Row images that the sink has passed.",
    "sink_batches_total": "The number of its last batch.",
    "sink_held_tables": "Tables that the sink holds.",
    "view_held": "Whether the view is held.",
    "view_behind_images": "Row images of its tables that the view lacks.",
    "journal_bytes": "The journal's size.",
    "journal_limit_bytes": "The size at which capture pauses.",
    "journal_paused": "Whether capture is paused for that.",
    "journal_lagging_readers": "Readers that keep the journal from being compacted.",
    "verification_timestamp_seconds": "When verify last ended.",
    "verification_failed_tables": "Tables that failed it, unless it repaired them.",
} | {
    f"{level}_{name}": text + worst * (level == "source")
    for level in ("source", "partition")
    for name, text, worst in (
        ("lag_seconds", "How far capture is behind the source.", " The worst partition's."),
        ("images_total", "Row images made deliverable. An update is two.", ""),
        ("headroom_seconds", "Until unread changes may be purged, if capture stood still.", " The least."),
        ("retention_seconds", "The headroom when all has been read.", " The least."),
        ("held_log_bytes", "WAL that the slot keeps.", " The most."),
        ("spare_log_bytes", "WAL that may yet be written before the slot is lost.", " The least."),
    )
}

_Point = tuple[str, Mapping[str, str], float | None]  # None leaves the series out


class Metrics(Collector):
    def __init__(self, lookout: Lookout) -> None:
        self._lookout, self._version = lookout, version("tailrace")
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterable[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        info: _Point = "info", {"version": self._version, "journal": self._lookout.fleet.journal.id}, 1
        for name, labels, value in (info, *_points(self._lookout.sight)):
            if value is not None:
                if name not in families:
                    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                    families[name] = kind(f"tailrace_{name}", _HELP[name], labels=list(labels))
                families[name].add_metric(list(labels.values()), value)
        return families.values()


def _points(sight: Sight) -> Iterator[_Point]:
    yield "leader", {}, sight.leads
    kinds = Counter(trouble.kind for trouble in sight.troubles)
    yield from (("troubles", {"kind": kind}, kinds[kind]) for kind in KINDS)
    if (now := sight.status) is None:
        return
    yield "status_timestamp_seconds", {}, sight.time
    yield from _of_sources(sight, now)
    yield from _of_partitions(now.partitions)
    for task in now.tasks:
        labels = {"task": str(task.number)}
        yield "task_up", labels, task.running
        yield "task_partitions", labels, task.partitions
        yield "task_failing_partitions", labels, task.failing
        yield "task_lag_seconds", labels, task.lag
    for sink in now.sinks:
        labels = {"sink": sink.name}
        yield "sink_up", labels, sink.running and not sink.error
        yield "sink_lag_seconds", labels, sink.lag
        yield "sink_behind_images", labels, sink.behind
        yield "sink_images_total", labels, sink.images
        yield "sink_batches_total", labels, sink.plan
        yield "sink_held_tables", labels, sum(bool(table.cause) for table in sink.tables)
    for view in now.views:
        yield "view_held", {"view": view.name}, view.state == "held"
        yield "view_behind_images", {"view": view.name}, view.behind
    use = now.journal_use
    yield "journal_bytes", {}, use.bytes if use.time else None
    yield "journal_limit_bytes", {}, use.limit or None
    yield "journal_paused", {}, use.paused
    yield "journal_lagging_readers", {}, len(use.hindrances)
    if last := now.verification:
        yield "verification_timestamp_seconds", {}, last.time
        yield "verification_failed_tables", {}, 0 if last.repaired else last.failed


def _of_sources(sight: Sight, now: Status) -> Iterator[_Point]:
    for source in sight.sources:
        labels = {"source": source.name}
        partitions = [p for p in now.partitions if source_of(p.name) == source.name]
        stopped = source.partitions - source.running - source.failing
        for state, number in ("running", source.running), ("failing", source.failing), ("stopped", stopped):
            yield "source_partitions", labels | {"state": state}, number
        states = Counter(table.state for partition in partitions for table in partition.tables)
        yield from (("source_tables", labels | {"state": state}, states[state]) for state in _STATES)
        yield "source_lag_seconds", labels, source.lag
        yield "source_images_total", labels, source.images
        yield from _of_headroom("source", labels, [p.headroom for p in partitions if p.headroom])


def _of_partitions(partitions: Sequence[PartitionStatus]) -> Iterator[_Point]:
    """The first by name, not the worst, which would make new series at every scrape."""
    yield "partitions_omitted", {}, max(0, len(partitions) - MOST_PARTITIONS)
    for each in sorted(partitions, key=lambda partition: partition.name)[:MOST_PARTITIONS]:
        labels = {"source": source_of(each.name), "partition": each.name}
        yield "partition_up", labels, each.running and not each.error
        yield "partition_lag_seconds", labels, each.lag
        yield "partition_images_total", labels, each.images
        yield "partition_held_tables", labels, sum(database.held for database in each.databases)
        yield from _of_headroom("partition", labels, [each.headroom] if each.headroom else [])


def _of_headroom(level: str, labels: Mapping[str, str], rooms: Sequence[HeadroomStatus]) -> Iterator[_Point]:
    for name, worst, values in (
        ("headroom_seconds", min, [room.seconds for room in rooms]),
        ("retention_seconds", min, [room.retention for room in rooms]),
        ("held_log_bytes", max, [room.held_bytes for room in rooms]),
        ("spare_log_bytes", min, [room.spare_bytes for room in rooms]),
    ):
        yield f"{level}_{name}", labels, worst((v for v in values if v is not None), default=None)
