"""Users' own producers and an archive, on Spark."""

import json
import os

import pyarrow.parquet as pq
import redis
import yaml

import tailrace
from tailrace.sandbox.redis import RedisServer
from tests.examples.running import EXAMPLES
from tests.servers import need

CHATTY = """
import os, pathlib

class Chatty:
    def open(self, options):
        self.path, self.seen = pathlib.Path(options["path"]), [options["password"], os.getpid()]

    def write(self, transaction):
        print("chatter " * 20_000)
        self.seen += [change.key["id"] for change in transaction]

    def flush(self):
        self.path.write_text(" ".join(map(str, self.seen)))

    def close(self):
        pass
"""


def test_the_redis_example(spark, shop, tmp_path, monkeypatch):
    shop.create("product", "id BIGINT PRIMARY KEY, price DECIMAL(6, 2)")
    shop.run("INSERT INTO product VALUES (81, 19.90)")
    with need(RedisServer) as server, redis.Redis.from_url(server.url()) as cache:
        monkeypatch.setenv("SOURCE_URL", shop.url)
        monkeypatch.setenv("REDIS_URL", server.url())
        config = str(EXAMPLES / "redis" / "tailrace.yaml")
        assert tailrace.main(["run", "-c", config, "--journal", str(tmp_path / "journal"), "--once"]) == 0
        assert json.loads(cache.hget(str(shop.table("product")), "81")) == {"id": 81, "price": "19.90"}


def test_a_producer_may_print_and_gets_its_secrets(spark, shop, tmp_path, monkeypatch, capfd):
    shop.create("t", "id BIGINT PRIMARY KEY")
    shop.run("INSERT INTO t VALUES (7)")
    (tmp_path / "chatty.py").write_text(CHATTY)
    sinks = {
        "mine": {"python": "chatty:Chatty", "options": {"path": "./seen", "password": "${ITS_PASSWORD}"}},
        "archive": {"url": "files:./archive", "format": "parquet"},
    }
    (tmp_path / "tailrace.yaml").write_text(yaml.safe_dump({"source": shop.url, "sinks": sinks}))
    monkeypatch.setenv("ITS_PASSWORD", "hunter2")
    assert tailrace.main(["run", "-c", str(tmp_path / "tailrace.yaml"), "--once"]) == 0
    password, pid, key = (tmp_path / "seen").read_text().split()
    assert (password, key) == ("hunter2", "7")
    assert int(pid) != os.getpid()
    assert "chatter" not in capfd.readouterr().out
    assert pq.read_table(tmp_path / "archive" / f"main.{shop.database}.t")["after"].to_pylist() == [{"id": 7}]
