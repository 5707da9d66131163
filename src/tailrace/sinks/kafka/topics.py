"""What the cluster says of topics, which are created when they are first needed."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclOperation,
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from tailrace.formats.topics import prefix_of
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.sinks.kafka.link import TICK, Link
from tailrace.sinks.kafka.settings import Settings
from tailrace.sinks.remote.options import revealed

_FRESH_SECONDS = 300
_AT_ONCE = 200
# Small segments, for the one being written is never compacted. Some hosted clusters allow none smaller.
_PROGRESS_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(50 << 20)}
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_BAD_SETTINGS = (KafkaError.INVALID_CONFIG, KafkaError.INVALID_PARTITIONS, KafkaError.INVALID_REQUEST)
_NO_LEADER_YET = (
    *(KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE, KafkaError.OFFSET_NOT_AVAILABLE),
    *(KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError._UNKNOWN_PARTITION),
)


@dataclass(frozen=True, slots=True)
class Facts:
    partitions: int
    largest: int | None = None  # max.message.bytes. None if we may not read the topic's settings
    policy: str | None = None  # cleanup.policy


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why nothing can be written to a topic."""

    cause: str
    remedy: str


def denied(topic: str) -> Obstacle:
    return Obstacle(f"this user may not write to the topic {topic}", "Allow Write on that topic.")


def invalid(topic: str, said: str) -> Obstacle:
    return Obstacle(f"Kafka does not allow the topic {topic}: {said}", "Give it another name with a route.")


