"""The sink, its checks, and the clients that a process keeps from one plan to the next."""

from __future__ import annotations

import atexit
import os
import uuid
from collections.abc import Iterator, Sequence

from tailrace.model.errors import TailraceError
from tailrace.model.names import is_loopback
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec
from tailrace.sinks.kafka.registry import SchemaRegistry
from tailrace.sinks.kafka.settings import settings_of
from tailrace.sinks.kafka.topics import Facts, Obstacle, Topics, no_progress
from tailrace.sinks.kafka.writer import Clients, KafkaWriter
from tailrace.sinks.remote.http import in_the_clear

_KEPT = 16
# By process and transactional id. A writer takes its clients out, so no two ever share them.
_idle: dict[tuple[int, str], Clients] = {}


class KafkaSink:
    at_driver = False
    tunnels = True

    def __init__(self, spec: SinkSpec) -> None:
        self._settings = settings_of(spec)
        self.style = self._settings.style
        self._named = bool(spec.owner or spec.options.get("transactional_id"))  # else its ids are yet to come

    def check(self) -> Sequence[Finding]:
        findings: list[Finding] = []
        for part in (self._check_cluster, self._check_registry):
            try:
                for finding in part():
                    findings.append(finding)
            except TailraceError as error:
                findings.append(Finding(error.cause, error.remedy))
        return findings

    def open(self) -> KafkaWriter:
        settings = self._settings
        clients = _idle.pop((os.getpid(), settings.transactional_id), None)
        if clients is None or clients.settings != settings:
            registry = SchemaRegistry(settings) if settings.registry else None
            clients = Clients(settings, Topics(settings), registry)
        return KafkaWriter(clients, _keep)

    def _check_cluster(self) -> Iterator[Finding]:
        """Creates nothing, and fences no one."""
        settings, properties = self._settings, self._settings.for_admin()
        hosts = (host.rpartition(":")[0] or host for host in settings.hosts.split(","))
        login = (properties["security.protocol"].lower(), properties.get("sasl.mechanism", "").upper())
        if login == ("sasl_plaintext", "PLAIN") and not all(map(is_loopback, hosts)):
            yield Finding(
                f"The password goes to {settings.hosts} in the clear", "Add 'tls: true'.", fatal=False
            )
        topics, name = Topics(settings), settings.progress_topic
        facts = topics.describe([name]).get(name) or topics.create([name], pretend=True).get(name)
        if isinstance(facts, Obstacle):
            error = no_progress(settings, facts)
            yield Finding(error.cause, error.remedy, fatal=self._named)
        elif isinstance(facts, Facts) and facts.policy not in (None, "compact"):
            problem = f"The progress topic {name} is not only compacted, so its last record can expire"
            yield Finding(problem, "Set its cleanup.policy to compact.", fatal=False)
        # Under the progress topic's name, which the same ACLs are the likeliest to cover.
        topics.create([f"{name[:200]}-{uuid.uuid4().hex}"], pretend=True)

    def _check_registry(self) -> Iterator[Finding]:
        if self._settings.registry:
            registry = SchemaRegistry(self._settings)
            if registry.url.auth and in_the_clear(registry.url):
                yield Finding(
                    f"The password goes to {registry.url.netloc} in the clear", "Use https://.", False
                )
            registry.check()


def _keep(clients: Clients) -> None:
    process = os.getpid()
    _idle[process, clients.settings.transactional_id] = clients
    for key in [key for key in list(_idle) if key[0] == process][:-_KEPT]:
        _idle.pop(key, None)


@atexit.register
def disconnect() -> None:
    """The clients' threads must end before the interpreter does."""
    for key in [key for key in list(_idle) if key[0] == os.getpid()]:
        _idle.pop(key, None)
