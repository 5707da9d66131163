"""Finds sources and sinks by the entry point named like their URL's scheme."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from tailrace.model.errors import ConfigError
from tailrace.model.spec import Secret, SinkSpec, SourceSpec

if TYPE_CHECKING:
    from tailrace.model.policy import Policy
    from tailrace.model.sink import Sink
    from tailrace.model.source import Source
    from tailrace.model.stream import StreamSink

Kind = Literal["source", "sink"]

_ALIASES = {"postgresql": "postgres"}
_STREAMS = "tailrace.streams"
_NO_TUNNEL = {
    "catalog": "Spark's JVM makes its connections",
    "python": "your class makes its connections",
    "stdout": "it makes no connection",
}


def open_source(spec: SourceSpec) -> Source:
    source: Source = _open("source", spec)
    return source


def open_sink(spec: SinkSpec) -> Sink:
    sink: Sink = _open("sink", spec)
    return sink


def open_stream(spec: SinkSpec) -> StreamSink:
    sink: StreamSink = _open("sink", spec)
    return sink


def naming(spec: SinkSpec) -> Policy:
    """The policy that says which tables a transform is for. A topic is no table, so its route has no say."""
    return replace(spec.policy, routes=()) if is_stream(spec.url) else spec.policy


def is_stream(url: str) -> bool:
    """Whether a sink takes messages rather than tables. Does not import it."""
    entry = _registered("sink").get(url.partition(":")[0])
    return entry is not None and entry.group == _STREAMS


def scheme_in(url: str) -> str:
    """In its one spelling, whether or not a plug-in has that name."""
    typed = url.partition(":")[0].lower()
    return _ALIASES.get(typed, typed)


def scheme_of(kind: Kind, url: str) -> str:
    """The name of the plug-in that serves `url`. Does not import it."""
    known, scheme = _registered(kind), scheme_in(url)
    if scheme in known:
        return scheme
    choices = f"Installed {kind}s: {', '.join(sorted(known)) or 'none'}."
    if ":" not in url or not re.fullmatch(r"[a-z][a-z0-9+.-]*", scheme):  # not echoed: it could be anything
        raise ConfigError(f"The {kind} does not start with its kind and a colon", choices)
    guess = get_close_matches(scheme, known, 1)
    hint = f"Did you mean '{guess[0]}'? " if guess else ""
    raise ConfigError(f"There is no '{scheme}' {kind}", hint + choices)


@cache
def _registered(kind: Kind) -> Mapping[str, EntryPoint]:
    groups = [f"tailrace.{kind}s", *[_STREAMS] * (kind == "sink")]
    return {entry.name: entry for group in groups for entry in entry_points(group=group)}


def load(kind: Kind, scheme: str) -> Any:
    entry = _registered(kind)[scheme]
    try:
        return entry.load()
    except ImportError as error:
        raise ConfigError(f"The {scheme} {kind} cannot be loaded: {error}", _remedy(entry)) from error


def _open(kind: Kind, spec: SourceSpec | SinkSpec) -> Any:
    scheme = scheme_of(kind, spec.url)
    factory = load(kind, scheme)
    if spec.ssh and not getattr(factory, "tunnels", False):  # or it would connect directly, unnoticed
        reason = _NO_TUNNEL.get(scheme, "it makes its own connections")
        raise ConfigError(f"The {kind} {spec.name} cannot use an SSH tunnel, as {reason}", "Remove 'ssh'.")
    _, colon, rest = spec.url.partition(":")
    if "//" in rest:  # a spec's URL holds only a reference to a secret parameter
        rest = re.sub(
            r"(?<==)\$\{(\w+)\}(?=&|$)", lambda name: quote(Secret(name[1]).reveal(), safe=""), rest
        )
    return factory(replace(spec, url=scheme + colon + rest))


def _remedy(entry: EntryPoint) -> str:
    if entry.dist is None:
        return "Install the package that it needs."
    if entry.name in (entry.dist.metadata.get_all("Provides-Extra") or ()):
        return f"Install its extra: pip install '{entry.dist.name}[{entry.name}]'"
    return f"Reinstall it with its dependencies: pip install --force-reinstall {entry.dist.name}"