class Topics:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._link = settings, Link(settings)
        self._admin = self._link.client(AdminClient, settings.for_admin())
        self.forget()

    def forget(self) -> None:
        self._known: dict[str, Facts] = {}
        self._since = time.monotonic()

    def ensure(self, names: Collection[str], source: str = "") -> dict[str, Facts | Obstacle]:
        """Creates those that are missing. An obstacle is not remembered."""
        if time.monotonic() - self._since > _FRESH_SECONDS:
            self.forget()
        found: dict[str, Facts | Obstacle] = {n: self._known[n] for n in names if n in self._known}
        unknown = [name for name in names if name not in found]
        for start in range(0, len(unknown), _AT_ONCE):
            some = unknown[start : start + _AT_ONCE]
            found |= self.describe(some)
            if missing := [name for name in some if name not in found]:
                found |= self.create(missing, source)
                deadline = time.monotonic() + self._settings.timeout
                while missing := [name for name in missing if name not in found]:  # news takes a moment
                    self._pause(deadline, f"creating the topic {missing[0]}")
                    found |= self.describe(missing)
        self._known |= {name: facts for name, facts in found.items() if isinstance(facts, Facts)}
        return found

    def describe(self, names: Sequence[str]) -> dict[str, Facts | Obstacle]:
        """Leaves out those that do not exist."""
        timeout, found = self._settings.timeout, dict[str, Facts | Obstacle]()
        asked = self._admin.describe_topics(
            TopicCollection(list(names)), include_authorized_operations=True, request_timeout=timeout
        )
        for name, answer in self._answers(asked, "looking up topics").items():
            if not isinstance(answer, KafkaError) and answer.is_internal:
                found[name] = invalid(name, "it is one of its own")
            elif not isinstance(answer, KafkaError):
                allowed = answer.authorized_operations  # not every kind of broker tells
                barred = allowed and not {AclOperation.WRITE, AclOperation.ALL} & set(allowed)
                if barred or answer.partitions:
                    found[name] = denied(name) if barred else Facts(len(answer.partitions))
            elif answer.code() in _DENIED:
                found[name] = denied(name)
            elif answer.code() == KafkaError.TOPIC_EXCEPTION:
                found[name] = invalid(name, self._link.words(answer))
            elif answer.code() not in _NO_LEADER_YET:
                raise self._link.failure(answer, f"looking up the topic {name}")
        if usable := {name: facts for name, facts in found.items() if isinstance(facts, Facts)}:
            resources = [ConfigResource(ResourceType.TOPIC, name) for name in usable]
            configs = self._admin.describe_configs(resources, request_timeout=timeout)
            for resource, answer in self._answers(configs, "reading the settings of topics").items():
                if not isinstance(answer, KafkaError):
                    values = {key: entry.value for key, entry in answer.items()}
                    largest = int(values.get("max.message.bytes") or 0) or None
                    count = usable[resource.name].partitions
                    found[resource.name] = Facts(count, largest, values.get("cleanup.policy"))
                elif answer.code() in _NO_LEADER_YET:
                    del found[resource.name]
        return found

    def create(self, names: Sequence[str], source: str = "", *, pretend: bool = False) -> dict[str, Obstacle]:
        timeout, found = self._settings.timeout, {}
        wanted = [self._new(name, source) for name in names]
        asked = self._admin.create_topics(
            wanted, validate_only=pretend, operation_timeout=timeout, request_timeout=timeout
        )
        for name, answer in self._answers(asked, "creating topics").items():
            if answer is None or (code := answer.code()) == KafkaError.TOPIC_ALREADY_EXISTS:
                continue
            said = self._link.words(answer)
            if code in _DENIED:
                cause = f"the topic {name} does not exist, and this user may not create it"
                found[name] = Obstacle(cause, "Create it, or allow Create on it.")
            elif code == KafkaError.TOPIC_EXCEPTION:
                found[name] = invalid(name, said)
            elif code == KafkaError.POLICY_VIOLATION:
                cause = f"the cluster's policy forbids the topic {name}: {said}"
                found[name] = Obstacle(
                    cause, "Create it, or change 'partitions', 'replicas' or 'topic_config'."
                )
            elif code in _BAD_SETTINGS or (pretend and code == KafkaError.INVALID_REPLICATION_FACTOR):
                raise ConfigError(
                    f"{self._link.name} cannot create topics with the sink's settings: {said}",
                    "Change 'partitions', 'replicas' or 'topic_config'.",
                )
            else:
                raise self._link.failure(answer, f"creating the topic {name}")
        return found

    def progress(self) -> Facts:
        name = self._settings.progress_topic
        facts = self.ensure([name])[name]
        if isinstance(facts, Obstacle):
            raise no_progress(self._settings, facts)
        return facts

    def end(self, topic: str) -> int:
        """Of its first partition, with transactions that are still open."""
        deadline, doing = time.monotonic() + self._settings.timeout, f"finding the end of {topic}"
        while True:
            asked = self._admin.list_offsets(
                {TopicPartition(topic, 0): OffsetSpec.latest()},  # type: ignore[no-untyped-call]
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=self._settings.timeout,
            )
            (answer,) = self._answers(asked, doing).values()
            if not isinstance(answer, KafkaError):
                return int(answer.offset)
            if answer.code() not in _NO_LEADER_YET:
                raise self._link.failure(answer, doing)
            self._pause(deadline, doing)

    def _new(self, name: str, source: str) -> NewTopic:
        settings, style = self._settings, self._settings.style
        if name == settings.progress_topic:
            return NewTopic(name, 1, settings.replicas, config=_PROGRESS_CONFIG)
        config = {key: revealed(value) for key, value in settings.topic_config.items()}
        prefix = prefix_of(style, source) if style.family == "debezium" else None
        if prefix and name in (prefix, f"{prefix}.transaction"):  # their keys repeat, yet each message counts
            config["cleanup.policy"] = "delete"
        single = style.family == "differential" or name == prefix
        return NewTopic(name, 1 if single else settings.partitions, settings.replicas, config=config)

    def _answers(self, asked: Mapping[Any, Future[Any]], doing: str) -> dict[Any, Any]:
        """For each, its result or a `KafkaError`."""
        answers = {}
        for key, future in asked.items():
            while True:
                self._admin.poll(0)
                try:
                    error = future.exception(TICK)
                    break
                except TimeoutError:
                    self._link.check()
            if error and not isinstance(error, KafkaException):
                raise error
            if error and error.args[0].code() in (KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE):
                raise self._link.silence(doing)
            answers[key] = error.args[0] if error else future.result()
        self._link.reached = True
        return answers

    def _pause(self, deadline: float, doing: str) -> None:
        if time.monotonic() > deadline:
            raise self._link.silence(doing)
        time.sleep(0.02)


def no_progress(settings: Settings, obstacle: Obstacle) -> TailraceError:
    return TailraceError(
        f"{settings.subject} cannot keep its progress in Kafka: {obstacle.cause}",
        f"Give it Read and Write on {settings.progress_topic}, with one partition and cleanup.policy=compact,"
        " or name another 'progress_topic'.",
    )
