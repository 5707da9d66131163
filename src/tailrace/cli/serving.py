"""The gateway under `tailrace run`. It has a process of its own, so that it shares no GIL with the driver."""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tailrace.cli.setup import Setup
from tailrace.journal.duty import pause

_LONGEST_BACKOFF = 30.0


def beside(setup: Setup, stopped: Callable[[], bool], say: Callable[[str], None]) -> None:
    """Keep the gateway of `setup.config` running. Once this returns, its port is free."""
    settings, backoff = pickle.dumps((setup.journal, setup.config.serve)), 0.0
    while setup.config.serve and not stopped():
        started = time.monotonic()
        code = _run(settings, stopped, say)
        if not stopped():
            say(f"The gateway ended with code {code}, and is started again.")
            lasted = time.monotonic() > started + _LONGEST_BACKOFF
            backoff = 0.25 if lasted or not backoff else min(2 * backoff, _LONGEST_BACKOFF)
            pause(backoff, stopped)


def _run(settings: bytes, stopped: Callable[[], bool], say: Callable[[str], None]) -> int:
    command = [sys.executable, "-P", "-m", "tailrace.gateway.child"]
    # In a group of its own, Ctrl-C does not reach it. It ends when its input does, however we end.
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as child:
        assert child.stdin is not None

        def relay() -> None:
            for line in child.stdout or ():
                say(line.decode(errors="replace").rstrip("\n"))

        (relaying := threading.Thread(target=relay, daemon=True)).start()
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(settings)
            while child.poll() is None and not stopped():
                time.sleep(0.05)
        finally:
            child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(2.0)
            child.kill()
            relaying.join()
    return child.returncode
