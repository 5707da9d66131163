"""Places in the binary log."""

from __future__ import annotations

from dataclasses import dataclass

from tailrace.model.events import Position

FILE_START = 4


class Gap(Exception):
    """The server no longer has the log that follows a place."""


@dataclass(frozen=True, slots=True)
class Place:
    """On `server` the file and offset count. On any other, only the GTIDs do."""

    server: str  # its UUID, or `mariadb-` and its id
    file: str
    offset: int
    gtids: str | None = None  # every transaction so far, if all are known and they have GTIDs
    created: int = 0  # when `file` was begun, if known: a log that was reset uses the same names again
    awaited: str = ""  # MariaDB's `gtids` that lie further on in this log, so all up to them is skipped

    @classmethod
    def of(cls, position: Position) -> Place:
        return cls(*(position[name] for name in cls.__slots__))

    def to_json(self) -> Position:
        return {name: getattr(self, name) for name in self.__slots__}

    @property
    def mariadb(self) -> bool:
        return self.server.startswith("mariadb-")

    @property
    def order(self) -> tuple[int, int]:
        return file_number(self.file), self.offset

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}"


def file_number(file: str) -> int:
    return int(file.rpartition(".")[2])
