"""What every store must do."""

import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.buckets import bucket
from tailrace.journal import Journal
from tailrace.journal.store import open_store
from tests.stores import SERVERS, use

ODD = "a%2Fb ~20 é😀+&=#?*"


@pytest.fixture(params=["local", *SERVERS])
def store(request, tmp_path, monkeypatch):
    if request.param == "local":
        return open_store(tmp_path)
    return open_store(f"{use(request.getfixturevalue(SERVERS[request.param]), monkeypatch)}/my %41 jöurnal/")


def test_a_name_is_created_once(store):
    assert not store.exists("a/b")
    assert store.create("a/b", [b"one ", memoryview(b"two")])
    assert not store.create("a/b", [b"one two"]), "even with the same bytes"
    assert not store.create("a/b", [b"three"])
    assert store.exists("a/b") and store.read("a/b") == b"one two"
    store.replace("a/b", b"four")
    assert pickle.loads(pickle.dumps(store)).read("a/b") == b"four"
    assert {store} == {open_store(str(store.root))}


def test_of_rival_creators_exactly_one_wins(store):
    barrier = threading.Barrier(6)

    def create(name, rival):
        barrier.wait()
        return store.create(name, [b"%d" % rival])

    with ThreadPoolExecutor(6) as pool:
        for name in "abcdefgh":
            won = list(pool.map(create, name * 6, range(6)))
            assert won.count(True) == 1
            assert store.read(name) == b"%d" % won.index(True)


@pytest.mark.parametrize("size", [0, 10, 300_000])
def test_ranges(store, size):
    data = random.randbytes(size)
    store.create("f", [data])
    for start, length in (
        (0, -1),
        (3, -1),
        (3, 4),
        (3, 0),
        (8, 99),
        (size, 5),
        (size + 9, -1),
        (-4, -1),
        (-99, 2),
    ):
        assert store.read("f", start, length) == data[start:][: None if length < 0 else length]
    for start in 0, 3, -3:
        with pytest.raises(FileNotFoundError):
            store.read("none", start)


def test_names_are_direct_children_and_stay_as_given(store):
    for name in f"p/{ODD}/{ODD}", f"p/{ODD}/z", "p/b", "p/c/d/e", "pp/x":
        store.create(name, [name.encode()])
    assert store.names("") in (["p", "pp"], ["p", "pp", "tmp"])
    assert store.names("p") == store.names("p/") == [ODD, "b", "c"]
    assert store.names(f"p/{ODD}") == [ODD, "z"]
    assert store.names(f"p/{ODD}", after=ODD) == ["z"]
    assert store.names(f"p/{ODD}", after="a") == [ODD, "z"]
    assert store.names("none") == []
    assert store.read(f"p/{ODD}/{ODD}") == f"p/{ODD}/{ODD}".encode()
    for _ in range(2):
        store.delete(f"p/{ODD}/{ODD}")
    assert store.names(f"p/{ODD}") == ["z"]
    for _ in range(2):
        store.delete_folder("p")
    assert store.names("p") == [] and store.names("pp") == ["x"]


def test_an_upload_is_whole_or_absent(store, monkeypatch):
    monkeypatch.setattr(bucket, "PART_BYTES", 5 << 20)
    store.create("source", [chunk := random.randbytes(3 << 20)])

    def chunks(fail):
        for _ in range(4):
            yield memoryview(store.read("source"))
        if fail:
            raise KeyError("the caller's own")

    with pytest.raises(KeyError):
        store.upload(f"f/{ODD}", chunks(fail=True))
    assert not store.exists(f"f/{ODD}")
    store.upload(f"f/{ODD}", chunks(fail=False))
    store.upload("f/empty", [])
    assert store.names("f") == [ODD, "empty"]
    assert store.read(f"f/{ODD}") == chunk * 4


def test_a_journal_opens_again(store):
    place = str(store.root)
    assert not Journal.exists(place)
    journal = Journal.open(place, create=True)
    journal.store.sweep()
    assert Journal.exists(place)
    assert journal == Journal.open(place) == Journal.open(place, create=True)
    assert store.names("tmp") == []
