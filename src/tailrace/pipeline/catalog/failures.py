"""Spark's exceptions as Tailrace's errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors import AnalysisException, PythonException

from tailrace.capture.crew import Stopped
from tailrace.model.errors import TailraceError
from tailrace.pipeline.jobs import Spark

# Spark also reports as a failed analysis a lost race, and a metastore that it cannot reach.
_PASSING = re.compile(r"ALREADY_EXISTS|AlreadyExists|CONCURRENT|CHANGED?_|HiveException|TTransportException")
# What no retry cures, by words of the message.
_REMEDIES = {
    "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION": "Move or delete that folder.",
    "types incompatible with the existing columns": (
        "Set hive.metastore.disallow.incompatible.col.type.changes=false in the metastore,"
        " or drop the table and it will be filled again."
    ),
}


@contextmanager
def explained(cluster: Spark, what: str) -> Iterator[None]:
    try:
        yield
    except (TailraceError, Stopped):
        raise
    except Exception as error:
        said = reason(error)
        failure = cluster.failure(f"{what}: {said}")
        remedy = next((remedy for words, remedy in _REMEDIES.items() if words in said), None)
        if remedy or (isinstance(error, AnalysisException) and not _PASSING.search(said)):
            usual = "Check the table, and the catalog's settings and privileges."
            failure = TailraceError(failure.cause, remedy or usual)
        raise failure from error


def reason(error: Exception) -> str:
    """The one line of an exception that says what happened."""
    lines = [line.strip(": ") for line in str(error).splitlines() if line.strip()]
    if isinstance(error, PythonException):
        lines = [line for line in reversed(lines) if re.match(r"[\w.]+: ", line)]
    told = (line for line in lines if not line.startswith("An error occurred while calling"))
    line = next(told, type(error).__name__)
    return re.sub(r"^([a-z]\w*\.)+(?=[A-Z])| SQLSTATE: \w+;?", "", line)[:500]


@contextmanager
def unless_unmade() -> Iterator[None]:
    """Around a listing of namespaces, which a Hadoop catalog refuses until its folder has been made."""
    try:
        yield
    except Exception as error:
        if "NoSuchNamespaceException" not in reason(error):
            raise
