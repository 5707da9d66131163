import json

from tests.command import Instance, tailrace
from tests.harness import Follower, eventually


def messages(folder, *arguments):
    output = tailrace(folder, "tail", "--format", "maxwell", "--from-start", "--no-follow", *arguments).stdout
    return [json.loads(line) for line in output.splitlines()]


def test_a_snapshot_then_transactions_in_source_order(shop, tmp_path):
    for name in ("a", "b"):
        shop.create(name, "id BIGINT PRIMARY KEY, v VARCHAR(9)")
    shop.run("INSERT INTO a VALUES (1, 'old')")
    assert (
        "2 tables that 'tailrace run' has yet to read"
        in tailrace(tmp_path, "capture", shop.url, "--once").stderr
    )
    assert "held (snapshot)" in tailrace(tmp_path, "status", expect=1).stdout
    with Follower(tmp_path / ".tailrace", shop.url) as follower:
        follower.settle()
    shop.run("BEGIN", "INSERT INTO b VALUES (1, 'x')", "UPDATE a SET v = 'new'", "DELETE FROM b", "COMMIT")
    shop.run("INSERT INTO b VALUES (2, 'y')")
    tailrace(tmp_path, "capture", "--once")
    seen = messages(tmp_path)
    assert [
        (m["table"], m["type"], m["data"], m.get("old"), m.get("xoffset"), m.get("commit")) for m in seen
    ] == [
        ("a", "bootstrap-start", {}, None, None, None),
        ("a", "bootstrap-insert", {"id": 1, "v": "old"}, None, None, None),
        ("a", "bootstrap-complete", {}, None, None, None),
        ("b", "insert", {"id": 1, "v": "x"}, None, 0, None),
        ("a", "update", {"id": 1, "v": "new"}, {"v": "old"}, 1, None),
        ("b", "delete", {"id": 1, "v": "x"}, None, None, True),
        ("b", "insert", {"id": 2, "v": "y"}, None, None, True),
    ]
    assert seen[3]["xid"] == seen[5]["xid"] != seen[6]["xid"]
    assert [m.get("commit") for m in messages(tmp_path, "a")] == [None, None, None, True]
    debezium = [m["payload"] for m in messages(tmp_path, "--format", "debezium", "--schemas")]
    assert [m["op"] for m in debezium] == ["r", "c", "u", "d", "c"]
    assert (debezium[2]["before"], debezium[2]["source"]["connector"]) == ({"id": 1, "v": "old"}, "mysql")
    updates = [u for m in messages(tmp_path, "--format", "differential", "a") for u in m.get("updates", ())]
    assert [(u["data"]["v"], u["diff"]) for u in updates] == [("old", 1), ("old", -1), ("new", 1)]


def test_capture_and_tail_follow_until_interrupted(shop, tmp_path):
    shop.create("t", "id BIGINT PRIMARY KEY")
    with Instance(tmp_path, "capture", shop.url, "--snapshot", "never") as capture:
        eventually(lambda: capture.check_running() or "live" in capture.output())
        with Instance(tmp_path, "tail", "--from-start") as tail:
            for key in (1, 2):
                shop.run(f"INSERT INTO t VALUES ({key})")
                eventually(lambda key=key: f'"data":{{"id":{key}}}' in tail.output())
            assert (tail.interrupt(), capture.interrupt()) == (0, 0)
    assert "Traceback" not in capture.output()
