"""`tailrace run`, kept running as a service manager would, and its processes."""

import subprocess
import threading
from contextlib import contextmanager, suppress

import psutil

from tailrace.journal.board import TASKS
from tailrace.journal.lease import holders
from tailrace.model.errors import TailraceError
from tests.command import COMMAND
from tests.faults.servers import family, kill


class Pipeline:
    def __init__(self, folder, stdout, environment, cluster):
        self.log = folder / "run.log"
        self.starts = 0
        self._folder, self._stdout, self._environment, self._cluster = folder, stdout, environment, cluster
        self._over = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self):
        self.driver = self._start()
        self._keeper.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._keeper.join()
        kill(family(self.driver.pid))

    @contextmanager
    def rival(self):
        second = self._start()
        try:
            yield second
        finally:
            kill(family(second.pid))
            second.wait()

    def processes(self):
        """The driver's, and on a cluster those of its executors."""
        executors = self._cluster.executors() if self._cluster else []
        return [*family(self.driver.pid), *(process for jvm in executors for process in family(jvm.pid))]

    def executors(self):
        """Under a local master, that is the driver's JVM."""
        return (
            self._cluster.executors()
            if self._cluster
            else self._running("org.apache.spark.deploy.SparkSubmit")
        )

    def workers(self):
        """The Python processes that run tasks, the busy ones alone if there are any."""
        found = self._running("tailrace.pipeline.daemon")
        with suppress(psutil.Error):
            workers = [process for process in found if process.parent() in found]
            return [process for process in workers if process.status() == psutil.STATUS_RUNNING] or workers
        return []

    def capture_tasks(self, journal):
        with suppress(TailraceError):
            pids = {holder.pid for holder in holders(journal.store, TASKS).values()}
            return [process for process in self.processes() if process.pid in pids]
        return []

    def _running(self, argument):
        def has(process):
            with suppress(psutil.Error):
                return argument in process.cmdline()

        return list(filter(has, self.processes()))

    def _start(self):
        self.starts += 1
        with self.log.open("ab") as errors, self._stdout.open("ab", buffering=0) as output:
            output.write(b"|\n")  # ends any half line
            options = {"cwd": self._folder, "env": self._environment, "stdin": subprocess.DEVNULL}
            return subprocess.Popen([*COMMAND, "run"], stdout=output, stderr=errors, **options)

    def _keep(self):
        while not self._over.wait(0.2):
            if self.driver.poll() is not None and not self._over.wait(1):
                self.driver = self._start()
