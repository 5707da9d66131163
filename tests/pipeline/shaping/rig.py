"""A journal, a sink's branch and a real lake. Spark runs only what a transform computes."""

from dataclasses import replace

from tailrace.journal import branch
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.transforms import Transform
from tailrace.pipeline.shaping.checking import verify_shaped
from tailrace.pipeline.shaping.shaper import Shaper
from tailrace.plugins import open_sink
from tests.memory import TABLE
from tests.pipeline import test_routes
from tests.pipeline.test_routes import NoSpark
from tests.spark import tasks_here


class Rig(test_routes.Rig):
    def __init__(self, folder, session=None, **policy):
        super().__init__(folder, **{"routes": (), **policy})
        self.spark = tasks_here(session) if session else NoSpark()
        self.restart()

    def restart(self):
        self.shaper = None

    def transform(self, table="*", **settings):
        self.policy = replace(self.policy, transforms=(Transform(table, **settings),))
        self.restart()

    def shape(self):
        if self.shaper is None and self.plans.journal.branch:
            self.shaper = Shaper(self.spark, self.plans.journal, self.spec)
        if self.shaper:
            self.shaper._look_at, self.shaper._heads._heads = 0, Track.heads(self.journal)
            while self.shaper.advance():
                pass

    def write(self, *happened, track="main"):
        self.log(*happened, track=track)
        self.plans = Plans(self.journal, "lake")
        for _ in range(10):
            self.shape()
            if self.plans.has_written(Track.heads(self.journal), self.policy):
                return
            self.deliver()
        raise AssertionError("the sink does not catch up")

    def table(self, table=TABLE):
        """Its rows, by the columns' names."""
        copy = open_sink(self.spec).copy(table)
        return [row for reader in copy.readers for rows in reader() for row in rows.to_pylist()]

    def values(self, *names, table=TABLE):
        return sorted((tuple(row[name] for name in names or row) for row in self.table(table)), key=repr)

    def verified(self, *tables):
        names = [("main", table) for table in tables or [TABLE]]
        afresh = verify_shaped(self.spark, self.journal, self.spec, names)
        assert list(afresh) == names
        return all(verdict.equal for verdict in [*afresh.values(), *self.verify(*(n[1] for n in names))])

    def sent(self, after=0, table=TABLE):
        """The branch's images, as (operation, *values), from its segment `after` on."""
        track = Track(self.plans.journal, "main")
        pieces = track.delivered(after, track.head()).get(table, [])
        images = (image for piece in pieces for image in track.images(piece).to_pylist())
        return [(image["op"], *list(image.values())[4:]) for image in images]

    @property
    def head(self):
        return branch.summary(self.plans.journal).heads["main"]
