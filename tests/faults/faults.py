"""The faults. Each is a generator that strikes, yields what it hit, and mends that when it is resumed.

One that finds nothing to hit yields nothing, and is not counted. Faults that need the same `part` take turns.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.faults.servers import family, frozen, kill


@dataclass(frozen=True)
class Fault:
    kind: str
    weight: float
    strike: Callable
    part: object = None


def faults_of(place):
    pipeline, source = place.pipeline, place.source

    def capture():
        return pipeline.capture_tasks(place.journal)

    found = [
        Fault("kill -9 of a task", 5, _killing("capture", capture)),
        Fault("kill -9 of a task", 7, _killing("a worker", pipeline.workers)),
        Fault(
            "kill -9 of an executor", 4 if place.scene.cluster else 1, _killing("a JVM", pipeline.executors)
        ),
        Fault("kill -9 of the driver", 1, _killing("it alone", lambda: family(pipeline.driver.pid)[:1])),
        Fault("kill -9 of the driver", 1, _killing("with all its processes", pipeline.processes, every=True)),
        Fault("frozen process", 3, _freezing("capture", capture)),
        Fault("frozen process", 3, _freezing("a worker", pipeline.workers)),
        Fault("frozen process", 2, _freezing("a JVM", pipeline.executors)),
        Fault("frozen process", 2, _freezing("the pipeline", pipeline.processes, every=True)),
        Fault("frozen until a rival takes over", 0.7 * place.scene.rivals, _rival, pipeline),
        Fault("full disk", 2 * bool(place.disk), _full_disk, place.disk),
        Fault("failover", 3, _failover, source),
        Fault("purged log", 3, _purge, source),
        Fault("DDL", 10, _ddl, source),
    ]
    for server in place.servers:
        share, process = 2 / (1 + len(place.servers)), bool(server.server)
        found += [
            Fault("cut connection", 9 * share, _cutting(server)),
            Fault("stalled connection", 6 * share, _stalling(server), server.wire),
            Fault("kill -9 of a server", 4 * share * process, _crashing(server), server),
            Fault("frozen server", 4 * share * process, _freezing_server(server), server),
        ]
    return found


def _some(processes, chance, every):
    return processes if every or not processes else [chance.choice(processes)]


def _killing(what, find, every=False):
    def strike(place, chance):
        if processes := _some(find(), chance, every):
            kill(processes)
            yield what

    return strike


def _freezing(what, find, every=False):
    def strike(place, chance):
        if processes := _some(find(), chance, every):
            with frozen(processes):
                yield what

    return strike


def _rival(place, chance):
    """The first wakes while the second is at work, and takes over again when that is killed."""
    log = place.pipeline.log

    def wait(seconds, condition):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and second.poll() is None and not condition():
            time.sleep(0.1)

    standbys, first = log.read_text().count("stands by"), place.pipeline.processes()
    with place.pipeline.rival() as second:
        wait(90, lambda: log.read_text().count("stands by") > standbys)
        if log.read_text().count("stands by") > standbys:
            with frozen(first):
                wait(10 + 5 * chance.random(), lambda: False)
            yield "the pipeline"


def _full_disk(place, chance):
    with place.disk.full(chance.choice([0, 0, 16 << 10, 100 << 10])):
        yield "the journal's and the lakes'"


def _failover(place, chance):
    place.source.fail_over(lossy := chance.random() < place.source.lossy_share)
    place.load.forget_lost_columns()
    yield "lossy" if lossy else "clean"


def _purge(place, chance):
    with place.source.wire.down():
        time.sleep(0.5)
        place.source.purge()
    yield place.source.name


def _ddl(place, chance):
    yield place.load.alter(chance)


def _cutting(server):
    def strike(place, chance):
        if server.wire.cut():
            yield server.name

    return strike


def _stalling(server):
    def strike(place, chance):
        with server.wire.stalled():
            yield server.name
            if chance.random() < 0.5:  # what was under way is then lost
                server.wire.cut()

    return strike


def _crashing(server):
    def strike(place, chance):
        start = server.crash(chance)
        yield server.name
        start()

    return strike


def _freezing_server(server):
    def strike(place, chance):
        with frozen(server.processes(chance)):
            yield server.name

    return strike
