"""Keeps a Tantivy index with a document for each row."""

import json
import os
from typing import Any

import tantivy

from tailrace import Change, ChangeRefused, Transaction


class Index:
    def open(self, options: dict[str, Any]) -> None:
        self.columns = options["columns"]
        schema = tantivy.SchemaBuilder()
        for name in ("row", "table"):
            schema.add_text_field(name, stored=True, tokenizer_name="raw")
        for name in self.columns:
            schema.add_text_field(name, stored=True)
        os.makedirs(options["path"], exist_ok=True)
        self.writer = tantivy.Index(schema.build(), options["path"]).writer(num_threads=1)

    def write(self, transaction: Transaction) -> None:
        for change in transaction:
            if change.op == "truncate":
                self.writer.delete_documents_by_term("table", change.table)
                continue
            # The new row's document too: after a replay, it is there already.
            for row in filter(None, (change.before, change.after)):
                self.writer.delete_documents_by_term("row", name_of(change, row))
            if change.after:
                row = change.after
                texts = {name: str(row[name]) for name in self.columns if row.get(name) is not None}
                self.writer.add_document(
                    tantivy.Document(row=name_of(change, row), table=change.table, **texts)
                )

    def flush(self) -> None:
        self.writer.commit()

    def close(self) -> None:
        self.writer.wait_merging_threads()  # drops what is not committed, and frees the index's lock


def name_of(change: Change, row: dict[str, Any]) -> str:
    if change.key is None:
        raise ChangeRefused(change, "the table has no key")
    return json.dumps([change.table, *(row[name] for name in change.key)], default=str)
