"""Timing Debezium's embedded engine, with any connector, as `ours.Capture` times Tailrace."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.tally import Tally, verify
from tailrace.sandbox.java import ensure_java
from tailrace.sandbox.maven import jars

VERSION = "3.7.1.Final"
_PATIENCE = 300.0

_TUNED = {
    "name": "bench",
    "topic.prefix": "bench",
    "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
    "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
    "max.batch.size": 8192,
    "max.queue.size": 65536,
    "poll.interval.ms": 10,
    "converter.schemas.enable": "false",
    "include.schema.changes": "false",
    "tombstones.on.delete": "false",
    "decimal.handling.mode": "string",
}


class Debezium:
    """Entering notes the log's end. Each `read` takes the changes to `table` made since the one before.

    `connector` is as in `debezium-connector-mysql`, and `properties` need at least `connector.class`.
    Debezium stores an offset only with a record, so `poke` must write a row to another captured table.
    """

    def __init__(
        self,
        folder: Path,
        connector: str,
        properties: Mapping[str, object],
        table: str,
        poke: Callable[[], object],
        version: str = VERSION,
    ) -> None:
        self.name = f"Debezium {version.removesuffix('.Final')} embedded"
        files = {
            "offset.storage.file.filename": folder / "debezium.offsets",
            "schema.history.internal.file.filename": folder / "debezium.history",
        }
        self._settings, self._offsets = folder / "debezium.properties", folder / "debezium.offsets"
        self._properties = {**_TUNED, **files, **properties}
        self.start_afresh({})
        class_path = jars(
            "org.slf4j:slf4j-simple:2.0.17",  # without a binding, a failure is silent
            f"io.debezium:debezium-embedded:{version}",
            f"io.debezium:debezium-connector-{connector}:{version}",
        )
        command = [
            str(ensure_java() / "bin" / "java"),
            *("-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
            *("-cp", os.pathsep.join(map(str, class_path))),
            *(str(Path(__file__).with_name("DebeziumDriver.java")), str(self._settings), table),
        ]
        self._child = Child(self.name, command, folder / "debezium.log")
        self._poke = poke

    def __enter__(self) -> Self:
        self._child.__enter__()
        try:
            self._child.tell(0)
            deadline = time.monotonic() + _PATIENCE
            while self._child.heard("stopped", 0.5) is None:
                if time.monotonic() > deadline:
                    raise self._child.failure("saw no change")
                self._poke()
        except BaseException:
            self._child.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._child.__exit__()

    def start_afresh(self, properties: Mapping[str, object]) -> None:
        """Forget the stored offset, so that further `properties` say where the next read starts."""
        self._offsets.unlink(missing_ok=True)
        lines = (f"{name}={value}\n" for name, value in {**self._properties, **properties}.items())
        self._settings.write_text("".join(lines).replace("\\", "\\\\"))

    def read(self, expected: Tally) -> Usage:
        """From the decoding of the first change until the last is JSON, less the time spent checking it."""
        return self._read(expected)

    def produce(self, expected: Tally, broker: str, topic: str) -> Usage:
        """Likewise, until Kafka has acknowledged the last. Whoever reads the topic checks the values."""
        return self._read(replace(expected, checksum=0), broker, topic)

    def _read(self, expected: Tally, *destination: str) -> Usage:
        self._child.tell(expected.changes, *destination)
        self._child.expect("started", _PATIENCE)
        with Meter(self._child.pid) as meter:
            seconds, checking = map(float, self._child.expect("done"))
        verify(self.name, Tally(*map(int, self._child.expect("stopped", _PATIENCE))), expected)
        return Usage(seconds - checking, meter.usage.cpu - checking, meter.usage.peak)
