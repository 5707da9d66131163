"""`tailrace check`, and the same checks before a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tailrace.cli.output import count, say, show
from tailrace.config import Config
from tailrace.journal.select import hint
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec, SourceSpec, matches
from tailrace.plugins import open_sink, open_source


def check(config: Config) -> bool:
    sound = True
    tables: list[tuple[str, TableId]] = []
    specs: list[SourceSpec | SinkSpec] = [*config.sources, *config.sinks]
    for spec in specs:
        try:
            findings = _findings(spec, tables)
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
            show(f"  {'problem' if finding.fatal else 'warning'}: {finding.problem}")
            for line in finding.fix.splitlines():
                show(f"      fix: {line}")
    return sound


def preflight(sources: Sequence[SourceSpec], sinks: Sequence[SinkSpec]) -> None:
    """Fail in a second rather than after Spark has started."""
    for sink in sinks:  # a mistake in its settings is reported even if the source is down
        open_sink(sink)
    tables: list[tuple[str, TableId]] = []
    specs: list[SourceSpec | SinkSpec] = [*sources, *sinks]
    for spec in specs:
        findings = _findings(spec, tables)
        if fatal := [finding for finding in findings if finding.fatal]:
            more = f" ('tailrace check' lists {len(fatal) - 1} more.)" * (len(fatal) > 1)
            raise TailraceError(fatal[0].problem, f"Fix: {fatal[0].fix}{more}")
        for finding in findings:
            say(" ".join(f"Warning: {finding.problem.rstrip('.')}. {finding.fix}".split()))


def reach(sources: Sequence[SourceSpec]) -> None:
    """Fail at once if a source is down or refuses us."""
    for spec in sources:
        open_source(spec).tables()


def _findings(spec: SourceSpec | SinkSpec, selected: list[tuple[str, TableId]]) -> list[Finding]:
    """A source adds its tables to `selected`; a sink is checked against them."""
    if isinstance(spec, SinkSpec):
        return [*open_sink(spec).check(), *_collisions(spec, selected)]
    source = open_source(spec)
    findings = list(source.check())
    if not any(finding.fatal for finding in findings):
        tables = source.tables()
        selected += [(spec.name, table) for table in tables if table in spec.tables]
        for pattern in spec.tables.include:
            if not any(matches(pattern, table) for table in tables):
                findings.append(Finding(f"No table matches '{pattern}'", hint(pattern, tables), fatal=False))
    return findings


def _collisions(spec: SinkSpec, tables: Sequence[tuple[str, TableId]]) -> Iterator[Finding]:
    sink = open_sink(spec)
    owners: dict[str, str] = {}
    for source, table in tables:
        place, name = sink.locate(table), f"{table} of {source}"
        if owners.setdefault(place, name) != name:
            yield Finding(
                f"{owners[place]} and {name} would both be written to {place}", "Exclude one of them."
            )


def _subject(spec: SourceSpec | SinkSpec) -> str:
    return f"{'source' if isinstance(spec, SourceSpec) else 'sink'} {spec.name} ({spec.url})"
