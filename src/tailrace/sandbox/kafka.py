"""A throwaway Kafka on loopback: one node that is both broker and controller."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from tailrace.sandbox import conda, maven, process
from tailrace.sandbox.certificates import Authority
from tailrace.sandbox.java import ensure_java
from tailrace.sandbox.ports import free_ports
from tailrace.sandbox.process import HOST, Process, Scratch
from tailrace.sandbox.server import Server

USER = "tailrace"

_PROTOCOLS = ("PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL", "SSL")
_QUICK_START = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xverify:none")
_LOGIN = "org.apache.kafka.common.security.{}LoginModule required"
_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in _PROTOCOLS)]),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    "ssl.keystore.type": "PEM",
    "ssl.truststore.type": "PEM",
    "listener.name.ssl.ssl.client.auth": "required",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "auto.create.topics.enable": "false",
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}


class KafkaServer(Server):
    """`addresses` has a listener for each security protocol. That of SSL needs a client's certificate.

    A client of the plain one, which is `address`, may do anything. Others need ACLs. `USER` logs in by
    PLAIN with `password`; SCRAM's users are made through the admin API.
    """

    def __init__(
        self,
        version: str = "4.4.0",
        settings: Mapping[str, object] | None = None,
        folder: Path | None = None,
        *,
        tuned: bool = False,  # for a benchmark: slower to start, faster to run
    ) -> None:
        jars = maven.jars(f"org.apache.kafka:kafka_2.13:{version}", "org.slf4j:slf4j-simple:1.7.36")
        options = ("-Xmx1g",) if tuned else _QUICK_START
        # The command that runs a class with Kafka's jars, its client's among them.
        self.java = [str(ensure_java() / "bin" / "java"), *options, "-cp", os.pathsep.join(map(str, jars))]
        self._version, self.settings = version, dict(settings or {})
        super().__init__("kafka", folder)
        self._controller, *others = free_ports(len(_PROTOCOLS))
        self.addresses = {
            name: f"{HOST}:{port}" for name, port in zip(_PROTOCOLS, (self.port, *others), strict=True)
        }
        self.address = self.addresses["PLAINTEXT"]
        self.password = secrets.token_hex(16)

    @cached_property
    def authority(self) -> Authority:
        return Authority(self.folder / "tls")

    def _template(self) -> Path:
        def build(folder: Path) -> None:
            scratch = Scratch("kafka")
            try:
                settings = self._write_settings(scratch.path, {})
                tool = ["kafka.tools.StorageTool", "format", "--cluster-id", "dGFpbHJhY2Utc2FuZGJveA"]
                process.run([*self.java, *tool, "--config", settings], scratch.path / "format.log")
                shutil.copytree(scratch.path / "data", folder, dirs_exist_ok=True)
            finally:
                scratch.remove()

        return conda.cached(f"kafka-{self._version}-data", build)

    def _launch(self) -> Process:
        store = self.authority.path.with_name("store.pem")
        store.write_bytes(b"".join(path.read_bytes() for path in self.authority.issue("broker")))
        process.hand_over(store.parent)
        secure: dict[str, object] = {
            "ssl.keystore.location": store,
            "ssl.truststore.location": self.authority.path,
        }
        for listener in ("listener.name.sasl_plaintext", "listener.name.sasl_ssl"):
            plain = f'{_LOGIN.format("plain.Plain")} user_{USER}="{self.password}";'
            secure[f"{listener}.plain.sasl.jaas.config"] = plain
            for bits in (256, 512):
                secure[f"{listener}.scram-sha-{bits}.sasl.jaas.config"] = _LOGIN.format("scram.Scram") + ";"
        settings = self._write_settings(self.folder, {**secure, **self.settings})
        self._log.unlink(missing_ok=True)
        quiet = ["defaultLogLevel=warn", "log.kafka.server.KafkaRaftServer=info"]
        logging = [f"-Dorg.slf4j.simpleLogger.{setting}" for setting in quiet]
        return Process([*self.java, *logging, "kafka.Kafka", settings], self._log)

    def _answers(self) -> bool:
        return b"Kafka Server started" in self._log.read_bytes()

    @property
    def _log(self) -> Path:
        return self.folder / "kafka.log"

    def _write_settings(self, folder: Path, more: Mapping[str, object]) -> Path:
        listeners = {**self.addresses, "CONTROLLER": f"{HOST}:{self._controller}"}
        settings = {
            **_SETTINGS,
            "log.dirs": folder / "data",
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "controller.quorum.voters": f"1@{listeners['CONTROLLER']}",
            **more,
        }
        path = folder / "server.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        path.chmod(0o644)
        return path
