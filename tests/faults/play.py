"""One scene: bursts of overlapping faults under load, and after each a comparison of every sink."""

import json
import random
import shutil
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path

from tailrace.journal.track import Track
from tests.faults import Broken
from tests.faults.faults import faults_of
from tests.faults.load import TABLES
from tests.faults.scenes import SCENES, Place

_PATIENCE = 240  # seconds for the pipeline to recover


class Play:
    def __init__(self, place, name, seed):
        self._place, self._name = place, name
        self._chance = random.Random(f"{seed} {name}")
        self._turns = defaultdict(threading.Lock)
        self.faults, self.comparisons, self.states = Counter(), 0, 0

    def run(self, count):
        self._compare()
        faults = faults_of(self._place)
        while (left := count - self.faults.total()) > 0:
            size = min(left, self._chance.randint(3, 12))
            burst = self._chance.choices(faults, [fault.weight for fault in faults], k=size)
            with ThreadPoolExecutor(size) as threads:
                list(threads.map(self._strike, burst, [self._chance.random() for _ in burst]))
            self._compare()
        if "Traceback" in self._place.pipeline.log.read_text():
            raise Broken("the pipeline printed a traceback")

    def _strike(self, fault, seed):
        chance = random.Random(seed)
        time.sleep(chance.uniform(0, 5))
        lasts = chance.uniform(8, 10) if chance.random() < 0.05 else chance.uniform(0.2, 2.5)  # a lease is 7
        with self._turns[fault.part] if fault.part else nullcontext():
            for what in fault.strike(self._place, chance):
                self.faults[fault.kind] += 1
                self._say(f"{fault.kind}: {what}")
                time.sleep(lasts)

    def _compare(self):
        """Once capture has got going under load, the load rests until every sink equals the source."""
        place, started = self._place, time.monotonic()
        head = self._until(self._head, "nothing is captured")
        self._until(lambda: self._head() > head + 3, "capture has not recovered")
        with place.load.paused():
            truth = self._until(place.load.truth, "the source has not recovered")
            for name, sink in place.sinks.items():
                self._until(
                    lambda name=name, sink=sink: self._is_equal(name, sink, truth), f"sink {name} differs"
                )
        self.comparisons += 1
        self._say(f"all equal after {time.monotonic() - started:.0f} s; {self.faults.total()} faults so far")

    def _head(self):
        return sum(Track.heads(self._place.journal).values())

    def _is_equal(self, name, sink, truth):
        try:
            for total in sink.look():
                self.states += 1
                if total != self._place.load.total:
                    raise Broken(f"the balances add up to {total}, not {self._place.load.total}")
        except Broken as error:
            raise Broken(f"in sink {name}, {error}") from None
        for table, (columns, rows) in truth.items():
            found = sink.rows(table, columns)
            if hasattr(sink, "replay"):
                rows = Counter(row[: len(TABLES[table])] for row in rows.elements())
            missing, extra = list((rows - found).elements()), list((found - rows).elements())
            assert not (missing or extra), (
                f"{table} lacks {len(missing)} {missing[:2]}, and has {len(extra)} more {extra[:2]}"
            )
        return True

    def _until(self, condition, failure):
        """Any other error may only mean that something is not there yet."""
        deadline, reason = time.monotonic() + _PATIENCE, ""
        while time.monotonic() < deadline:
            try:
                if value := condition():
                    return value
            except Broken:
                raise
            except Exception as error:
                reason = f": {error}"
            time.sleep(0.5)
        raise Broken(f"after {_PATIENCE} s, {failure}{reason}"[:1000])

    def _say(self, text):
        print(time.strftime("%H:%M:%S"), self._name, text, file=sys.stderr, flush=True)


def main(name, folder, seed, count, sabotage):
    """Prints the outcome as JSON."""
    with ExitStack() as stack:
        place = Place(stack, SCENES[name], Path(folder), int(seed), sabotage)
        play, broken = Play(place, name, seed), ""
        try:
            play.run(int(count))
        except Broken as error:
            broken = str(error)
        finally:
            if place.disk and (broken or sys.exception()):  # which goes with this process
                shutil.copytree(place.disk.folder, Path(folder) / "disk-copy", ignore_dangling_symlinks=True)
        counts = {"comparisons": play.comparisons, "states": play.states, "transfers": place.load.committed}
        print(json.dumps({"broken": broken, "faults": play.faults, **counts}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
