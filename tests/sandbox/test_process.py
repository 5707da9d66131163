import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tailrace.model.errors import TailraceError
from tailrace.sandbox import process
from tests.harness import eventually


@pytest.fixture
def log():
    scratch = process.Scratch("test")
    yield scratch.path / "log"
    scratch.remove()
    assert not scratch.path.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")
def test_never_as_root(log):
    process.run(["id", "-u"], log)
    assert int(log.read_text()) != 0


def test_a_failure_quotes_the_log(log):
    server = process.Process(["sh", "-c", "echo hello; echo ERROR no such option"], log)
    with pytest.raises(TailraceError, match="sh ended before it was ready: ERROR no such option"):
        server.wait_until(lambda: False)
    with pytest.raises(TailraceError, match="Cannot run"):
        process.run([log.parent / "missing"], log)


def test_a_server_outlives_the_thread_that_started_it(log):
    with ThreadPoolExecutor(1) as thread:
        server = thread.submit(process.Process, ["sleep", "60"], log).result()
    time.sleep(0.2)
    assert server.running
    server.stop()
    assert not server.running


PARENT = """
import time
from tailrace.sandbox import process
scratch = process.Scratch("test")
log = scratch.path / "log"
server = process.Process(["sh", "-c", "sleep 60 & echo $!; wait"], log)
server.wait_until(log.read_text)
print(scratch.path, server.pid, log.read_text().strip(), flush=True)
time.sleep(60)
"""


def alive(pid):
    try:
        os.kill(pid, 0)
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


def test_nothing_survives_kill_9_of_the_parent():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        folder, *pids = parent.stdout.readline().split()
        assert [alive(int(pid)) for pid in pids] == [True, True]
        parent.kill()
    eventually(lambda: not Path(folder).exists() and not any(alive(int(pid)) for pid in pids), 30)
