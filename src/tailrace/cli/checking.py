"""`tailrace check`, and the same checks before a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tailrace import gateway
from tailrace.capture.columns import check as columns
from tailrace.cli import viewing
from tailrace.cli.output import count, say, show, show_columns
from tailrace.cli.setup import last_run, with_signals
from tailrace.config import Config
from tailrace.config.monitoring import in_force
from tailrace.formats.topics import Topic, clashes, topic_of
from tailrace.journal import Journal
from tailrace.journal.select import hint
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.outbox import Outbox
from tailrace.model.policy import Policy
from tailrace.model.routes import Destination, destination
from tailrace.model.schema import TableId
from tailrace.model.sink import Sink
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec, SourceSpec, matches
from tailrace.model.stream import StreamSink
from tailrace.model.style import Style
from tailrace.model.transforms import covers
from tailrace.model.views import TRACK
from tailrace.outlets.scheme import check_scheme
from tailrace.plugins import is_stream, naming, open_sink, open_source, open_stream

_Selected = list[tuple[str, TableId]]  # with their sources' names


def check(config: Config, plan: bool) -> bool:
    in_force(config.monitor)
    sound, last = True, last_run(config) if any(source.columns for source in config.sources) else None
    tables: _Selected = [(TRACK, view.table) for view in config.views]
    specs: list[SourceSpec | SinkSpec] = [*with_signals(config), *config.sinks]
    for spec in specs:
        try:
            findings = _of_source(spec, tables) if isinstance(spec, SourceSpec) else _of_sink(spec, tables)
            if isinstance(spec, SourceSpec) and _is_reached(findings):
                findings += _of_columns(spec, tables, config, last)
        except ConfigError:
            raise
        except TailraceError as error:
            findings = [Finding(error.cause, error.remedy)]
        fatal = any(finding.fatal for finding in findings)
        sound &= not fatal
        selected = f", {count(sum(name == spec.name for name, _ in tables), 'table')}"
        show(
            f"{_subject(spec)}: {'NOT READY' if fatal else 'ready' + selected * isinstance(spec, SourceSpec)}"
        )
        for finding in findings:
            show(f"  {'problem' if finding.fatal else 'warning'}: {_where(finding)}{finding.problem}")
            for line in finding.fix.splitlines():
                show(f"      fix: {line}")
        if plan and isinstance(spec, SinkSpec):
            show_columns([_plan_row(*each, spec) for each in _destinations(spec, tables)], "  ")
    viewing.check_all(config)
    if config.serve:
        warnings = gateway.check(config.serve)
        show(f"gateway ({config.serve.listen}): ready")
        for warning in warnings:
            show(f"  {warning}")
        if plan:
            show_columns([_plan_row(*each) for each in _topics(config.serve.style, tables)], "  ")
    return sound


def preflight(config: Config, last: Config | None, sinks: bool = True) -> None:
    """Fail in a second rather than after Spark has started.

    What worked in the `last` run must not keep all else from starting: it backs off, or is held, alone.
    """
    if sinks:  # a mistake in their settings is reported even if a source is down
        check_settings(config)
    tables: _Selected = [(TRACK, view.table) for view in config.views]
    tried = (
        {(source.name, source.url) for source in last.sources} if last and len(config.sources) > 1 else set()
    )
    for source in with_signals(config):
        spared = (source.name, source.url) in tried
        try:
            findings = _of_source(source, tables)
        except TailraceError as error:
            if not spared:
                raise
            findings = [Finding(error.cause, error.remedy)]
        _judge([replace(f, fatal=False) if spared or f.partition else f for f in findings])
        _judge(_of_columns(source, tables, config, last) if _is_reached(findings) else ())
    viewing.check_text(config)
    selections = [source.tables for source in config.sources]
    same = last is not None and selections == [source.tables for source in last.sources]
    routes = {sink.name: sink.policy.routes for sink in last.sinks} if last and same else {}
    for sink in config.sinks if sinks else ():
        _judge(_of_sink(sink, tables, fatal=routes.get(sink.name) != sink.policy.routes))
    _judge(_clashes(config.serve.style, tables, False) if sinks and config.serve else [])
    _judge(_idle_outbox(config.serve.outbox, tables) if sinks and config.serve else [])


def check_settings(config: Config) -> None:
    """Those that only a sink or the gateway understands. It reaches no server."""
    in_force(config.monitor)
    for sink in config.sinks:
        _open(sink)
    if config.serve:
        gateway.check(config.serve)


def reach(sources: Sequence[SourceSpec]) -> None:
    """Fail at once if the only source is down or refuses us."""
    if len(sources) == 1:
        open_source(sources[0]).tables()


def _judge(findings: Sequence[Finding]) -> None:
    if fatal := [finding for finding in findings if finding.fatal]:
        more = f" ('tailrace check' lists {len(fatal) - 1} more.)" * (len(fatal) > 1)
        raise TailraceError(fatal[0].problem, f"Fix: {fatal[0].fix}{more}")
    for finding in findings:
        say(" ".join(f"Warning: {_where(finding)}{finding.problem.rstrip('.')}. {finding.fix}".split()))


def _of_source(spec: SourceSpec, selected: _Selected) -> list[Finding]:
    """Adds its tables to `selected`."""
    source, selection = open_source(spec), spec.tables
    findings = list(source.check())
    if _is_reached(findings):
        tables = source.tables()
        selected += [(spec.name, t) for t in tables if t in selection and not selection.is_signal_table(t)]
        for pattern in filter(None, (*selection.include, selection.signals)):
            if not any(matches(pattern, table) for table in tables):
                findings.append(Finding(f"No table matches '{pattern}'", hint(pattern, tables), fatal=False))
    return findings


def _is_reached(findings: Sequence[Finding]) -> bool:
    return not any(finding.fatal and not finding.partition for finding in findings)


def _of_columns(spec: SourceSpec, selected: _Selected, config: Config, last: Config | None) -> list[Finding]:
    if not spec.columns:
        return []
    tables = [table for name, table in selected if name == spec.name]
    tried = [rule for s in (last.sources if last else ()) if s.name == spec.name for rule in s.columns]
    journal = Journal.open(config.journal) if last else None
    return list(columns.findings(spec, open_source(spec), tables, tried, journal))


def _of_sink(spec: SinkSpec, tables: _Selected, fatal: bool = True) -> list[Finding]:
    findings = list(_open(spec).check())
    for route in spec.policy.routes if tables else ():
        if not any(route.match(source, table) is not None for source, table in tables):
            fix = f"Tables have names such as {tables[0][1]}; see 'tailrace check --plan'."
            findings.append(Finding(f"No table matches the route from '{route.pattern}'", fix, fatal=False))
    findings += _idle_transforms(naming(spec), tables)
    tables = _taken(spec, tables)
    if is_stream(spec.url):
        style = open_stream(spec).style
        findings += (
            check_scheme(Journal.open(spec.journal), spec.name, style, spec.url) if spec.journal else ()
        )
        return findings + _clashes(style, tables, fatal) + _idle_outbox(style.outbox, tables)
    kinds: dict[str, tuple[str, tuple[str, ...]]] = {}
    owners: dict[tuple[str, tuple[str, ...]], str] = {}
    for name, to, place in _destinations(spec, tables):
        first, tenancy = kinds.setdefault(place, (name, to.tenancy))
        owner = owners.setdefault((place, to.values), name) if tenancy == to.tenancy else first
        if owner != name:
            fix = "Exclude one of them, or route them apart."
            findings.append(Finding(f"{owner} and {name} would both be written to {place}", fix, fatal))
    return findings


def _taken(spec: SinkSpec, tables: _Selected) -> _Selected:
    policy = naming(spec)
    return [name for name in tables if policy.takes(destination(policy.routes, *name).table)]


def _idle_transforms(policy: Policy, tables: _Selected) -> Iterator[Finding]:
    if not (places := sorted({destination(policy.routes, *name).table for name in tables})):
        return
    left = places
    fix = f"It takes names in the sink, after routes, such as {places[0].namespace}.{places[0].name}."
    for pattern in (p for p in policy.tables if not any(covers(p, place) for place in places)):
        yield Finding(f"No table matches the sink's '{pattern}'", fix, fatal=False)
    for entry in policy.transforms:
        if not any(map(entry.covers, places)):
            yield Finding(f"No table matches the transform for '{entry.table}'", fix, fatal=False)
        elif not any(map(entry.covers, left)):
            problem = f"Earlier transforms take every table that matches '{entry.table}'"
            yield Finding(problem, "Move it up: the first that matches a table decides.", fatal=False)
        left = [place for place in left if not entry.covers(place)]


def _idle_outbox(outbox: Outbox | None, tables: _Selected) -> list[Finding]:
    names = [table for _, table in tables]
    return [
        Finding(f"No captured table matches the outbox '{pattern}'", hint(pattern, names), fatal=False)
        for pattern in (outbox.tables if outbox and names else ())
        if not any(matches(pattern, table) for table in names)
    ]


def _open(spec: SinkSpec) -> Sink | StreamSink:
    return open_stream(spec) if is_stream(spec.url) else open_sink(spec)


def _clashes(style: Style, tables: _Selected, fatal: bool) -> list[Finding]:
    fix = "Exclude one of them, or route them apart."
    return [Finding(cause[0].upper() + cause[1:], fix, fatal) for _, cause in clashes(style, tables)]


def _topics(style: Style, tables: _Selected) -> Iterator[tuple[str, Destination | Topic, str]]:
    for source, table in (name for name in tables if not style.outbox or style.outbox.covers(name[1])):
        yield f"{table} of {source}", (topic := topic_of(style, source, table)), topic.name


def _destinations(spec: SinkSpec, tables: _Selected) -> Iterator[tuple[str, Destination | Topic, str]]:
    tables = _taken(spec, tables)
    if is_stream(spec.url):
        yield from _topics(open_stream(spec).style, tables)
        return
    sink = open_sink(spec)
    for source, table in tables:
        to = destination(spec.policy.routes, source, table)
        yield f"{table} of {source}", to, sink.locate(to.table)


def _plan_row(name: str, to: Destination | Topic, place: str, sink: SinkSpec | None = None) -> list[str]:
    key = ", ".join(f"{column} = {value!r}" for column, value in zip(to.tenancy, to.values, strict=True))
    terms = sink.policy.partitioning(to.table) if sink and isinstance(to, Destination) else ()
    notes = [f"with {key}"] * bool(key) + [f"partitioned by {', '.join(map(str, terms))}"] * bool(terms)
    return [name, "->", place, "; ".join(notes)]


def _where(finding: Finding) -> str:
    return f"in {finding.partition}: " if finding.partition else ""


def _subject(spec: SourceSpec | SinkSpec) -> str:
    return f"{'source' if isinstance(spec, SourceSpec) else 'sink'} {spec.name} ({spec.url})"
