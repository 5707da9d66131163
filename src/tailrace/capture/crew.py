"""Threads that stop together. The first failure stops all, and is raised when the crew ends."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import TypeVar

from tailrace.model.errors import JournalFailure, TailraceError

T = TypeVar("T")
R = TypeVar("R")

_JOIN_SECONDS = 20.0
_AT_ONCE = 16


class Stopped(Exception):
    """The crew is stopping, so what was awaited will not come."""


class Crew:
    def __init__(self) -> None:
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._failure: Exception | None = None

    def start(self, duty: Callable[[], object]) -> None:
        def run() -> None:
            try:
                duty()
            except Stopped:
                pass
            except Exception as error:
                self._failure = self._failure or error
                self.stop()

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """For work that mostly waits, and ends when the crew stops."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                return list(pool.map(work, items))
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        self._stop.set()

    def stopped(self) -> bool:
        return self._stop.is_set()

    def wait(self, seconds: float | None = None) -> None:
        if self._stop.wait(seconds):
            raise Stopped

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.stop()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        if self._failure is not None and (error is None or isinstance(error, Stopped)):
            raise self._failure from None


def contained(error: Exception, what: str) -> TailraceError:
    """One partition's failure as something to report, be it a bug. Raises what concerns them all."""
    if isinstance(error, Stopped | JournalFailure):
        raise error
    if isinstance(error, TailraceError):
        return error
    logging.getLogger(__name__).error("%s failed", what, exc_info=error)
    return TailraceError(
        f"{what} failed unexpectedly with {type(error).__name__}: {error}", "Please report this."
    )


def in_background(work: Callable[[], T]) -> Future[T]:
    """In a daemon thread, so that work which hangs cannot keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
