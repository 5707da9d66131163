"""The campaign's own producer. It posts what it is given, a transaction as one list."""

import json
import urllib.request


class Poster:
    def open(self, options):
        self._url, self._transactions = options["url"], []

    def write(self, transaction):
        changes = [[c.table_name, c.number, c.op[0], c.before, c.after] for c in transaction]
        self._transactions.append([transaction.id, changes])

    def flush(self):
        body, self._transactions = json.dumps(self._transactions, default=str).encode(), []
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self._url, body, 30).close()

    def close(self):
        pass
