import errno
import gzip
import io
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from duckdb_extensions import import_extension

from tailrace import buckets
from tailrace.journal.plans import Plans
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.policy import Policy
from tailrace.model.routes import Route
from tailrace.model.schema import TableId
from tailrace.model.spec import Secret, SinkSpec
from tailrace.outlets.sending import Sending, takes
from tailrace.sinks.files import FilesSink, kinds, sink
from tailrace.sinks.files.archive import Archive
from tests.memory import SCHEMA
from tests.sending import send_due
from tests.sinks.history import History, delete, insert, update
from tests.streams import MemoryRegistry, records

A, B = TableId("db", "a"), TableId("db", "b")
RENAMED = replace(SCHEMA, columns=(*SCHEMA.columns[:2], replace(SCHEMA.columns[2], name="c")))


@pytest.fixture
def history(track):
    return History(track, A, B)


@pytest.fixture
def root(tmp_path):
    return str(tmp_path / "an archive")


def spec_of(root, journal, name="archive", routes=(), **options):
    return SinkSpec(name, f"files:{root}", options=options, owner=journal.id, policy=Policy(routes=routes))


def files(root):
    """By name, in order."""
    if buckets.is_url(root):
        url, key = buckets.split(root)
        bucket = buckets.Bucket(url)
        found = {entry.key[len(key) + 1 :]: bucket.read(entry.key) for entry in bucket.below(key)}
    else:
        found = {str(path.relative_to(root)): path.read_bytes() for path in Path(root).glob("*/*")}
    return {name: found[name] for name in sorted(found) if not name.startswith(".tailrace~")}


def rows(name, data):
    if name.endswith(".parquet"):
        return pq.read_table(io.BytesIO(data)).to_pylist()
    if name.endswith(".avro"):
        return list(fastavro.reader(io.BytesIO(data)))
    unpack = {"gz": gzip.decompress, "zst": zstandard.decompress, "jsonl": bytes}[name.rpartition(".")[2]]
    return [json.loads(line) for line in unpack(data).splitlines()]


def topics(root):
    found = {}
    for name, data in files(root).items():
        found.setdefault(name.partition("/")[0], []).extend(rows(name, data))
    return found


def busy(history):
    history.commit([insert(B, 1), insert(A, 1), update(B, 1, 2)], [delete(A, 1), insert(A, 3, 'é\n"')])
    history.commit_large([insert(A, 5), insert(B, 5)], [insert(B, 6)], [insert(A, 6)])
    history.alter(A, RENAMED)
    history.commit([insert(A, 7)])
    history.truncate(B)
    history.snapshot(TableId("db", "../c"), [1, 2], [3])


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
@pytest.mark.parametrize("format", ["debezium", "maxwell", "flat", "debezium-avro", "flat-avro"])
def test_files_hold_the_formats_messages(history, root, format, compression, monkeypatch):
    if (compression, format[-4:]) == ("zstd", "avro"):  # fastavro would need another package
        monkeypatch.setitem(fastavro.read.BLOCK_READERS, "zstandard", zstandard_block)
    monkeypatch.setattr(kinds, "_BLOCK_BYTES", 40)
    busy(history)
    spec, registry = spec_of(root, history.journal, format=format, compression=compression), MemoryRegistry()
    send_due(history.journal, spec)

    def decoded(value):
        if value[0]:
            return json.loads(value)
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), registry.schema(int.from_bytes(value[:5])))

    expected = {}
    for record in records(history.track, FilesSink(spec).style, registry):
        expected.setdefault(record["topic"], []).append(decoded(record["value"]))
    assert topics(root) == expected
    assert {"main.db.a", "main.db.b", "main.db..._c"} <= expected.keys()


def zstandard_block(stream):
    return io.BytesIO(zstandard.decompress(fastavro.schemaless_reader(stream, "bytes")))


@pytest.mark.parametrize(
    ("options", "reader"),
    [
        ({"format": "flat", "compression": "zstd"}, "SELECT id FROM read_json(?)"),
        ({"format": "maxwell", "compression": "gzip"}, "SELECT data.id FROM read_json(?)"),
        ({"format": "flat-avro"}, "SELECT id FROM read_avro(?)"),
        ({"format": "parquet"}, "SELECT after.id FROM read_parquet(?)"),
    ],
)
def test_duckdb_reads_them(history, root, options, reader):
    for key in range(3):
        history.commit([insert(A, key)])
        send_due(history.journal, spec_of(root, history.journal, **options))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        if "avro" in reader:
            import_extension("avro", con=database)
            database.load_extension("avro")
        assert database.execute(reader, [f"{root}/main.db.a/*"]).fetchall() == [(0,), (1,), (2,)]


