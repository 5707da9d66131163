"""The schema registry's content. Each file adds a version to a subject; a schema's id is its first file's."""

from __future__ import annotations

import hashlib
import threading
from dataclasses import dataclass

from tailrace.gateway.ledger import Ledger
from tailrace.journal.store import Store


@dataclass(frozen=True, slots=True)
class _Version:
    subject: str
    schema: str


class Schemas:
    """For any thread. Nothing is read before it is needed, and no schema's text is kept."""

    def __init__(self, store: Store) -> None:
        self._ledger, self._read = Ledger(store, "schemas", _Version), 0
        self._ids: dict[bytes, int] = {}
        self._versions: dict[str, list[int]] = {}
        self._subjects: dict[int, set[str]] = {}
        self._lock = threading.Lock()

    def id(self, subject: str, schema: str, latest: bool = False) -> int:
        """With `latest`, it is the subject's last version afterwards, though it may be an earlier one too."""
        digest = _digest(schema)

        def known() -> bool:
            return self._ids.get(digest) in self._versions.get(subject, [])[-1 if latest else 0 :]

        if not known():
            with self._lock:
                self._refresh()
                while not known():
                    self._ledger.create(self._read + 1, _Version(subject, schema))
                    self._refresh()
        return self._ids[digest]

    def versions(self, subject: str) -> list[int]:
        """Their ids, from version 1."""
        with self._lock:
            self._refresh()
            return list(self._versions.get(subject, ()))

    def subjects(self, number: int | None = None) -> list[str]:
        """Those that have a schema, or all."""
        with self._lock:
            self._refresh()
            return sorted(self._versions if number is None else self._subjects.get(number, ()))

    def text(self, number: int) -> str:
        return self._ledger.read(number).schema

    def _refresh(self) -> None:
        for version in self._ledger.after(self._read):
            self._read += 1
            number = self._ids.setdefault(_digest(version.schema), self._read)
            self._subjects.setdefault(number, set()).add(version.subject)
            self._versions.setdefault(version.subject, []).append(number)


def _digest(schema: str) -> bytes:
    return hashlib.sha256(schema.encode()).digest()
