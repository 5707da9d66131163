"""Sinks of messages, fed by Spark from a real MySQL."""

import json

import yaml

import tailrace


def test_changes_reach_the_driver_and_a_held_table_is_named(spark, shop, tmp_path, capfd):
    def command(*words, expect=0):
        code, said = tailrace.main([*words, "-c", str(tmp_path / "t.yaml")]), capfd.readouterr()
        assert code == expect, said
        return said.out

    def run(expect=0):
        messages = map(json.loads, command("run", "--once", expect=expect).splitlines())
        return [(m["source"]["table"], m["op"], m["after"] or m["before"]) for m in messages]

    sink = {"url": "stdout", "schema_changes": "freeze"}
    (tmp_path / "t.yaml").write_text(yaml.safe_dump({"source": shop.url, "sink": sink}))
    for name in "ab":
        shop.create(name, "id BIGINT PRIMARY KEY")
    shop.run("INSERT INTO a VALUES (1)")
    assert run() == [("a", "r", {"id": 1})]
    shop.run("BEGIN", "INSERT INTO b VALUES (1)", "DELETE FROM a", "INSERT INTO b VALUES (2)", "COMMIT")
    assert run() == [("b", "c", {"id": 1}), ("a", "d", {"id": 1}), ("b", "c", {"id": 2})]
    shop.run("ALTER TABLE a ADD v INT", "INSERT INTO a VALUES (2, 2)", "INSERT INTO b VALUES (3)")
    assert run(expect=1) == [("b", "c", {"id": 3})]
    assert "column v was added" in command("status", expect=1)
    command("resume", "a")
    assert run() == [("a", "c", {"id": 2, "v": 2})]
    assert f"main.{shop.database}.a" in command("check", "--plan")
