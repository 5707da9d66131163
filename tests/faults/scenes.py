"""Each scene is one source, some sinks and a way of running Spark. Together they have every real one."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml

from tailrace import buckets
from tailrace.journal import Journal
from tailrace.pipeline.session import _local_python
from tailrace.sandbox.minio import MinioServer
from tests.cluster import CONF, Standalone, bare_environment
from tests.faults import messages, sources, tables
from tests.faults.disk import Disk
from tests.faults.load import Load
from tests.faults.pipeline import Pipeline
from tests.faults.servers import Wired


@dataclass(frozen=True)
class Scene:
    source: type
    sinks: tuple[type, ...]
    share: int  # of the faults
    cluster: bool = False  # a standalone one, with the journal and the lakes on MinIO
    rivals: bool = True  # False where two instances would garble their output


SCENES = {
    "mysql": Scene(sources.MySql, (tables.Delta, messages.Kafka), 24),
    "postgres": Scene(sources.Postgres, (tables.Iceberg, tables.Postgres, messages.Gateway), 24),
    "mariadb": Scene(sources.MariaDb, (tables.Delta, messages.Files, messages.Webhook), 24),
    "vitess": Scene(sources.Vitess, (tables.Iceberg, messages.Producer), 15),
    "cluster": Scene(sources.Postgres, (tables.Delta, tables.Iceberg), 8, cluster=True),
    "catalog": Scene(sources.MariaDb, (tables.Catalog, messages.Stdout), 5, rivals=False),
}


class Place:
    """A scene that is set up. `stack` ends it."""

    def __init__(self, stack, scene, folder, seed, sabotage):
        self.stack, self.scene, self.stdout = stack, scene, folder / "stdout"
        self.source = scene.source(stack)
        self.stage, self.servers = self.source.stage, [self.source]
        self.namespace = self.stage.table("").namespace
        self.conf, self.serve, self.iceberg, self.disk = {"spark.driver.memory": "1g"}, None, {}, None
        ours = [Path(__file__).parents[2], *([Path(__file__).with_name("sabotage")] if sabotage else [])]
        for name in buckets.environment():
            del os.environ[name]
        environment = {"PYTHONPATH": os.pathsep.join(map(str, ours)), "CAMPAIGN_SABOTAGE": sabotage}
        cluster = stack.enter_context(Standalone(folder / "cluster")) if scene.cluster else None
        if cluster:
            environment |= self._on_minio() | {"PYSPARK_PYTHON": _local_python(folder)}  # it starts faster
            self.conf |= CONF
        else:
            self.disk = Disk(folder / "disk")
            self.root = self.disk.folder
        self.sinks = {kind.__name__.lower(): kind(self) for kind in scene.sinks}
        self.servers += [server for sink in self.sinks.values() for server in sink.servers]
        self.journal = Journal.open(f"{self.root}/journal", create=True)
        (folder / "tailrace.yaml").write_text(yaml.safe_dump(self._config(cluster)))
        self.load = stack.enter_context(Load(self.stage, seed))
        environment = bare_environment() | {"TMPDIR": str(folder)} | environment
        self.pipeline = stack.enter_context(Pipeline(folder, self.stdout, environment, cluster))

    def _on_minio(self):
        """This process reaches it directly. Gives the pipeline's variables."""
        server = self.stack.enter_context(MinioServer())
        self.servers.append(wired := Wired(self.stack, "MinIO", server))
        os.environ.update(direct := server.environment())
        self.root = server.bucket()
        self.iceberg = {
            "s3.endpoint": direct["AWS_ENDPOINT_URL"],
            "s3.region": direct["AWS_REGION"],
            "s3.access-key-id": direct["AWS_ACCESS_KEY_ID"],
            "s3.secret-access-key": direct["AWS_SECRET_ACCESS_KEY"],
        }
        return {name: wired.through(value) for name, value in direct.items()}

    def _config(self, cluster):
        sinks = {name: sink.config | {"every": "1s"} for name, sink in self.sinks.items() if sink.config}
        config = {"journal": f"{self.root}/journal", "source": self.stage.url, "sinks": sinks}
        config["spark"] = {"conf": self.conf} | ({"master": cluster.url} if cluster else {})
        return config | ({"serve": self.serve} if self.serve else {})
