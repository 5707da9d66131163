"""What a reader of messages ends up with. A lost, repeated or misplaced change breaks its row's chain."""

from collections import Counter
from decimal import Decimal

from tests.faults import Broken
from tests.faults.load import TABLES


class Replay:
    def __init__(self):
        self.rows = {table: Counter() for table in TABLES}
        self.balance = Decimal(0)
        self._keys = {"accounts": {}, "transfers": {}}
        self._seen = {table: {} for table in TABLES}
        self._highest = dict.fromkeys(TABLES, -1)

    def is_new(self, table, number, value):
        """Where delivery is at least once: a message may come again, but only as it was."""
        digest = hash(repr(value))
        if number > self._highest[table]:
            self._highest[table], self._seen[table][number] = number, digest
            return True
        if number not in self._seen[table]:
            raise Broken(f"change {number} of {table} came for the first time after a later one")
        if self._seen[table][number] != digest:
            raise Broken(f"change {number} of {table} came again with other values")
        return False

    def total(self, topic):
        """The sum of the balances, where the end of `topic` must leave a whole state."""
        return [self.balance] if topic.endswith("accounts") and self.rows["accounts"] else []

    def debezium(self, value):
        if value is not None:  # a tombstone
            self.apply(value["source"]["table"], value["op"], value["before"], value["after"])

    def flat(self, table, value):
        """It does not say what an update replaces."""
        op = value["__op"]
        if op == "u":
            self.apply(table, op, self._keys[table].get(value["id"], value), value)
        else:
            self.apply(table, op, *((value, None) if op == "d" else (None, value)))

    def apply(self, table, op, before, after):
        if op == "t":
            self.rows[table].clear()
            self._keys.get(table, {}).clear()
            self.balance *= table != "accounts"
            return
        for sign, image in (-1, before), (1, after):
            if image is not None:
                self._count(table, image, sign)

    def _count(self, table, image, sign):
        row = tuple(Decimal(image[c]) if c in ("balance", "amount") else image[c] for c in TABLES[table])
        rows, keys = self.rows[table], self._keys.get(table)
        if sign < 0 and not rows[row]:
            had = f"{keys.get(row[0])}" if keys is not None else "no such row"
            raise Broken(f"a change to {table} replaces {row}, but the changes before it left {had}")
        if keys is not None:
            if sign > 0 and row[0] in keys:
                raise Broken(f"a change to {table} adds {row}, whose key is there already")
            keys.pop(row[0]) if sign < 0 else keys.update({row[0]: image})
        rows[row] += sign
        if not rows[row]:
            del rows[row]
        self.balance += sign * row[2] if table == "accounts" else 0