def test_parquet_has_typed_changes(history, root):
    busy(history)
    send_due(history.journal, spec_of(root, history.journal, format="parquet"))
    found = topics(root)
    assert [(r["op"], r["id"], r["transaction"], r["before"], r["after"]) for r in found["main.db.b"]] == [
        ("insert", 0, "1", None, {"id": 1, "a": "a", "b": 0}),
        ("update", 2, "1", {"id": 1, "a": "a", "b": 0}, {"id": 2, "a": "b", "b": 0}),
        ("insert", 6, "3", None, {"id": 5, "a": "a", "b": 0}),
        ("insert", 8, "3", None, {"id": 6, "a": "a", "b": 0}),
        ("truncate", 10, "5", None, None),
    ]
    assert found["main.db.a"][-1]["after"] == {"id": 7, "a": "a", "c": 0}
    assert [(r["op"], r["source"], r["table"]) for r in found["main.db..._c"]] == [
        ("read", "main", "db.../c")
    ] * 3
    assert len([name for name in files(root) if name.startswith("main.db.a/")]) == 2


@pytest.mark.parametrize("format", ["parquet", "flat-avro", "flat"])
def test_tenants_share_files_and_each_stays_in_order(track, root, format):
    one, two = (TableId(f"shop_{number}", "orders") for number in (1, 2))
    history = History(track, one, two)
    history.commit([insert(two, 1), insert(one, 2), insert(two, 3)])
    for key, schema in ((4, RENAMED), (6, SCHEMA)):
        history.alter(one, schema)
        history.commit([insert(two, key), insert(one, key + 1)])
    routes = (Route("shop_{tenant}.{table}", "saas.{table}"),)
    send_due(track.journal, spec_of(root, track.journal, routes=routes, format=format))
    found = [(row["tenant"], row["id"]) for r in topics(root)["saas.orders"] for row in [r.get("after", r)]]
    assert found[:3] == [("2", 1), ("1", 2), ("2", 3)]
    assert [[key for tenant, key in found if tenant == own] for own in "12"] == [[2, 5, 7], [1, 3, 4, 6]]
    assert len(files(root)) == (1 if format == "flat" else 3)


def test_a_table_that_its_route_does_not_fit_is_held(history, root):
    history.commit([insert(A, 1), insert(B, 1)])
    send_due(
        history.journal, spec_of(root, history.journal, routes=(Route("{id}.a", "all"),), format="parquet")
    )
    assert list(topics(root)) == ["main.db.b"]
    assert list(Plans(history.journal, "archive").refused()) == [("main", A)]


@pytest.mark.parametrize("format", ["differential", "differential-avro"])
def test_differential_files_end_with_their_progress(history, root, format):
    history.commit([insert(A, 1), insert(A, 2)])
    send_due(history.journal, spec_of(root, history.journal, format=format))
    *updates, progress = topics(root)["main.db.a"]
    assert "upper" in str(progress)
    assert str(updates).count("'diff': 1") == 2


@pytest.fixture(params=["local", "s3"])
def anywhere(request, root):
    return root if request.param == "local" else f"{request.getfixturevalue('s3')}/an archive"


def fixed_plan(history, spec):
    """Writes one plan, anywhere, any number of times, as if nothing had been noted in the journal."""
    plans = Plans(history.journal, spec.name, takes(FilesSink(spec).style))
    plan = plans.due(spec.policy)

    def write(root, sink=None):
        sink = sink or FilesSink(replace(spec, url=f"files:{root}"))
        Sending(history.journal, spec.name, sink.style, plan).write(sink)

    return write


@pytest.mark.parametrize("format", ["debezium", "flat-avro", "parquet", "differential"])
def test_crashes_and_rivals_leave_the_same_files(history, anywhere, tmp_path, format, monkeypatch):
    monkeypatch.setattr(sink, "COMMIT_BYTES", 2500)
    monkeypatch.setattr(Plans, "finish", lambda *_, **__: None)
    busy(history)
    write, store = (
        fixed_plan(history, spec_of(anywhere, history.journal, format=format)),
        history.journal.store,
    )
    mark = store.root / "sinks/archive/mark.json"
    write(tmp_path / "calm")
    mark.unlink(missing_ok=True)
    expected, add, chance = files(str(tmp_path / "calm")), Archive.add, random.Random(1)

    def failing(*given):
        add(*given)
        if chance.random() < 0.3:
            raise Unavailable("a crash")

    with monkeypatch.context() as patch:
        patch.setattr(Archive, "add", failing)
        patch.setattr(buckets, "prefetched", map)
        crashes = 0
        while True:
            try:
                write(anywhere)
                break
            except Unavailable:
                crashes += 1
                assert files(anywhere).items() <= expected.items()
    assert crashes
    assert files(anywhere) == expected

    mark.unlink(missing_ok=True)
    with ThreadPoolExecutor() as threads:
        list(threads.map(write, [f"{anywhere} 2"] * 3))
    assert files(f"{anywhere} 2") == expected


