"""What every sink of messages must do. Subclass `StreamContract`, and give it a `destination` fixture."""

from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from tailrace.journal.plans import Plans
from tailrace.model.errors import ConfigError, Fenced, Unavailable
from tailrace.model.policy import Policy
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.outlets.scheme import fix_scheme
from tailrace.outlets.sending import Sending, begin
from tailrace.plugins import open_stream
from tests.sending import send_due
from tests.sinks.history import History, delete, insert, update

ORDERS, ITEMS = TableId("shop", "orders"), TableId("shop", "items")


class Destination:
    """An empty place for one sink, and how another program reads it. The format is Maxwell's."""

    exactly_once = False  # else a replay may repeat messages, but never changes them
    across_tables = True  # whether `received` shows the order of different tables' messages
    policy = Policy()

    def __init__(self, url, **options):
        self.url, self.options = url, {"format": "maxwell", **options}

    def received(self):
        """The value of each message that a reader sees, parsed, in order."""
        raise NotImplementedError

    def refuse(self):
        """From now on, refuse any row that has the text which this returns."""
        pytest.skip("this destination refuses nothing")

    def relent(self):
        raise NotImplementedError


class Crash(BaseException):
    pass


class Watched:
    """A sink and its writer, which commits whenever it may. `hook` runs before and after each call."""

    def __init__(self, sink, hook, closes=True):
        self._sink, self._hook, self._closes = sink, hook, closes

    def open(self):
        self.writer = self._sink.open()
        self.registry = self.writer.registry
        return self

    def due(self, whole):
        return self.writer.due(whole) or whole

    def close(self):
        if self._closes:
            self.writer.close()

    def __getattr__(self, name):
        def call(*arguments):
            self._hook(f"before {name}")
            result = getattr(self.writer, name)(*arguments)
            self._hook(f"after {name}")
            return result

        return call


class Feed:
    """A journal that is written by hand, and what its sink should have been sent."""

    def __init__(self, track, destination):
        self.history, self.destination = History(track, ORDERS, ITEMS), destination
        self.journal, self.expected, self._keys = track.journal, [], count(1)
        place = {"owner": self.journal.id, "journal": str(self.journal.store.root)}
        self.spec = SinkSpec(
            "out", destination.url, options=destination.options, policy=destination.policy, **place
        )
        self.plans = Plans(self.journal, "out", "messages")

    def commit(self, *tables, text="a"):
        """One transaction, which inserts a row into each."""
        self.history.commit(self._inserts(tables, text))

    def commit_large(self, *fragments):
        self.history.commit_large(*(self._inserts(tables, "a") for tables in fragments))

    def send(self):
        send_due(self.journal, self.spec)

    def send_watched(self, hook, closes=True):
        sink = open_stream(self.spec)
        fix_scheme(self.journal, "out", sink.style, self.spec.url)
        self.watched = Watched(sink, hook, closes)
        Sending(self.journal, "out", sink.style, self.plans.due(self.spec.policy)).write(self.watched)

    def received(self, repeats=False):
        """As (table, type, key). With `repeats`, each must be the same as its first, and is left out."""
        first, found = {}, []
        for value in self.destination.received():
            change = (value["table"], value["type"], value["data"]["id"])
            if not (change in first and repeats and not self.destination.exactly_once):
                found.append(change)
            assert first.setdefault(change, value) == value
        return found

    def assert_complete(self, repeats=False, across_tables=True):
        found, expected = self.received(repeats), self.expected
        if not (across_tables and self.destination.across_tables):
            found, expected = (sorted(each, key=lambda change: change[0]) for each in (found, expected))
        assert found == expected

    def _inserts(self, tables, text):
        changes = [insert(table, next(self._keys), text) for table in tables]
        self.expected += [(table.name, "insert", image[1]) for table, image in changes]
        return changes


def crash_at(number):
    calls = count()

    def hook(point):
        if next(calls) == number:
            raise Crash(point)

    return hook


class StreamContract:
    @pytest.fixture
    def feed(self, track, destination):
        return Feed(track, destination)

    def test_an_unknown_key_is_refused_and_a_sound_setup_passes(self, feed, destination):
        with pytest.raises(ConfigError, match="colour"):
            open_stream(SinkSpec("out", destination.url, options={**destination.options, "colour": "red"}))
        assert list(open_stream(feed.spec).check()) == []

    def test_changes_arrive_once_and_in_order(self, feed):
        feed.commit(ORDERS, ITEMS, ITEMS, ORDERS)
        feed.commit_large([ITEMS, ORDERS], [ORDERS], [ITEMS])
        feed.send()
        feed.history.commit([update(ORDERS, 1, 1), delete(ITEMS, 2)], [delete(ORDERS, 1, "b")])
        feed.expected += [("orders", "update", 1), ("items", "delete", 2), ("orders", "delete", 1)]
        for _ in range(2):
            feed.send()
            feed.assert_complete()

    @pytest.mark.parametrize("closes", [True, False], ids=["failure", "death"])
    def test_a_crash_at_any_point_loses_nothing(self, feed, closes):
        points, abandoned = set(), []
        for number in count():
            feed.commit(ORDERS, ITEMS)
            feed.commit(ITEMS)
            try:
                feed.send_watched(crash_at(number), closes)
                break
            except Crash as crash:
                points.add(str(crash))
            abandoned += [] if closes else [feed.watched.writer]
            feed.send()
            feed.assert_complete(repeats=True)
        assert len(points) == 6
        for writer in [*abandoned, *([] if closes else [feed.watched.writer])]:
            writer.close()
        feed.assert_complete(repeats=True)

    @pytest.mark.parametrize("point", ["before claim", "after claim", "after write", "after commit"])
    def test_a_writer_that_wakes_after_a_rival_does_no_harm(self, feed, point):
        feed.commit(ORDERS, ITEMS)
        feed.commit(ITEMS, ORDERS)
        waiting = [point]

        def freeze(at):
            if at in waiting:
                waiting.clear()
                feed.commit(ORDERS)
                feed.send()

        with suppress(Fenced, Unavailable):
            feed.send_watched(freeze)
        assert not waiting
        feed.commit(ITEMS)
        feed.send()
        feed.assert_complete(repeats=True)

    def test_a_refusal_holds_one_table_until_it_is_resumed(self, feed, destination):
        poison = destination.refuse()
        feed.commit(ORDERS, ITEMS)
        feed.commit(ITEMS, ORDERS)
        before = list(feed.expected)
        feed.commit(ORDERS, text=poison)
        feed.commit(ITEMS, ORDERS)
        feed.commit(ORDERS, text=poison)
        feed.send()
        feed.commit(ORDERS, ITEMS)
        feed.send()
        flowing = Counter(change for change in feed.expected if change in before or change[0] == "items")
        for _ in range(2):  # trying again, with nothing mended, changes nothing
            assert Counter(feed.received(repeats=True)) == flowing
            assert list(feed.plans.refused()) == [("main", ORDERS)]
            begin(feed.journal, feed.spec)
            feed.send()
        destination.relent()
        begin(feed.journal, feed.spec)
        feed.commit(ORDERS, ITEMS)
        feed.send()
        assert feed.plans.refused() == {}
        feed.assert_complete(repeats=True, across_tables=False)
