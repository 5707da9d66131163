import json
import logging
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tailrace import Change, ChangeRefused, Producer
from tailrace.journal.plans import Plans
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError, Unavailable
from tailrace.model.policy import Policy
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import Secret, SinkSpec
from tailrace.outlets.sending import begin
from tailrace.sinks.producer import ProducerSink, changes, shelf, sink
from tests import memory
from tests.sending import send_due
from tests.sinks.history import History, delete, insert, update
from tests.streams import records

A, B = TableId("db", "a"), TableId("db", "b")


class Recorder(Producer):
    """Reads its transactions only when it flushes. An option named like a method is called first."""

    def open(self, options):
        self.options, self.written, self.calls = options, [], options["log"].calls
        self.note("open")

    def write(self, transaction):
        self.note("write", transaction)
        self.written.append(transaction)

    def flush(self):
        self.note("flush", self.written)
        self.options["log"].flushed += [(each, list(each), list(each.messages())) for each in self.written]
        self.written = []

    def close(self):
        self.note("close")

    def note(self, method, *given):
        self.calls.append(method)
        self.options.get(method, lambda *_: None)(*given)


class Log:
    def __init__(self):
        self.calls, self.flushed = [], []

    def keys(self):
        return [[(c.table_name, c.key["id"]) for c in listed] for _, listed, _ in self.flushed]

    def changes(self):
        return [change for _, listed, _ in self.flushed for change in listed]


@pytest.fixture
def history(track):
    return History(track, A, B)


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def send(track, log):
    def send(settings=(), routes=(), **options):
        given = {"options": {"log": log, **options}, **dict(settings)}
        spec = SinkSpec("mine", f"python:{__name__}:Recorder", options=given, policy=Policy(routes=routes))
        begin(track.journal, spec)
        send_due(track.journal, spec)

    return send


def test_transactions_come_whole_and_in_source_order(history, send, log):
    history.commit([insert(B, 1), insert(A, 1), update(B, 1, 2)], [delete(A, 1)])
    history.commit_large([insert(A, 5), insert(B, 5)], [insert(B, 6)], [insert(A, 6)])
    history.truncate(B)
    send()
    assert log.calls == ["open", *["write"] * 4, "flush", "close"]
    assert [(t.id, len(t), t.source, t.snapshot, t.commit_time) for t, _, _ in log.flushed] == [
        (name, count, "main", False, datetime(2026, 1, 2, tzinfo=UTC))
        for name, count in (("1", 3), ("2", 1), ("3", 4), ("4", 1))
    ]
    assert [(c.id, c.op, c.key) for c in log.changes()] == [
        ("main:db.b:0", "insert", {"id": 1}),
        ("main:db.a:0", "insert", {"id": 1}),
        ("main:db.b:2", "update", {"id": 2}),
        ("main:db.a:2", "delete", {"id": 1}),
        ("main:db.a:4", "insert", {"id": 5}),
        ("main:db.b:6", "insert", {"id": 5}),
        ("main:db.b:8", "insert", {"id": 6}),
        ("main:db.a:6", "insert", {"id": 6}),
        ("main:db.b:10", "truncate", None),
    ]
    assert log.changes()[2] == Change(
        id="main:db.b:2",
        number=2,
        table="db.b",
        database="db",
        table_name="b",
        topic="main.db.b",
        op="update",
        key={"id": 2},
        before={"id": 1, "a": "a", "b": 0},
        after={"id": 2, "a": "b", "b": 0},
    )
    assert (log.changes()[3].after, log.changes()[0].before) == (None, None)
    with pytest.raises(RuntimeError, match="after the flush"):
        list(log.flushed[0][0])
    send()
    assert log.calls.count("open") == 1


def test_a_truncate_stays_in_its_transaction(history, send, log):
    row = memory.changes((Op.INSERT, 1, "a", 0), table=A)
    history.write(row, events.Truncated(A, memory.transaction()), row)
    send()
    assert [[c.op for c in listed] for _, listed, _ in log.flushed] == [["insert", "truncate", "insert"]]


