"""The gateway is killed at random while a group reads, and while the journal grows past checkpoints."""

import pickle
import random
import subprocess
import sys
import threading
import time

import pytest

from tailrace.gateway.schemas import Schemas
from tailrace.model.schema import TableId
from tests import streams
from tests.gateway.support import Feed, Gateway
from tests.gateway.test_reading import at_random
from tests.harness import eventually

TABLES = [TableId("db", f"t{number}") for number in range(6)]


@pytest.mark.campaign
def test_a_group_misses_nothing_and_an_offset_always_has_the_same_record(tmp_path):
    feed, chance = Feed(tmp_path, tables=TABLES), random.Random(8)
    gateway, seen, faults, done = Gateway(feed.journal, "debezium-avro"), {}, [], threading.Event()

    def start():
        child = subprocess.Popen([sys.executable, "-m", "tailrace.gateway.child"], 0, stdin=subprocess.PIPE)
        child.stdin.write(pickle.dumps((feed.journal, gateway.spec)))
        return child

    def consume():
        # An offset that was out of range, as after a lower end, would be an error.
        def from_the_start(consumer, lanes):
            for lane in (lanes := consumer.committed(lanes)):
                lane.offset = max(0, lane.offset)
            consumer.assign(lanes)

        options = {"auto_commit_interval_ms": 200, "auto_offset_reset": "error"}
        with gateway.consumer("g", partition_assignment_strategy="roundrobin", **options) as consumer:
            consumer.subscribe([f"main.{table}" for table in TABLES], on_assign=from_the_start)
            while not done.is_set():
                for message in consumer.consume(1000, 0.05):
                    place, record = (message.topic(), message.offset()), (message.key(), message.value())
                    if message.error() or seen.setdefault(place, record) != record:
                        faults.append(message.error() or place)

    child, members = start(), [threading.Thread(target=consume) for _ in range(2)]
    try:
        for member in members:
            member.start()
        for _ in range(8):
            for _ in range(chance.randrange(100, 300)):
                at_random(feed, chance, 1, TABLES)
                time.sleep(0.01)
            with child:
                child.kill()
            child = start()
        records = streams.records(feed.track, gateway.spec.style, Schemas(feed.journal.store))
        wanted = {(r["topic"], r["number"]): (r["key"], r["value"]) for r in records if r["topic"] != "main"}
        eventually(lambda: faults or len(seen) >= len(wanted))
    finally:
        done.set()
        for member in members:
            member.join()
        with child:
            child.kill()
    assert faults == [] and seen == wanted
