"""An example's own files, run in the test's process with no Spark."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from tailrace import config
from tailrace.journal.plans import Plans
from tests.harness import Follower
from tests.sending import send_due

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def running(name, journal, **variables):
    """Gives a function that sends all that is committed. With `replay`, it is sent twice."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        for variable, value in variables.items():
            patch.setenv(variable, str(value))
        loaded = config.load(EXAMPLES / name / "tailrace.yaml")
        ((source,), (sink,)) = loaded.sources, loaded.sinks

        with Follower(journal, source.url, tables=source.tables) as follower:

            def crash(*_, **__):
                raise InterruptedError

            def send(replay=False):
                follower.settle()
                spec = replace(sink, owner=follower.journal.id)
                if replay:
                    with patch.context() as dying, pytest.raises(InterruptedError):
                        dying.setattr(Plans, "finish", crash)
                        send_due(follower.journal, spec)
                send_due(follower.journal, spec)
                return Plans(follower.journal, sink.name).refused()

            yield send
