"""The gateway in a process of its own. Standard input brings its settings, and its end says to stop."""

from __future__ import annotations

import os
import pickle
import sys
import threading
import time
from contextlib import suppress

from tailrace.gateway import serve
from tailrace.model.errors import TailraceError

_RETRY_SECONDS = 1.0
_PARTING_SECONDS = 5.0


def main() -> None:
    journal, spec = pickle.load(sys.stdin.buffer)
    stop, failure = threading.Event(), ""

    def outlive_no_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()
        time.sleep(_PARTING_SECONDS)
        os._exit(1)

    threading.Thread(target=outlive_no_parent, daemon=True).start()
    while not stop.is_set():
        try:
            serve(journal, spec, stop.is_set, _say)
        except TailraceError as error:
            if str(error) != failure:
                _say(f"{(failure := str(error))} It is tried again meanwhile.")
            stop.wait(_RETRY_SECONDS)
    os._exit(0)  # a thread may still be encoding for a client that has gone


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), text.replace("\n", "\\n").encode(errors="replace") + b"\n")


if __name__ == "__main__":
    main()
