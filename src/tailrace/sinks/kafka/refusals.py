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


def code_of(message: Message) -> int:
    error = message.error()
    return error.code() if error else 0


def suspects_among(failed: Sequence[Message], topics: Mapping[str, Facts | Obstacle]) -> list[Message]:
    """Those of the first partition that refused a batch for its content. The client does not tell which."""
    refused = [each for each in failed if code_of(each) in (*TOO_LARGE, KafkaError.INVALID_RECORD)]
    if not refused:
        return []
    topic, partition, code = refused[0].topic() or "", refused[0].partition(), code_of(refused[0])
    found = [
        each
        for each in refused
        if (each.topic(), each.partition(), code_of(each)) == (topic, partition, code)
    ]
    facts = topics.get(topic)
    if code == KafkaError.INVALID_RECORD and isinstance(facts, Facts) and "compact" in (facts.policy or ""):
        return [each for each in found if each.key() is None][:1] or found
    return found


def blame(
    runs: Sequence[Run],
    failed: Sequence[Message],
    culprit: Message | None,
    topics: Mapping[str, Facts | Obstacle],
) -> Refused | None:
    """The earliest record that is known to be refused. `topics` are as they are after the failure."""
    charges = list(_of_topics(failed, topics))
    if culprit is not None:
        charges.append(_against(culprit, topics.get(culprit.topic() or "")))
    for run in runs:
        found = [(row, each.obstacle) for each in charges if (row := _first(run.records, each)) >= 0]
        if found:
            row, obstacle = min(found, key=lambda pair: pair[0])
            return run.messages.refusal(run.start + row, obstacle.cause, obstacle.remedy)
    return None


def _of_topics(failed: Sequence[Message], topics: Mapping[str, Facts | Obstacle]) -> Iterator[_Charge]:
    # With no right to write, a topic cannot join the transaction, and no message gets an error of its own.
    yield from (_Charge(name, facts) for name, facts in topics.items() if isinstance(facts, Obstacle))
    for topic, code in {(message.topic() or "", code_of(message)) for message in failed}:
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            yield _Charge(topic, denied(topic))
        elif code == KafkaError.TOPIC_EXCEPTION:
            yield _Charge(topic, invalid(topic, "it is not one that clients may write"))


def _against(message: Message, found: Facts | Obstacle | None) -> _Charge:
    topic, key, value = message.topic() or "", message.key(), message.value()
    facts, itself = found if isinstance(found, Facts) else Facts(1), (("key", key), ("value", value))
    if code_of(message) in TOO_LARGE:
        cause = (
            f"a message of {len(key or b'') + len(value or b''):,} bytes is too large for the topic {topic}"
        )
        limit = f" of {facts.largest:,}" if facts.largest else ""
        return _Charge(topic, Obstacle(cause, f"Raise the topic's max.message.bytes{limit}."), itself)
    if key is None and "compact" in (facts.policy or "compact"):
        cause = f"the topic {topic} takes no message without a key, as when it is compacted"
        remedy = "Set its cleanup.policy to delete. A TRUNCATE, or a table with no key, needs that."
        return _Charge(topic, Obstacle(cause, remedy), itself[:1])  # in whichever partition
    cause = f"the broker finds a message invalid for the topic {topic}"
    return _Charge(topic, Obstacle(cause, "Its log says why."), itself)


def _first(records: pa.Table, charge: _Charge) -> int:
    matches = pc.equal(records["topic"], charge.topic)
    for name, value in charge.values:
        column = records[name]
        same = pc.is_null(column) if value is None else pc.equal(column, pa.scalar(value, column.type))
        matches = pc.and_(matches, same)
    return int(pc.index(matches, True).as_py())
