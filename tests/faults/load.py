"""The bank's load, with a table that has no key, large transactions, and DDL."""

import itertools
import threading
from collections import Counter
from contextlib import closing, contextmanager

from tailrace.sandbox.bank import Bank

# Each table's first columns, which no DDL touches. In `visits`, a change that is applied twice shows.
TABLES = {
    "accounts": ("id", "owner", "balance"),
    "transfers": ("id", "payer", "payee", "amount"),
    "visits": ("id", "branch"),
}
_ACCOUNTS = 2000


class Load(Bank):
    def __init__(self, stage, seed):
        super().__init__(stage, _ACCOUNTS, seed=seed, rest=0.02)
        stage.create("visits", "id BIGINT, branch INT")
        self._turn, self._names, self._added = threading.Lock(), itertools.count(), []

    @contextmanager
    def paused(self):
        with self._turn:
            yield

    def truth(self):
        """Each table's columns and rows."""
        found = {}
        with closing(self._stage.connect()) as connection, closing(connection.cursor()) as cursor:
            for table in TABLES:
                cursor.execute(f"SELECT * FROM {table}")
                found[table] = (
                    [column[0] for column in cursor.description],
                    Counter(map(tuple, cursor.fetchall())),
                )
        return found

    def alter(self, chance):
        """One statement, which it gives back."""
        new, old = f"c{next(self._names)}", self._added[-1] if self._added else None
        retype = "ALTER COLUMN {} TYPE BIGINT" if self._stage.schema else "MODIFY {} BIGINT"
        choices = [
            ("TRUNCATE TABLE visits", self._added),
            (f"CREATE INDEX {new} ON transfers (payer)", self._added),
        ]
        if len(self._added) < 3:
            adding = f"ALTER TABLE accounts ADD COLUMN {new} INT"
            choices += [(adding + default, [*self._added, new]) for default in ("", " DEFAULT 7")]
        if old:
            choices += [
                (f"ALTER TABLE accounts DROP COLUMN {old}", self._added[:-1]),
                (f"ALTER TABLE accounts RENAME COLUMN {old} TO {new}", [*self._added[:-1], new]),
                (f"ALTER TABLE accounts {retype.format(old)}", self._added),
            ]
        statement, added = chance.choice(choices)
        self._stage.run(statement)
        self._added = added
        return statement

    def forget_lost_columns(self):
        """A failover may have lost the last DDL."""
        self._added = self.truth()["accounts"][0][len(TABLES["accounts"]) :]

    def _transact(self, cursor):
        with self._turn:
            luck, visitor = self._random.random(), self._random.randrange(40)
            if luck < 0.005:
                cursor.execute("BEGIN")
                cursor.execute("UPDATE accounts SET balance = balance + 1")
                moved = cursor.rowcount
                cursor.execute(
                    "UPDATE accounts SET balance = balance - %s WHERE id = %s", (moved, self._accounts[0])
                )
                cursor.execute("COMMIT" if cursor.rowcount else "ROLLBACK")
            elif luck < 0.01:  # Vitess refuses to return a large table
                cursor.execute("DELETE FROM transfers WHERE id < %s", (self._next_id - 2000,))
            elif luck < 0.03:
                cursor.execute("DELETE FROM visits WHERE id = %s", (visitor,))
            elif luck < 0.3:
                cursor.execute("INSERT INTO visits (id, branch) VALUES (%s, 1)", (visitor,))
            elif luck < 0.35 and (added := self._added):
                cursor.execute(
                    f"UPDATE accounts SET {added[-1]} = %s WHERE id %% 40 = %s", (self.committed, visitor)
                )
            else:
                super()._transact(cursor)