def test_a_file_with_other_content_is_never_passed_over(history, root, monkeypatch):
    monkeypatch.setattr(Plans, "finish", lambda *_, **__: None)
    history.commit([insert(A, 1)])
    fixed_plan(history, spec_of(root, history.journal, format="flat"))(root)
    before = files(root)
    with pytest.raises(TailraceError, match="exists with other content"):
        fixed_plan(history, spec_of(root, history.journal, format="maxwell"))(root)
    assert files(root) == before


def test_memory_is_bounded_across_topics_and_within_a_transaction(track, root, monkeypatch):
    monkeypatch.setattr(sink, "COMMIT_BYTES", 200_000)
    tables = [TableId("db", f"t{number}") for number in range(30)]
    History(track, *tables).commit_large(*([insert(t, key, "x" * 4000) for t in tables] for key in range(12)))
    commit, held = sink.FilesWriter.commit, []

    def measured(writer, mark):
        parts = [part for listed in writer._topics.values() for file in listed for part in file.parts]
        held.append(sum(part.nbytes for part in parts))
        commit(writer, mark)

    monkeypatch.setattr(sink.FilesWriter, "commit", measured)
    send_due(track.journal, spec_of(root, track.journal, format="flat"))
    assert 200_000 < max(held) < 2 * 200_000 + 130_000
    assert [[row["id"] for row in found] for found in topics(root).values()] == [list(range(12))] * 30


def test_weight_goes_by_values_alone():
    values = [{"text": "ab", "list": [1, None], "flag": True}, None]
    padded = pa.array([{"text": "long" * 9, "list": [5] * 9, "flag": None}, *values])
    assert kinds.weight(padded.slice(1)) == kinds.weight(pa.array(values))


def test_a_folder_has_one_owner(history, anywhere):
    history.commit([insert(A, 1)])
    spec = spec_of(anywhere, history.journal, format="flat")
    assert FilesSink(spec).check() == []
    if buckets.is_url(anywhere):
        url, key = buckets.split(anywhere)
        assert buckets.Bucket(url).below(key) == []
    else:
        assert not os.path.exists(anywhere)
    send_due(history.journal, spec)
    assert FilesSink(spec).check() == []
    for other in (replace(spec, name="second"), replace(spec, owner="0" * 32)):
        (finding,) = FilesSink(other).check()
        assert finding.fatal
        with pytest.raises(ConfigError, match="archive of another journal or sink"):
            FilesSink(other).open().claim()


def test_a_full_disk_leaves_no_part_of_a_file(history, root, monkeypatch):
    spec = spec_of(root, history.journal, format="flat")
    history.commit([insert(A, 1)])
    send_due(history.journal, spec)
    history.commit([insert(A, 2)])
    drafts, fsync, before = Path(root, ".tailrace~drafts"), os.fsync, files(root)
    (drafts / "abandoned").touch()
    os.utime(drafts / "abandoned", (0, 0))

    def full(descriptor):
        if any(draft.stat().st_ino == os.fstat(descriptor).st_ino for draft in drafts.iterdir()):
            raise OSError(errno.ENOSPC, "")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(TailraceError, match=r"No space left.*Free some"):
        patch.setattr(os, "fsync", full)
        send_due(history.journal, spec)
    assert (files(root), list(drafts.iterdir())) == (before, [])
    send_due(history.journal, spec)
    assert [row["id"] for row in topics(root)["main.db.a"]] == [1, 2]


def test_check_names_a_file_in_the_way(tmp_path):
    (tmp_path / "file").touch()
    (finding,) = FilesSink(SinkSpec("archive", f"files:{tmp_path}/file/archive")).check()
    assert "in the way" in finding.fix


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"url": "files:"}, "needs the path of a folder"),
        ({"url": "files://host/a"}, "needs the path of a folder"),
        ({"url": "files:ftp://host/a"}, "not an object store"),
        ({"url": "files:s3://bucket/../a"}, "plain path"),
        ({"password": Secret("X")}, "cannot have a password"),
        ({"options": {"compression": "zip"}}, "none or gzip or zstd"),
        ({"options": {"compresion": "gzip"}}, "Did you mean 'compression'"),
        ({"options": {"format": "parqet"}}, "Did you mean 'parquet'"),
        ({"options": {"tombstones": True}}, "Remove 'tombstones'"),
        ({"options": {"format": "maxwell", "partition_by": "table"}}, "Remove 'partition_by'"),
    ],
)
def test_bad_settings(settings, said):
    with pytest.raises(ConfigError, match=said):
        FilesSink(SinkSpec("archive", **{"url": "files:/a"} | settings))


def test_each_kind_of_store(history, bucket):
    history.commit([insert(A, 1), insert(B, 2)])
    send_due(history.journal, spec_of(f"{bucket}/archive", history.journal, format="flat"))
    assert [[row["id"] for row in found] for found in topics(f"{bucket}/archive").values()] == [[1], [2]]