def test_a_snapshot_comes_in_chunks_with_its_markers(history, send, log):
    history.snapshot(TableId("db", "c"), [1, 2], [3])
    send({"format": "maxwell"})
    assert [(t.id, t.snapshot, [c.op for c in listed]) for t, listed, _ in log.flushed] == [
        (None, True, ["read", "read"]),
        (None, True, ["read"]),
    ]
    assert [[json.loads(m.value)["type"][10:] for m in messages] for _, _, messages in log.flushed] == [
        ["start", "insert", "insert"],
        ["insert", "complete"],
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"format": "maxwell"},
        {"format": "flat"},
        {"format": "debezium"},
        {"format": "debezium", "transaction_topic": True, "schema_topic": True},
    ],
    ids=str,
)
def test_messages_are_the_formats_own(history, send, log, settings, monkeypatch):
    for module in (changes, shelf):
        monkeypatch.setattr(module, "BLOCK", 2)
    history.commit([insert(B, 1), insert(A, 1), update(B, 1, 2)], [delete(A, 1), update(B, 2, 2, "b", "c")])
    history.commit_large([insert(A, 5), insert(B, 5)], [delete(B, 5)])
    send(settings)
    expected = records(history.track, ProducerSink(SinkSpec("s", "python:a:B", options=settings)).style)
    assert [(m.topic, m.key, m.value, m.headers) for _, _, listed in log.flushed for m in listed] == [
        (r["topic"], r["key"], r["value"], {h["key"]: h["value"] for h in r["headers"] or ()})
        for r in expected
    ]
    for _, listed, messages in log.flushed:
        assert [m for c in listed for m in c.messages] == [m for m in messages if ".db." in m.topic]
    assert all({m.topic for m in c.messages} == {c.topic} for c in log.changes())
    if settings["format"] == "debezium":  # a moved key, and a delete with its tombstone
        assert [len(c.messages) for c in log.changes()] == [1, 1, 3, 2, 1, 1, 1, 2]


def test_a_routes_columns_are_in_rows_and_keys(track, send, log):
    tenant = TableId("shop_7", "orders")
    history = History(track, tenant)
    history.commit([insert(tenant, 1)])
    history.truncate(tenant)
    send(routes=(Route("shop_{tenant}.{table}", "saas.{table}"),))
    assert [(c.topic, c.key, c.after) for c in log.changes()] == [
        ("saas.orders", {"tenant": "7", "id": 1}, {"tenant": "7", "id": 1, "a": "a", "b": 0}),
        ("saas.orders", {"tenant": "7"}, None),
    ]


def test_values_are_pythons_and_each_reading_gets_its_own(track, send, log):
    moment = datetime(2031, 3, 4, 10, tzinfo=UTC)
    kinds = ["decimal(5,2)", "binary", "date", "timestamptz", "list<date>"]
    schema = Schema.of([Column(kind, kind, "") for kind in kinds], [])
    usual = [Decimal("1.50"), b"\xff", date(1, 1, 1), moment, [date.max, None]]
    History(track, A, schema=schema).commit(
        [(A, (Op.INSERT, *usual)), (A, (Op.INSERT, None, None, -719893, 253402300800_000001, [2932897]))]
    )

    def spoil(transaction):
        for change in transaction:
            change.after["list<date>"].clear()
            change.after.clear()

    send(write=spoil)
    assert [(c.key, list(c.after.values())) for c in log.changes()] == [
        (None, usual),
        (None, [None, None, "-001-01-01", "10000-01-01T00:00:00.000001Z", ["10000-01-01"]]),
    ]


def test_a_large_transaction_waits_in_a_file(history, send, log, monkeypatch, tmp_path):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 1)
    monkeypatch.setattr(sink, "FLUSH_BYTES", 1)
    history.commit_large(*([insert(A, 2000 * part + i) for i in range(1500)] for part in range(4)))
    history.commit([insert(B, 1)])
    expected = [[("a", 2000 * part + i) for part in range(4) for i in range(1500)], [("b", 1)]]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(Unavailable, match=r"Cannot keep a large transaction in .*missing.*TMPDIR"):
        send({"format": "maxwell"})
    (tmp_path / "missing").mkdir()

    def in_threads(transaction):
        with ThreadPoolExecutor(3) as threads:
            one, *others = threads.map(list, [transaction] * 3)
        assert others == [one, one]

    send({"format": "maxwell"}, write=in_threads)
    assert log.keys() == expected
    assert log.calls == ["open", "write", "flush", "write", "flush", "close"]
    assert not list((tmp_path / "missing").iterdir())


@pytest.mark.parametrize("method", ["open", "write", "flush"])
@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_a_failure_names_the_line_and_is_tried_again(history, send, log, method, error, monkeypatch):
    monkeypatch.setenv("THE_PASSWORD", "hunter\\2")
    history.commit([insert(A, 1)])

    def fail(*_):
        raise error("no entry for hunter\\2, or " + repr("hunter\\2"))

    with pytest.raises(Unavailable) as caught:
        send(**{method: fail}, deep=[{"password": Secret("THE_PASSWORD")}])
    line = fail.__code__.co_firstlineno + 1
    assert caught.value.cause == (
        f"The producer {__name__}:Recorder failed in {method} at {__file__}:{line}:"
        f" {error.__name__}: no entry for ***, or '***'"
    )
    assert log.calls[-1] == ("open" if method == "open" else "close")
    send()
    assert log.keys() == [[("a", 1)]]


