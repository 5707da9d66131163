"""The algorithm, beyond the contract: what it reads and writes, and how it fails."""

import errno
import os
import pickle
import resource
import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.model.errors import Damaged, TailraceError, Unavailable
from tailrace.model.schema import TableId
from tailrace.model.sink import NeedsReload
from tailrace.sinks.lake import keys, merge, net, parquet, probe
from tailrace.sinks.lake.store import LOCAL
from tailrace.sinks.lake.table import Stats
from tailrace.sinks.lake.touched import Spans
from tests.sinks.contract import write_or_reload
from tests.sinks.driver import bag, delete, insert, rows_of, schema_of, update
from tests.sinks.lake.lakes import Lake


def numbered(ids, text="x"):
    return pa.table({"id": np.asarray(ids, np.int64), "v": pa.repeat(text, len(ids))})


@pytest.fixture
def files_read(monkeypatch):
    """The path and the columns of each data file read from now on."""
    seen, real = [], parquet.read_rows

    def spy(store, file, layout, fields, *rest):
        seen.append((file.path, [field.name for field in fields]))
        return real(store, file, layout, fields, *rest)

    monkeypatch.setattr(keys, "read_rows", spy)
    monkeypatch.setattr(merge, "read_rows", spy)
    return seen


@pytest.mark.parametrize("kind", ["int64", "string", "decimal(20,0)", "timestamptz"])
def test_only_the_keys_of_files_that_may_hold_them_are_read_and_only_once(lake, marking, files_read, kind):
    driver = lake.driver(schema_of(f"id {kind}", "v string"))
    keys = pa.array(range(10**9, 10**9 + 40 * 10**6, 10**6)).cast(driver.schema.columns[0].arrow).to_pylist()
    driver.write(
        *(insert(*((key, "x") for key in keys[n : n + 10])) for n in range(0, 40, 10)), distinct=True
    )
    driver.write(delete((keys[0], None), (keys[39], None)))
    driver.write(delete((keys[9], None)))
    assert [columns for _, columns in files_read] == [["id"], ["id"]]
    driver.assert_holds((key, "x") for key in keys[1:9] + keys[10:39])


def test_a_cut_maximum_may_have_any_suffix():
    spans = Spans.of(pa.chunked_array([["abcz", "q"]]))
    assert spans.meet(Stats(lower=b"a", upper=b"abc"))
    assert spans.meet(Stats(lower=b"b"))
    assert not spans.meet(Stats(lower=b"a", upper=b"abb"))
    assert not spans.meet(Stats(lower=b"b", upper=b"p"))


@pytest.mark.parametrize("last", ["a", "é", "\ud7ff", "\U0010ffff"])
def test_a_shortened_bound_is_still_a_bound(last):
    value = ("k" * 63 + last * 200).encode()
    for text in True, False:
        lower, upper = parquet.shortened(Stats(lower=value, upper=value), text)
        assert lower <= value < upper
        assert len(upper) < 80


@pytest.mark.parametrize("key", [("id",), ("id", "v"), ()])
def test_a_large_batch_is_spread_over_tasks_and_passes_no_rows(delta, monkeypatch, key):
    monkeypatch.setattr(merge, "TASK_SECONDS", 0.0001)
    monkeypatch.setattr(parquet, "GROUP_ROWS", 3000)
    monkeypatch.setattr(parquet, "FILE_ROWS", 9000)
    monkeypatch.setattr(probe, "RUN_BYTES", 100_000)
    monkeypatch.setattr(probe, "BUNDLE_BYTES", 50_000)
    driver = delta.driver(schema_of("id int64", "v string", key=key))
    shuffled = np.random.default_rng(1).permutation(60_000)
    driver.write(numbered(range(30_000)), numbered(shuffled[shuffled >= 30_000]), distinct=True)
    gone = [delete(*((int(n), "x") for n in shuffled[i : i + 6000])) for i in (0, 6000, 12_000)]
    staged = driver.stage(driver.batch(), numbered(range(60_000, 70_000)), *gone, delete((60_001, "x")))
    assert len(pickle.dumps(staged.parts)) < 20_000
    assert (len(delta.sink().divide(staged)) > 1) == bool(key)
    driver.commit(driver.work(staged))
    assert sorted(driver.read()["id"].to_pylist()) == sorted(
        {*shuffled[18_000:], *range(60_000, 70_000)} - {60_001}
    )
    assert not list(delta.folder().rglob("*.keys"))


