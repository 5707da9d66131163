"""Leases say who should try a duty, and carry its holder's news. Nothing is safe because of one."""

from __future__ import annotations

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import TracebackType
from urllib.parse import quote, unquote

from tailrace.journal import codec
from tailrace.journal.store import Store
from tailrace.model.errors import Damaged, TailraceError, Unavailable

SECONDS = 10.0
PATIENCE = 60.0  # how long a duty may keep failing before those who wait for it give up
_RENEW_EVERY = 1.0


@dataclass(frozen=True, slots=True)
class Holder:
    id: str
    host: str
    pid: int
    renewed: float
    ready: bool = False  # its start-up work is done
    lag: float | None = None
    error: str = ""  # the passing failure that it is retrying
    failing_since: float | None = None

    def alive(self) -> bool:
        if time.time() > self.renewed + SECONDS:
            return False
        return self.host != _host() or _running(self.pid)  # so a restart after kill -9 need not wait


class Lease:
    """While entered, a thread renews it."""

    def __init__(self, store: Store, duty: str) -> None:
        self._store = store
        self._name = f"leases/{quote(duty, safe='')}.json"
        self._id = uuid.uuid4().hex
        self._released = threading.Event()
        self.error = ""
        self._failing_since: float | None = None
        self.lag: float | None = None
        self._ready = False
        self.lost = False

    def holder(self) -> Holder | None:
        """Who holds it now, if anyone."""
        try:
            holder = codec.load(Holder, self._store, self._name)
        except Damaged:  # it is not synced, so a power cut may leave it empty
            return None
        return holder if holder and holder.alive() else None

    def acquire(self) -> bool:
        if self.holder() is None:
            self._write()
        return self._mine()

    def announce_ready(self) -> None:
        self._ready = True

    def check_patience(self) -> None:
        """Raise the holder's error if it has been failing for long."""
        holder = self.holder()
        if holder and holder.failing_since and time.time() > holder.failing_since + PATIENCE:
            raise Unavailable(holder.error)

    def failing(self, error: TailraceError | None) -> None:
        self.error = str(error or "")
        self._failing_since = (self._failing_since or time.time()) if error else None

    def __enter__(self) -> Lease:
        self._thread = threading.Thread(target=self._renew, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._released.set()
        self._thread.join()
        with suppress(TailraceError):
            if self._mine():
                self._store.delete(self._name)

    def _mine(self) -> bool:
        holder = self.holder()
        return holder is not None and holder.id == self._id

    def _write(self) -> None:
        holder = Holder(
            self._id,
            _host(),
            os.getpid(),
            time.time(),
            self._ready,
            self.lag,
            self.error,
            self._failing_since,
        )
        self._store.replace(self._name, codec.dump(holder), durable=False)

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_EVERY):
            with suppress(TailraceError, OSError):  # the duty itself will meet a full disk, and report it
                holder = self.holder()
                if holder is not None and holder.id != self._id:
                    self.lost = True
                    return
                self._write()


def sweep_leases(store: Store) -> None:
    """Remove those that killed processes left."""
    for name in store.names("leases"):
        if Lease(store, unquote(name.removesuffix(".json"))).holder() is None:
            store.delete(f"leases/{name}")


@cache
def _host() -> str:
    """Equal for two processes only if they see the same process ids."""
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1] != "Z"
    except ProcessLookupError:
        return False
    except OSError:  # another user's process, or no /proc
        return True