def test_what_was_flushed_does_not_come_again(history, send, log, monkeypatch, caplog):
    monkeypatch.setattr(sink, "FLUSH_BYTES", 1)
    for key in range(3):
        history.commit([insert(A, key)])
    with pytest.raises(Unavailable, match=r"in write at .*test_producer.py:\d+: JSONDecodeError"):
        send(write=lambda transaction: transaction.id == "2" and json.loads("{"))
    with caplog.at_level(logging.WARNING):
        send(close=lambda: 1 / 0)
    assert log.keys() == [[("a", key)] for key in range(3)]
    assert "failed in close" in caplog.text


@pytest.mark.parametrize("method", ["write", "flush"])
def test_a_refusal_holds_one_table_from_that_change(history, send, log, method):
    history.commit([insert(A, 1), insert(B, 1)], [insert(A, 2), insert(B, 2)], [insert(A, 3)], [insert(B, 3)])

    def refuse(given):
        for transaction in given if method == "flush" else [given]:
            for change in transaction:
                if (change.table, change.key) == ("db.a", {"id": 2}):
                    raise ChangeRefused(change, "it is too heavy")

    send(**{method: refuse})
    assert log.keys() == [[("a", 1), ("b", 1)], [("b", 2)], [("b", 3)]]
    assert [call for call in log.calls if call in ("open", "close")] == ["open", "close"] * 2
    ((name, (cause, _)),) = Plans(history.journal, "mine").refused().items()
    assert name == ("main", A)
    assert cause.endswith("refused the change main:db.a:2: it is too heavy")
    send()
    assert log.keys()[3:] == [[("a", 2)], [("a", 3)]]


@pytest.mark.parametrize("flushed", [False, True])
def test_only_an_unflushed_change_can_be_refused(history, send, log, flushed):
    history.commit([insert(A, 1)])
    send()
    history.commit([insert(A, 2)])

    def refuse(_):
        raise ChangeRefused(log.changes()[0] if flushed else "a text", "no")

    with pytest.raises(Unavailable, match="no change since its last flush"):
        send(write=refuse)


def test_options_are_revealed_and_copied(history, send, monkeypatch):
    monkeypatch.setenv("THE_PASSWORD", "hunter2")
    seen = []
    monkeypatch.setattr(Recorder, "note", lambda self, *_: seen.append(self.options["deep"]))
    history.commit([insert(A, 1)])
    send(deep=[{"password": Secret("THE_PASSWORD"), "tries": 3}])
    assert seen[0] == [{"password": "hunter2", "tries": 3}]


GOOD = """class P:
    def open(self, options): pass
    def write(self, transaction): pass
    def flush(self): pass
    def close(self): pass
"""


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (GOOD, None),
        (GOOD.replace("    def flush(self)", "    @staticmethod\n    def flush()"), None),
        (None, "There is no Python module"),
        ("P = 1", ".py has no class P"),
        ("\nimport a_package_that_is_missing", ".py:2: ModuleNotFoundError"),
        ("class P(:", "SyntaxError"),
        ("raise SystemExit", ".py:1: SystemExit"),
        (
            GOOD.replace("flush", "flsh").replace("close", "end"),
            "has no method flush, and has no method close",
        ),
        (
            "import tailrace\n" + GOOD.replace("P:", "P(tailrace.Producer):").replace("flush", "f"),
            "no method flush",
        ),
        (GOOD.replace("def write", "async def write"), "has an async write"),
        (GOOD.replace("flush(self): pass", "flush(self): yield"), "has a flush that yields"),
        (GOOD.replace("self, options", "self"), "cannot be called as open(options)"),
    ],
)
def test_check(tmp_path, monkeypatch, code, problem):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = f"m{uuid.uuid4().hex}"
    if code:
        (tmp_path / f"{module}.py").write_text(code)
    found = ProducerSink(SinkSpec("mine", f"python:{module}:P", options={"folder": str(tmp_path)})).check()
    assert [problem in finding.problem and bool(finding.fix) for finding in found] == [True] * bool(problem)


@pytest.mark.parametrize(
    ("url", "options", "said"),
    [
        *(
            (url, {}, "does not name a Python class")
            for url in ("python:a.B", "python:./a.py:B", "python::B")
        ),
        ("python:a:B", {"options": ["x"]}, "not a mapping"),
        ("python:a:B", {"option": {}}, "Did you mean 'options'"),
        ("python:a:B", {"format": "debezium-avro"}, "Use debezium or maxwell or flat"),
    ],
)
def test_bad_settings(url, options, said):
    with pytest.raises(ConfigError, match=said):
        ProducerSink(SinkSpec("mine", url, options=options))


def test_a_producers_names_are_cheap_to_import():
    names = "Change, ChangeRefused, Message, Producer, TailraceError, Transaction"
    code = f"import sys; from tailrace import {names}; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
