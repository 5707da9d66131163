"""Which record is to blame, when the broker fails whole batches and the client then purges the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import KafkaError, Message

from tailrace.model.stream import Messages, Refused
from tailrace.sinks.kafka.topics import Facts, Obstacle, denied, invalid

TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


@dataclass(frozen=True, slots=True)
class Run:
    """Rows that were handed to the client."""

    messages: Messages
    start: int
    stop: int

    @property
    def records(self) -> pa.Table:
        return self.messages.records.slice(self.start, self.stop - self.start)


@dataclass(frozen=True, slots=True)
class _Charge:
    """Against the first record of a topic that has these values."""

    topic: str
    obstacle: Obstacle
    values: tuple[tuple[str, bytes | None], ...] = ()


def too_large(topic: str, size: int, facts: Facts | Obstacle | None) -> Obstacle:
    limit = f" of {facts.largest:,}" if isinstance(facts, Facts) and facts.largest else ""
    return Obstacle(
        f"a message of {size:,} bytes is too large for the topic {topic}",
        f"Raise the topic's max.message.bytes{limit}.",
    )


def code_of(message: Message) -> int:
    error = message.error()
    return error.code() if error else 0


def blame(
    runs: Sequence[Run], failed: Sequence[Message], topics: Mapping[str, Facts | Obstacle]
) -> Refused | None:
    """The earliest record that is known to be refused. `topics` are as they are after the failure."""
    charges = list(dict.fromkeys(_charges(failed, topics)))
    for run in runs:
        found = [(row, each.obstacle) for each in charges if (row := _first(run.records, each)) >= 0]
        if found:
            row, obstacle = min(found, key=lambda pair: pair[0])
            return run.messages.refusal(run.start + row, obstacle.cause, obstacle.remedy)
    return None


def _charges(failed: Sequence[Message], topics: Mapping[str, Facts | Obstacle]) -> Iterator[_Charge]:
    # With no right to write, a topic cannot join the transaction, and no message gets an error of its own.
    yield from (_Charge(name, facts) for name, facts in topics.items() if isinstance(facts, Obstacle))
    batch_failed = sum(code_of(message) in TOO_LARGE for message in failed) > 1
    seen = set()
    for message in failed:
        topic, code, key, value = message.topic() or "", code_of(message), message.key(), message.value()
        if (place := (topic, message.partition(), code)) in seen:  # a partition's reports come in order
            continue
        seen.add(place)
        itself = (("key", key), ("value", value))
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            yield _Charge(topic, denied(topic))
        elif code == KafkaError.TOPIC_EXCEPTION:
            yield _Charge(topic, invalid(topic, "it is not one that clients may write"))
        elif code in TOO_LARGE and not batch_failed:
            yield _Charge(
                topic, too_large(topic, len(key or b"") + len(value or b""), topics.get(topic)), itself
            )
        elif code == KafkaError.INVALID_RECORD:  # the rest of its batch has another code
            facts = topics.get(topic)
            policy = facts.policy if isinstance(facts, Facts) else None
            if key is None and "compact" in (policy or "compact"):
                cause = f"the topic {topic} takes no message without a key, as when it is compacted"
                remedy = "Set its cleanup.policy to delete. A TRUNCATE, or a table with no key, needs that."
                yield _Charge(topic, Obstacle(cause, remedy), itself[:1])
            else:
                cause = f"the broker finds a message invalid for the topic {topic}"
                yield _Charge(topic, Obstacle(cause, "Its log says why."), itself)


def _first(records: pa.Table, charge: _Charge) -> int:
    matches = pc.equal(records["topic"], charge.topic)
    for name, value in charge.values:
        column = records[name]
        same = pc.is_null(column) if value is None else pc.equal(column, pa.scalar(value, column.type))
        matches = pc.and_(matches, same)
    return int(pc.index(matches, True).as_py())