@pytest.mark.parametrize("kind", ["int64", "string"])
def test_the_last_change_wins_among_many_parts_and_steps(delta, monkeypatch, kind):
    monkeypatch.setattr(net, "_STEP_BYTES", 1)
    driver, chance, rows = delta.driver(schema_of(f"id {kind}", "v string")), np.random.default_rng(1), {}
    parts = [[] for _ in range(130)]  # more than a byte can number
    for number, part in enumerate(parts):
        for key in pa.array(chance.integers(0, 300, 8)).cast(kind).to_pylist() * 2:
            if key in rows and chance.random() < 0.3:
                part += delete(rows.pop(key))
            else:
                old, rows[key] = rows.get(key), (key, f"{number}.{len(part)}")
                part += update(old, rows[key]) if old else insert(rows[key])
    driver.write(*parts)
    driver.assert_holds(rows.values())


def test_only_long_values_that_would_not_shrink_are_left_uncompressed(lake):
    noise = [np.random.default_rng(n).bytes(500).hex() for n in range(3000)]
    columns = {
        "id int64": range(3000),
        "the.noise string": noise,
        "prose string": [f"{n} and so on " * 80 for n in range(3000)],
        "later string": [*noise[:1000], *["-" * 1000] * 2000],
        "short string": [text[:20] for text in noise],
        "tags list<string>": [["a"]] * 3000,
        "grid list<list<int32>>": [[[1]]] * 3000,
    }
    driver, rows = lake.driver(schema_of(*columns)), list(zip(*columns.values(), strict=True))
    driver.write(insert(*rows))
    (path,) = lake.version().files
    group = pq.read_metadata(path).row_group(0)
    assert [n for n in range(len(columns)) if group.column(n).compression != "SNAPPY"] == [1]
    driver.assert_holds(rows)


def test_dividing_reads_no_data(lake, marking):
    driver = lake.driver()
    driver.write(numbered(range(100)))
    driver.write(delete((1, None)))
    staged = driver.stage(driver.batch(), numbered(range(50, 9000)))
    for path in [
        *lake.folder().rglob("*.parquet"),
        *lake.folder().rglob("*.bin"),
        *lake.folder().rglob("*.keys"),
    ]:
        path.unlink()
    lake.forget()
    assert len(lake.sink().divide(staged)) == 1


def test_copy_on_write_leaves_no_deletes_not_even_earlier_ones(lake, marking):
    driver = lake.driver()
    driver.write(numbered(range(10)), numbered(range(10, 20)), distinct=True)
    driver.write(delete((1, None)))
    assert any(file.deletes for file in lake.version().files.values())
    lake.options["copy_on_write"] = True
    driver.write(numbered(range(20, 30)), delete((11, None), (21, None)))
    assert not any(file.deletes for file in lake.version().files.values())
    driver.assert_holds((n, "x") for n in range(30) if n % 10 != 1)


def test_a_copy_stays_at_its_version(lake, marking):
    driver = lake.driver()
    driver.write(insert((1, "a"), (2, "b"), (3, "c")), delete((3, None)))
    copy = driver.copy()
    driver.write(update((1, "a"), (1, "z")))
    lake.forget()
    assert bag(rows_of(driver.read(copy))) == bag([(1, "a"), (2, "b")])


@pytest.mark.parametrize(
    "columns", [["id int64"], ["v string", "id int64"], ["id int64", "n date", "v string"]]
)
def test_adding_dropping_and_moving_columns_rewrites_nothing(lake, columns):
    driver = lake.driver()
    driver.write(insert((1, "a")))
    before = set(lake.version().files)
    driver.schema = schema_of(*columns, previous=driver.schema)
    driver.write()
    assert set(lake.version().files) == before


def test_columns_that_differ_only_by_case_are_refused(lake):
    with pytest.raises(TailraceError, match=r"'v' and 'V' of shop\.orders differ only by case"):
        lake.driver(schema_of("id int64", "v string", "V string")).write(insert((1, "a", "b")))
    assert not lake.root.exists()


def test_two_tables_never_share_a_folder(lake):
    lake.driver(table=TableId("a_b", "t")).write(insert((1, "a")))
    with pytest.raises(TailraceError, match=r"a_b\.t and a\.b\.t would both go to"):
        lake.driver(table=TableId("a", "t", "b")).write(replace=True)


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    delta, iceberg = Lake("delta", tmp_path), Lake("iceberg", tmp_path)
    for first, second in (delta, iceberg), (iceberg, delta):
        table = TableId("shop", first.kind)
        first.driver(table=table).write(insert((1, "a")))
        with pytest.raises(TailraceError, match=r"did not write.*another location"):
            second.driver(table=table).write(replace=True)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_table_deleted_under_a_running_process_is_written_again(tmp_path, kind):
    lake = Lake(kind, tmp_path)
    driver = lake.driver()
    driver.write(insert((1, "a")))
    shutil.rmtree(lake.root)
    assert driver.copy() is None
    assert write_or_reload(driver, insert((2, "b")), [(1, "a"), (2, "b")])
    driver.assert_holds([(1, "a"), (2, "b")])


