import random

import pytest

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.stream import Refused
from tests.sinks.messages import messages

noise = random.Random(1).randbytes  # which no compression shrinks


def refusal(writer, *batches):
    """As (table, row, the whole text)."""
    with pytest.raises(Refused) as raised:
        for batch in batches:
            writer.write(batch)
        writer.commit(b"mark")
    return raised.value.table.name, raised.value.number // 2, str(raised.value)


def goes_on(broker, writer, topic):
    writer.abort()
    writer.write(messages(topic, [b"after"]))
    writer.commit(b"mark")
    return [message.value() for message in broker.read(topic)] == [b"after"]


@pytest.mark.parametrize(("limit", "size"), [(None, 1_100_000), (5000, 6000)])
def test_the_first_record_that_is_too_large_is_blamed(broker, claimed, name, limit, size):
    broker.create(name, 3, {"max.message.bytes": str(limit)} if limit else {})
    values, tables = [noise(500) for _ in range(100)], ["innocent"] * 100
    for row in (40, 41, 70):
        values[row], tables[row] = noise(size + row), "guilty"
    values[20] = bytes(size)  # it is the compressed size that counts
    writer = claimed()
    table, row, text = refusal(writer, messages(name, values, [noise(4) for _ in values], tables))
    assert (table, row) == ("guilty", 40)
    assert f"{size + 44:,} bytes" in text and f"max.message.bytes of {limit or 1_048_588:,}" in text
    assert goes_on(broker, writer, name)


def test_small_records_are_never_too_large_together(broker, claimed, name):
    broker.create(name, 1, {"max.message.bytes": "3000"})
    writer, values = claimed(), [noise(size % 700) for size in range(0, 6000, 50)]
    for start in range(0, len(values), 7):
        writer.write(messages(name, values[start : start + 7]))
    writer.commit(b"mark")
    assert [message.value() for message in broker.read(name)] == values


def test_a_limit_that_was_lowered_meanwhile_blames_no_one(broker, claimed, name):
    writer, batch = claimed(properties={"linger.ms": "1000"}), messages(name, [noise(500) for _ in range(20)])
    writer.write(messages(name, [b"v"]))
    writer.commit(b"mark")
    broker.alter(name, "max.message.bytes", 3000)
    with pytest.raises(Unavailable, match="batch"):
        writer.write(batch)
        writer.commit(b"lost")
    writer = claimed()
    writer.write(batch)
    writer.commit(b"mark")
    assert len(broker.read(name)) == 21


def test_with_a_limit_that_cannot_be_read_a_batch_is_narrowed_down(broker, claimed, name, login):
    broker.create(name, 1, {"max.message.bytes": "3000"})
    broker.permit(name, "TOPIC", name, "WRITE")
    values, slow = [noise(4000 if row == 7 else 500) for row in range(9)], {"linger.ms": "1000"}
    writer = claimed(**login, properties=slow)
    assert refusal(writer, messages(name, values))[:2] == (name, 7)
    writer.abort()
    with pytest.raises(TailraceError, match=r"batch\.size") as raised:
        writer.write(messages(name, values[:7]))
        writer.commit(b"mark")
    assert type(raised.value) is TailraceError
    writer = claimed(**login, properties={**slow, "batch.size": "2800"})
    writer.write(messages(name, values[:7]))
    writer.commit(b"mark")
    assert [message.value() for message in broker.read(name)] == values[:7]


def test_a_record_beyond_the_clients_limit_is_refused(claimed, name):
    writer = claimed(properties={"message.max.bytes": "2000"})
    _, row, text = refusal(writer, messages(name, [b"v", b"v", bytes(3000), b"v"]))
    assert row == 2 and "message.max.bytes" in text


@pytest.mark.parametrize("blind", [False, True], ids=["policy known", "policy unknown"])
def test_a_compacted_topic_refuses_the_first_record_with_no_key(broker, claimed, name, login, blind):
    broker.create(name, 3, {"cleanup.policy": "compact"})
    broker.permit(name, "TOPIC", name, "WRITE", "CREATE", *([] if blind else ["DESCRIBE_CONFIGS"]))
    keys = [None if row in (30, 31, 60) else noise(4) for row in range(100)]
    tables = ["innocent" if key else "keyless" for key in keys]
    spread = [row % 3 for row in range(100)]
    batch = messages(name, [noise(9) for _ in keys], keys, tables, first=200, spread=spread)
    writer = claimed(**login)
    table, row, text = refusal(writer, messages(f"{name}.other", [b"v"] * 100, None), batch)
    assert (table, row) == ("keyless", 130) and "cleanup.policy" in text
    assert goes_on(broker, writer, f"{name}.other")


def test_names_that_kafka_does_not_allow_are_refused(broker, claimed, name):
    broker.create(f"{name}.a")
    writer = claimed()
    for topic in (f"{name}_a", "a space", "__transaction_state", f"{name}-progress"):
        table, row, text = refusal(writer, messages([name, topic, name, topic], [b"v"] * 4))
        assert (table, row) == (topic, 1) and topic in text
        writer.abort()
    assert goes_on(broker, writer, name)


def test_a_user_needs_only_to_write_topics_that_exist(broker, sink, claimed, name, login):
    for topic in ("open", "shown", "hidden"):
        broker.create(f"{name}.{topic}")
    broker.permit(name, "TOPIC", f"{name}.open", "WRITE")
    broker.permit(name, "TOPIC", f"{name}.shown", "DESCRIBE")
    assert sink(**login).check() == []
    writer = claimed(**login)
    for topic, says in (("shown", "Allow Write"), ("hidden", "Allow Write"), ("open.new", "allow Create")):
        table, row, text = refusal(writer, messages([f"{name}.open", f"{name}.{topic}"], [b"v"] * 2))
        assert (table, row) == (f"{name}.{topic}", 1) and says in text
        writer.abort()
    assert goes_on(broker, writer, f"{name}.open")
    assert claimed(**login).mark == b"mark"


@pytest.mark.parametrize("commits", [True, False], ids=["between transactions", "within one"])
def test_a_right_that_is_taken_away_holds_only_its_topic(broker, claimed, name, login, commits):
    broker.permit(name, "TOPIC", name, "WRITE", "CREATE")
    writer, topics = claimed(**login), [name, name, f"{name}.lost", name, f"{name}.lost"]
    writer.write(messages(topics, [b"v"] * 5))
    writer.commit(b"mark") if commits else writer._drain()
    broker.permit(name, "TOPIC", f"{name}.lost", "WRITE", permission="DENY")
    assert refusal(writer, messages(topics, [b"v"] * 5))[:2] == (f"{name}.lost", 2)
    assert goes_on(broker, writer, f"{name}.new")
