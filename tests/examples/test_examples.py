"""The Vitess example is with that source's tests, and a run on Spark with the pipeline's."""

import json

import pytest
import redis
import tantivy

from tailrace.sandbox.redis import RedisServer
from tests.examples.running import running
from tests.servers import need

STORY = [
    ["INSERT INTO product VALUES (3, 'blue mug', NULL), (4, 'spoon', 'small')"],
    ["UPDATE product SET name = 'green teapot' WHERE id = 1", "DELETE FROM product WHERE id = 2"],
    ["UPDATE product SET id = id + 1 ORDER BY id DESC", "INSERT INTO product VALUES (1, 'tray', 'wide')"],
    [
        "INSERT INTO product VALUES (8, 'gone', '')",
        "TRUNCATE product",
        "INSERT INTO product VALUES (2, 'jug', '')",
    ],
]


@pytest.fixture
def product(shop):
    shop.create("product", "id BIGINT PRIMARY KEY, name VARCHAR(40), description TEXT")
    shop.run("INSERT INTO product VALUES (1, 'red teapot', 'of clay'), (2, 'kettle', 'for the teapot')")
    return shop.table("product")


def each_state(shop, send):
    """The table's rows after its snapshot and after each step, all of which are sent twice."""
    for statements in [[], *STORY]:
        shop.run(*statements)
        send(replay=True)
        yield shop.run("SELECT * FROM product")


def test_a_redis_cache_keeps_in_step(shop, product, tmp_path):
    shop.create("visit", "id BIGINT")
    shop.run("INSERT INTO visit VALUES (1)")
    with (
        need(RedisServer) as server,
        redis.Redis.from_url(server.url(), decode_responses=True) as cache,
        running("redis", tmp_path / "journal", SOURCE_URL=shop.url, REDIS_URL=server.url()) as send,
    ):
        for rows in each_state(shop, send):
            cached = {
                key: tuple(json.loads(row).values()) for key, row in cache.hgetall(str(product)).items()
            }
            assert cached == {str(row[0]): row for row in rows}

        server.kill()
        shop.run("DELETE FROM product")
        with pytest.raises(Exception, match=r"failed in flush at .*redis_cache.py:\d+: ConnectionError"):
            send()
        server.start()
        (((_, held), (cause, _)),) = send().items()
        assert (held.name, cause.rpartition(": ")[2]) == ("visit", "the table has no key")
        assert cache.keys() == []


def test_a_search_index_keeps_in_step(shop, product, tmp_path):
    def search(query):
        index = tantivy.Index.open(str(tmp_path / "index"))
        searcher = index.searcher()
        hits = searcher.search(index.parse_query(query, ["name", "description"]), 100).hits
        documents = [searcher.doc(address) for _, address in hits]
        return sorted(
            (json.loads(d["row"][0])[1], d["name"][0], d.get_first("description")) for d in documents
        )

    with running(
        "search", tmp_path / "journal", SOURCE_URL=shop.url, INDEX_FOLDER=tmp_path / "index"
    ) as send:
        for rows in each_state(shop, send):
            assert search("*") == rows
            assert search("teapot") == [row for row in rows if "teapot" in str(row)]
