"""Which files to rewrite, judged from metadata alone.

Small files merge with others of their partition and size class, eight at a time. So a row is rewritten once
per class, about four times in all, however small the batches are.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable

from tailrace.model.runs import runs
from tailrace.sinks.lake.table import DataFile, Partition

TINY = 64 << 10  # rewriting such a file is as cheap as marking its rows
FAN_IN = 8
FULL = 32 << 20
_MERGED = 128 << 20
_BUDGET = 32 << 20


def weight(file: DataFile) -> float:
    """The live bytes, counting rows that compress to nothing as the work that they are."""
    return max(file.size, 32 * file.rows) * (1 - min(file.dead / max(file.rows, 1), 1))


def _is_worn(file: DataFile) -> bool:
    """Some readers take twice as long once a fifth of the rows are dead.

    The limit differs by file, from an eighth to a quarter, or a snapshot's files would all fall due at once.
    """
    return file.dead > file.rows * (1 + zlib.crc32(file.size.to_bytes(8)) / 2**32) / 8


def choose(files: Iterable[DataFile], incoming: float, copy_on_write: bool) -> list[list[DataFile]]:
    """Groups of files that should each become one. A batch takes on work in proportion to its own weight."""
    due: list[list[DataFile]] = []
    chosen: list[list[DataFile]] = []
    classes: dict[tuple[Partition, int], list[DataFile]] = defaultdict(list)
    for file in files:
        if copy_on_write and file.deletes:  # the option is new, and its readers cannot wait
            chosen.append([file])
        elif _is_worn(file):
            due.append([file])
        elif weight(file) < FULL:
            limit = TINY
            while weight(file) >= limit:
                limit *= FAN_IN
            classes[file.partition, limit].append(file)
    for peers in classes.values():
        if len(peers) >= FAN_IN:
            due += [group for group in runs(peers, weight, _MERGED) if len(group) > 1]
    budget = _BUDGET + 2 * incoming
    for group in sorted(due, key=lambda group: sum(map(weight, group))):
        if budget <= 0:
            break
        chosen.append(group)
        budget -= sum(map(weight, group))
    return chosen
