"""A server as something that can fail. The pipeline reaches it only through its `wire`."""

from contextlib import closing, contextmanager, suppress

import psutil

from tailrace.sandbox.process import HOST
from tests.faults.wire import Wire


def family(pid):
    with suppress(psutil.Error):
        return [root := psutil.Process(pid), *root.children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def frozen(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.resume()


class Wired:
    """`server` is one of the sandbox's. `stack` ends what this starts."""

    def __init__(self, stack, name, server, port=None):
        self.name, self.server = name, server
        self.wire = stack.enter_context(closing(Wire(port or server.port)))

    def through(self, url):
        return url.replace(f"{HOST}:{self.wire.target}", f"{HOST}:{self.wire.port}")

    def processes(self, chance):
        return family(self.server.pid)

    def crash(self, chance):
        """`kill -9`. Gives what starts it again."""
        kill(self.processes(chance))
        self.server.kill()
        return self.server.start
