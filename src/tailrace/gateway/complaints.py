"""The log. Clients retry without end, so each thing is said once a minute, and few things in all."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tailrace.gateway.cache import Busy
from tailrace.model.errors import TailraceError

_QUIET_SECONDS = 60.0
_MOST = 100  # in that time, of one kind


class Complaints:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._lock = say, threading.Lock()
        self._said: dict[bool, dict[str, float]] = {False: {}, True: {}}

    def say(self, text: str, *, of_client: bool = False) -> bool:
        """What clients do wrong cannot crowd out the rest."""
        now = time.monotonic()
        with self._lock:
            said = {t: at for t, at in self._said[of_client].items() if now < at + _QUIET_SECONDS}
            if text in said or len(said) >= _MOST:
                return False
            self._said[of_client] = said | {text: now}
        self._say(text)
        return True

    @contextmanager
    def about(self, what: str) -> Iterator[None]:
        """Swallows a failure, be it a bug, for it concerns only one request or one table."""
        try:
            yield
        except Busy:
            pass
        except TailraceError as error:
            self.say(f"{what}: {error}")
        except Exception as error:
            if self.say(f"{what}: it failed unexpectedly with {type(error).__name__}. Please report this."):
                logging.getLogger(__name__).exception(what)
