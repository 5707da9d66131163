"""PySpark's worker daemon, with our code loaded before it forks. Spark runs this with `python -m`."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from pyspark import daemon

import tailrace.pipeline.runner
import tailrace.pipeline.views.computing  # noqa: F401
from tailrace.capture.task import reuse_freed_memory
from tailrace.pipeline.session import PLUGINS

_SAFE_TO_FORK = {
    "mysql": "tailrace.sources.mysql",
    "mariadb": "tailrace.sources.mysql",
    "postgres": "tailrace.sources.postgres",
    "delta": "tailrace.sinks.lake.delta.version",
    "iceberg": "tailrace.sinks.lake.iceberg.folder",
}

if __name__ == "__main__":
    if sys.argv[1:] in ([], ["pyspark.worker"]):  # the others only plan
        for scheme in _SAFE_TO_FORK.keys() & os.environ.get(PLUGINS, "").split(","):
            with suppress(ImportError):  # a task will say what is missing
                import_module(_SAFE_TO_FORK[scheme])
    reuse_freed_memory()
    gc.freeze()  # a worker collects after every task, and need not walk all that was imported
    daemon.manager()  # type: ignore[no-untyped-call]
