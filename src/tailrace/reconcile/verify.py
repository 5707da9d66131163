"""Verifying by value: the source against the journal, and the journal against each sink.

Each comparison is made at a point that both of its sides have, so writes cause no false alarm.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.capture.watch import Watch
from tailrace.journal.plans import Plans, Reload, shapes_of
from tailrace.journal.records import NUMBERS_PER_IMAGE, Piece
from tailrace.journal.track import Track
from tailrace.model.changes import as_changes, as_rows
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import Schema, TableId
from tailrace.model.sink import Copy
from tailrace.model.spec import SinkSpec
from tailrace.plugins import open_sink
from tailrace.reconcile.attempt import Attempt
from tailrace.reconcile.cluster import Cluster
from tailrace.reconcile.compare import (
    Comparison,
    Difference,
    Reader,
    Side,
    compare,
    delivered_side,
    surveyed_side,
)
from tailrace.reconcile.survey import Content, Survey
from tailrace.reconcile.verdict import Verdict, judge

_TRIES = 3


def verify_source(cluster: Cluster, watch: Watch, tables: Sequence[TableId]) -> dict[TableId, Verdict]:
    verdicts: dict[TableId, Verdict] = {}
    for _ in range(_TRIES):
        failed = _verify_source(cluster, watch, tables, verdicts)
        verdicts |= {table: Verdict(problem=str(error)) for table, error in failed.items()}
        if not (tables := [table for table, error in failed.items() if isinstance(error, Unavailable)]):
            break
    return verdicts


def _verify_source(
    cluster: Cluster, watch: Watch, tables: Sequence[TableId], verdicts: dict[TableId, Verdict]
) -> dict[TableId, TailraceError]:
    track = watch.feed.track
    attempts = []
    try:
        with watch.feed.connect() as partition:
            state = watch.catch_up(partition)
            for table in (state.tables[t] for t in tables):
                if table.status == "live":
                    attempts.append(Attempt.to_verify(track, table))
                else:
                    verdicts[table.table] = Verdict(problem=f"it is not live: {table.cause}")
            survey = Survey(cluster, watch, partition, attempts)
            contents = survey.run()
        comparisons = against_journal(contents, lambda attempt: partial(judge, attempt.schema))
        verdicts |= _verdicts(compare(cluster, comparisons, survey.failed))
        return survey.failed
    finally:
        for attempt in attempts:
            attempt.discard()


def against_journal(
    contents: Sequence[Content], conclude: Callable[[Attempt], Callable[[Difference], Any]]
) -> dict[TableId, Comparison]:
    """Live tables of one track, each against what had been delivered of it by then."""
    comparisons = {}
    for through in {content.through for content in contents}:
        group = {c.attempt.table: c for c in contents if c.through == through}
        track = contents[0].attempt.track
        history = track.delivered(0, through, set(group))
        for name, content in group.items():
            schema = content.attempt.schema
            expected = surveyed_side(track, content.pieces, schema)
            actual = delivered_side(track, history[name], schema)
            comparisons[name] = Comparison(schema, expected, actual, conclude(content.attempt))
    return comparisons


def refill_damaged(
    cluster: Cluster, track: Track, spec: SinkSpec, tables: Sequence[TableId]
) -> list[TableId]:
    """Have the sink fill again, from the journal, those of `tables` that differ in it. Returns them."""
    plans = Plans(track.journal, spec.name)
    held = plans.held()
    verdicts = verify_sink(cluster, track, spec, [t for t in tables if (track.name, t) not in held])
    damaged = [table for table, verdict in verdicts.items() if not verdict.equal]
    for table in damaged:
        plans.reloads.send(Reload(track.name, table))
    return damaged


def verify_sink(
    cluster: Cluster, track: Track, spec: SinkSpec, tables: Sequence[TableId]
) -> dict[TableId, Verdict]:
    sink = open_sink(spec)
    verdicts: dict[TableId, Verdict] = {}
    failed: dict[TableId, TailraceError] = {}
    # In this order, each of the three is at or after the one before.
    plans = Plans(track.journal, spec.name)
    owed = track.state(plans.written().get(track.name, 0)).tables
    # Being filled anew, after a hold for one, the table may lack what earlier plans passed over.
    last, done = plans.last()
    refilling = {reload.table for reload in last.reload if reload.track == track.name and not done}
    held, copies = shapes_of(track.journal, last).held, {}
    for table in tables:
        try:
            if cause := held.get((track.name, table)):
                raise TailraceError(f"the sink holds it: {cause}")
            copies[table] = sink.copy(table)
        except TailraceError as error:
            failed[table] = error
    history = track.delivered(0, track.head(), set(tables))
    comparisons, behind = {}, {}
    for table, copy in copies.items():
        pieces = history.get(table, [])
        end = copy.end if copy else 0
        behind[table] = (pieces[-1].end - end) // NUMBERS_PER_IMAGE if pieces else 0
        due = table in owed and owed[table].delivered and table not in refilling
        if due and (copy is None or end < owed[table].next_number):
            verdicts[table] = Verdict(problem="it was rolled back" if copy else "it is missing")
        elif copy is None:
            verdicts[table] = Verdict()
        else:
            comparisons[table] = _against_copy(track, spec, [p for p in pieces if p.end <= end], copy)
    verdicts |= _verdicts(compare(cluster, comparisons, failed))
    verdicts = {table: replace(verdict, behind=behind[table]) for table, verdict in verdicts.items()}
    return verdicts | {table: Verdict(problem=str(error)) for table, error in failed.items()}


def _against_copy(track: Track, spec: SinkSpec, pieces: Sequence[Piece], copy: Copy) -> Comparison:
    schema = copy.schema
    journal = delivered_side(track, pieces, schema)
    expected = replace(journal, readers=[partial(_as_stored, spec, r, schema) for r in journal.readers])
    actual = Side([partial(_read_copy, r, schema) for r in copy.readers], journal.size, fold=False)
    return Comparison(schema, expected, actual, partial(judge, schema))


def _as_stored(spec: SinkSpec, reader: Reader, schema: Schema) -> Iterator[pa.Table]:
    sink = open_sink(spec)
    for changes in reader():
        stored = sink.as_stored(as_rows(changes, schema), schema)
        yield as_changes(stored, schema).set_column(0, "op", changes["op"])


def _read_copy(reader: Callable[[], Iterator[pa.Table]], schema: Schema) -> Iterator[pa.Table]:
    return (as_changes(rows, schema) for rows in reader())


def _verdicts(results: Mapping[TableId, Sequence[Verdict]]) -> dict[TableId, Verdict]:
    return {table: sum(of_buckets, Verdict()) for table, of_buckets in results.items()}
