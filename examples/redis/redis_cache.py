"""Keeps a Redis hash for each table: a row's key is the field, and the row as JSON is the value."""

import json
from typing import Any

import redis

from tailrace import ChangeRefused, Transaction


class Cache:
    def open(self, options: dict[str, Any]) -> None:
        self.redis = redis.Redis.from_url(options["url"], socket_timeout=30)
        self.commands = self.redis.pipeline()  # MULTI and EXEC, so that readers see whole transactions

    def write(self, transaction: Transaction) -> None:
        for change in transaction:
            if change.op == "truncate":
                self.commands.unlink(change.table)
                continue
            if change.key is None:
                raise ChangeRefused(change, "the table has no key")
            if change.before:  # an update may have moved the row to another key
                self.commands.hdel(change.table, field(change.before, change.key))
            if change.after:
                row = json.dumps(change.after, default=str)
                self.commands.hset(change.table, field(change.after, change.key), row)
        if len(self.commands) > 10_000:
            self.flush()

    def flush(self) -> None:
        self.commands.execute()

    def close(self) -> None:
        self.redis.close()


def field(row: dict[str, Any], key: dict[str, Any]) -> str:
    """`81` for a key of one column, and `["eu", 81]` for one of several."""
    values = [row[name] for name in key]
    return str(values[0]) if len(values) == 1 else json.dumps(values, default=str)
