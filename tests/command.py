"""The `tailrace` command, in a process of its own."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil

COMMAND = [sys.executable, "-m", "tailrace"]


def tailrace(folder, *arguments, expect=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=folder, capture_output=True, text=True, **options
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


class Instance:
    """A command in the background. Leaving the context ends it and all that it started."""

    def __init__(self, folder, *arguments, command=COMMAND, log="instances.log", **options):
        self._log = folder / log
        with self._log.open("ab") as output:
            self.process = psutil.Popen(
                [*command, *map(str, arguments)], cwd=folder, stdout=output, stderr=output, **options
            )
        self._family = {self.process}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def output(self):
        return self._log.read_text()

    def family(self):
        with suppress(psutil.NoSuchProcess):
            self._family |= set(self.process.children(recursive=True))
        return [process for process in self._family if _alive(process)]

    def signal_all(self, number):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def check_running(self):
        assert self.process.poll() is None, self.output()

    def interrupt(self):
        """Ctrl-C. Gives the exit code."""
        self.family()
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)


def _alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
