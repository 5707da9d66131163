"""Puts each change into a queue in SQLite exactly once, as the message that Maxwell would write."""

import sqlite3
from typing import Any

from tailrace import Transaction


class Queue:
    def open(self, options: dict[str, Any]) -> None:
        self.database = sqlite3.connect(options["path"], timeout=30)
        self.database.execute(
            "CREATE TABLE IF NOT EXISTS jobs"
            " (place INTEGER PRIMARY KEY, id TEXT UNIQUE, message TEXT, done INTEGER DEFAULT 0)"
        )

    def write(self, transaction: Transaction) -> None:
        # A replayed change has the same id, and is ignored.
        self.database.executemany(
            "INSERT OR IGNORE INTO jobs (id, message) VALUES (?, CAST(? AS TEXT))",
            ((change.id, message.value) for change in transaction for message in change.messages),
        )

    def flush(self) -> None:
        self.database.commit()

    def close(self) -> None:
        self.database.close()
