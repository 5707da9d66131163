import json
import sqlite3
from contextlib import closing

from tests.examples.running import running


def test_each_change_of_each_shard_is_queued_once(stage, t, tmp_path):
    table = f"orders_{t}"
    stage.create(table, "id BIGINT PRIMARY KEY, state VARCHAR(9)")
    stage.run(f"INSERT INTO {table} (id, state) VALUES " + ", ".join(f"({i}, 'new')" for i in range(8)))
    with running(
        "vitess", tmp_path / "journal", VITESS_URL=stage.url, QUEUE_FILE=tmp_path / "jobs.db"
    ) as send:
        send(replay=True)
        stage.run(f"UPDATE {table} SET state = 'sent'", f"DELETE FROM {table} WHERE id < 4")
        send(replay=True)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as queue:
        messages = [json.loads(text) for (text,) in queue.execute("SELECT message FROM jobs ORDER BY place")]
    for key in range(8):
        own = [
            (m["type"], m["data"]["state"]) for m in messages if (m["table"], m["data"]["id"]) == (table, key)
        ]
        assert own == [("bootstrap-insert", "new"), ("update", "sent"), ("delete", "sent")][: 2 + (key < 4)]
