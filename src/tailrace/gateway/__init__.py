"""A read-only Kafka endpoint over the journal, with a schema registry. docs/gateway.md describes it."""

from __future__ import annotations

from collections.abc import Callable

from tailrace.gateway.settings import check, listen
from tailrace.journal import Journal
from tailrace.model.spec import ServeSpec

__all__ = ["check", "serve"]


def serve(journal: Journal, spec: ServeSpec, stopped: Callable[[], bool], say: Callable[[str], None]) -> None:
    """Until `stopped`. Raises `Unavailable` if the port is taken."""
    warnings = check(spec)
    # Clients that come before the journal has been read wait in the socket's queue, and are told nothing.
    with listen(spec) as listener:
        from tailrace.gateway.server import run  # which needs the extra that `check` has looked for

        for warning in warnings:
            say(warning)
        run(listener, journal, spec, stopped, say)
