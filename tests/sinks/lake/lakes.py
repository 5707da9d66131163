"""A lake in a temporary folder or a bucket, of one of three kinds."""

import sys
from pathlib import Path

from tailrace.model.spec import SinkSpec
from tailrace.sinks.lake import DeltaSink, IcebergSink
from tailrace.sinks.lake.cache import Cache
from tailrace.sinks.lake.options import folder_name
from tests.sinks.driver import PAIRS, TABLE, Driver

KINDS = ["delta", "iceberg", "catalog"]


class Lake:
    def __init__(self, kind, folder, **options):
        self.kind, self.root, self.options = kind, Path(folder) / "lake", options
        if kind == "catalog":
            self.options["iceberg_catalog"] = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db"}

    @classmethod
    def at(cls, kind, bucket, **options):
        lake = cls(kind, "", **options)
        lake.root = f"{bucket}/my lake"
        return lake

    def sink(self, owner="a" * 32, name="lake"):
        scheme, sink = ("delta", DeltaSink) if self.kind == "delta" else ("iceberg", IcebergSink)
        return sink(SinkSpec(name, f"{scheme}:{self.root}", options=self.options, owner=owner))

    def driver(self, schema=PAIRS, table=TABLE):
        return Driver(self.sink, schema, table)

    def folder(self, table=TABLE):
        return self.root / folder_name(table.namespace) / folder_name(table.name)

    def version(self, table=TABLE):
        return self.sink()._table(table).load()

    @staticmethod
    def forget():
        """Become a process that has seen nothing yet."""
        for name, module in list(sys.modules.items()):
            if name.startswith("tailrace.sinks.lake"):
                for cache in vars(module).values():
                    if isinstance(cache, Cache):
                        cache.__init__(cache._capacity)
