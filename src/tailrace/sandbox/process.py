"""Running a server so that it cannot outlive us, and as an ordinary user when we are root.

A guard is a shell that waits for the end of a pipe which only we hold, so it wakes however we die.
Linux's PDEATHSIG would not do: it fires when the starting *thread* ends, and misses grandchildren.
"""

from __future__ import annotations

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tailrace.model.errors import TailraceError

HOST = "127.0.0.1"

Command = Sequence[str | Path]


def listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def as_ordinary_user() -> dict[str, Any]:
    """Arguments that make `subprocess` run a program as `nobody` if we are root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(folder: Path) -> None:
    """Give a folder and all in it to the user that servers run as."""
    if owner := as_ordinary_user():
        for path in (folder, *folder.rglob("*")):
            os.chown(path, owner["user"], owner["group"], follow_symlinks=False)


def _guard(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """A shell, leading a new process group, that runs `script` once we are gone."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT QUIT TERM; read _; {script}", "tailrace-guard", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        process_group=0,
    )


class Scratch:
    """A folder for a server, gone after `remove` or our death. Its path is short enough for a Unix socket."""

    def __init__(self, name: str) -> None:
        # Root's TMPDIR may be closed to others.
        usable = os.geteuid() != 0 and len(tempfile.gettempdir()) <= 40
        self.path = Path(tempfile.mkdtemp(prefix=f"tailrace-{name}-", dir=None if usable else "/tmp"))
        hand_over(self.path)
        # Twice, because a server that is still shutting down may write again.
        self._guard = _guard('sleep 1; rm -rf -- "$1"; sleep 15; rm -rf -- "$1"', str(self.path))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        with self._guard as guard, suppress(ProcessLookupError):
            if guard.returncode is None:
                os.killpg(guard.pid, signal.SIGKILL)


class Process:
    """A running program and its children. Output is appended to `log`, whose folder is the working one.

    `env` adds to our environment. `stop_signal` asks for a clean shutdown: it is sent by `stop`, and to
    the whole process group if we die, ten seconds ahead of SIGKILL. `as_us` is for a program that an
    ordinary user may be unable to reach, such as our own interpreter.
    """

    def __init__(
        self,
        command: Command,
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
        as_us: bool = False,
    ) -> None:
        self.name = Path(command[0]).name
        self.log = log
        self._stop_signal = stop_signal
        self._guard = _guard('kill -s "$1" 0; sleep 10; kill -s KILL 0', stop_signal.name.removeprefix("SIG"))
        try:
            with open(log, "ab") as output:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=log.parent,
                    env={**os.environ, "HOME": str(log.parent), "TMPDIR": str(log.parent), **(env or {})},
                    process_group=self._guard.pid,
                    **({} if as_us else as_ordinary_user()),
                )
        except OSError as error:
            with self._guard as guard:
                guard.kill()
            raise TailraceError(
                f"Cannot run {command[0]} in {log.parent}: {error.strerror}",
                "Both must be open to an ordinary user; TAILRACE_CACHE says where programs are installed.",
            ) from error
        self.pid = self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait_until(self, ready: Callable[[], object], timeout: float = 180) -> None:
        """Return once `ready()` is true. If the program ends or the time passes first, kill it and raise."""
        deadline = time.monotonic() + timeout
        try:
            while not ready():
                if not self.running:
                    raise self._failure("ended before it was ready")
                if time.monotonic() > deadline:
                    raise self._failure(f"was not ready after {timeout:g} s")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def wait(self, timeout: float = 300) -> None:
        """Return once the program has ended well."""
        try:
            if code := self._process.wait(timeout):
                raise self._failure(f"failed with exit code {code}")
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not finish in {timeout:g} s") from None
        finally:
            self.kill()

    def stop(self, timeout: float = 60) -> None:
        """Ask for a clean shutdown, then kill whatever is left."""
        try:
            self._process.send_signal(self._stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """A crash: SIGKILL to the program and its children."""
        with self._guard as guard, suppress(ProcessLookupError):
            if guard.returncode is None:  # until the guard is reaped, no other group can have its id
                os.killpg(guard.pid, signal.SIGKILL)
        self._process.kill()  # it may have left the group
        self._process.wait()

    def _failure(self, what: str) -> TailraceError:
        lines = self.log.read_text(errors="replace").splitlines()[-40:]
        errors = [line for line in lines if "ERROR" in line or "FATAL" in line]
        return TailraceError(
            f"{self.name} {what}: {' | '.join(errors[:3] or lines[-3:]) or 'it said nothing'}"
        )


def run(command: Command, log: Path, *, env: Mapping[str, str] | None = None, timeout: float = 300) -> None:
    """Run a set-up program, such as `initdb`, to its end as the user that servers run as."""
    Process(command, log, env=env).wait(timeout)