def test_a_staged_file_that_was_vacuumed_is_never_committed(lake):
    driver = lake.driver()
    staged = driver.prepare(driver.batch(), insert((1, "a")))
    os.unlink(staged.parts[0].files[0].path)
    with pytest.raises(Unavailable, match="is missing"):
        driver.commit(staged)
    assert driver.copy() is None


def test_a_lost_or_damaged_data_file_is_named(lake):
    driver = lake.driver()
    driver.write(insert((1, "a")))
    (path,) = lake.version().files
    os.truncate(path, 50)
    with pytest.raises(Damaged, match=f"{path} is damaged"):
        driver.write(delete((1, None)))
    os.unlink(path)
    with pytest.raises(NeedsReload, match=f"{path} is missing"):
        driver.write(delete((1, None)))
    driver.write(replace=True)
    driver.assert_holds([])


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_all_that_a_commit_names_is_durable_before_it(tmp_path, monkeypatch, marking, kind):
    lake = Lake(kind, tmp_path)
    synced, fsync, link = set(), os.fsync, os.link

    def checked_link(draft, path):
        files = [
            each for each in lake.root.rglob("*") if each.suffix in (".parquet", ".bin", ".avro", ".tmp")
        ]
        needed = {*files, *(each.parent for each in files if each.suffix != ".tmp"), lake.root, tmp_path}
        assert not [each for each in needed if each.stat().st_ino not in synced]
        link(draft, path)
        synced.discard(os.stat(os.path.dirname(path)).st_ino)
        links.append(os.path.dirname(path))

    links = []
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "link", checked_link)
    lake.driver().write(numbered(range(10)), delete((1, None)))
    assert [os.stat(folder).st_ino in synced for folder in links] == [True]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_disk_that_fills_at_any_point_loses_nothing(tmp_path, monkeypatch, marking, kind):
    driver = Lake(kind, tmp_path).driver(schema_of("id int64", "v string", key=()))
    driver.write(numbered(range(100)))
    rows, fsync, failures = dict.fromkeys(range(100), "x"), os.fsync, 0

    def filling(descriptor):
        nonlocal room
        room -= 1
        if room < 0:
            raise OSError(errno.ENOSPC, "full")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    for point in range(14):
        room, part = point, update((point, "x"), (point, "y"))
        try:
            driver.write(part)
        except TailraceError as error:
            assert "No space left on device. Free some space" in str(error)
            room, failures = 100, failures + 1
            driver.write(part)
        rows[point] = "y"
        driver.assert_holds(rows.items())
    assert 4 <= failures < 14


@contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_fails_inside_parquet_leaves_no_file(lake):
    driver = lake.driver()
    driver.write()
    with pytest.raises(TailraceError, match=r"Cannot write .*File too large"), file_size_limit(100_000):
        driver.write(numbered(range(100_000)), distinct=True)
    assert not list(lake.folder().rglob("*.parquet"))


def test_a_folder_that_cannot_be_written_is_found_by_the_check_and_by_a_write(lake):
    lake.root.write_text("in the way")
    (finding,) = lake.sink().check()
    assert str(lake.root) in finding.problem
    assert "in the way" in finding.fix
    with pytest.raises(TailraceError, match="Move the file that is in the way"):
        lake.driver().write(insert((1, "a")))


def test_no_permission_is_not_retried(delta, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "denied")

    monkeypatch.setattr(os, "makedirs", refuse)
    with pytest.raises(TailraceError, match=r"Permission denied\. Let this user") as caught:
        delta.driver().write()
    assert not isinstance(caught.value, Unavailable)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_rival_that_commits_at_the_last_moment_wins(tmp_path, monkeypatch, kind):
    driver = Lake(kind, tmp_path).driver(schema_of("v string", key=()))
    publish = LOCAL.publish
    for count in 1, 2:
        ours, theirs = (driver.prepare(driver.batch(), insert(("a",))) for _ in range(2))

        def overtaken(path, data, theirs=theirs):
            monkeypatch.undo()
            driver.commit(theirs)
            return publish(path, data)

        monkeypatch.setattr(LOCAL, "publish", overtaken)
        driver.commit(ours)
        driver.assert_holds([("a",)] * count)
