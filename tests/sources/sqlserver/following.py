"""A database of a test's own, and ways to steer its capture job."""

import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace

from tailrace.model.spec import SourceSpec
from tailrace.plugins import open_source
from tests.harness import Follower, eventually
from tests.tsql import driver


def unique(stem):
    return f"{stem}_{uuid.uuid4().hex[:8]}"


class Tenant:
    def __init__(self, server, folder, name=None, cdc=True):
        self.server, self.folder, self.name = server, folder, name or unique("shop")
        self.stage = replace(server.stage(self.name, cdc), url=self.url())
        self.create, self.table = self.stage.create, self.stage.table

    def url(self, **parameters):
        defaults = {"password": self.server.password, "poll_interval": "50ms"}
        return self.server.url(self.name, **defaults | parameters)

    def run(self, *statements):
        return self.server.run(*statements, database=self.name)

    def follower(self, settings=None, **parameters):
        return Follower(self.folder / f"journal of {self.name}", self.url(**parameters), **settings or {})

    def source(self, settings=None, **parameters):
        return open_source(SourceSpec("main", self.url(**parameters), **settings or {}))

    def rows(self, table):
        return Counter(self.run(f"SELECT * FROM {table}"))

    def enable(self, table, instance=None, more=""):
        named = f", @capture_instance = N'{instance}'" if instance else ""
        self.run(f"EXEC sys.sp_cdc_enable_table N'dbo', N'{table}', @role_name = NULL{named}{more}")

    def disable(self, table, instance="all"):
        self.run(f"EXEC sys.sp_cdc_disable_table N'dbo', N'{table}', N'{instance}'")

    def instances(self):
        return [
            name
            for (name,) in self.run("SELECT capture_instance FROM cdc.change_tables ORDER BY create_date")
        ]

    def captured(self):
        """Wait for the capture job."""
        self.source().open(self.name).end()

    def clean_up(self, instance):
        """As the cleanup job does once the retention has passed."""
        self.captured()
        self.run(
            "DECLARE @lsn binary(10) = sys.fn_cdc_get_max_lsn();"
            f"EXEC sys.sp_cdc_cleanup_change_table N'{instance}', @lsn"
        )

    @contextmanager
    def job_stopped(self):
        self._insist("EXEC sys.sp_cdc_stop_job")
        try:
            yield
        finally:
            self._insist("EXEC sys.sp_cdc_start_job")

    def drop(self):
        name = self.name.replace("]", "]]")
        if self.server.run(f"SELECT DB_ID(N'{self.name.replace(chr(39), chr(39) * 2)}')") != [(None,)]:
            self.server.run(
                f"ALTER DATABASE [{name}] SET SINGLE_USER WITH ROLLBACK IMMEDIATE", f"DROP DATABASE [{name}]"
            )

    def _insist(self, statement):
        def done():
            with suppress(driver.load().DatabaseError):  # a real job takes a moment to start or stop
                return self.run(statement) is not None

        eventually(done, 30)


def in_order(follower):
    """Each image that the log gave, across tables, as (transaction, table, operation, first column)."""
    found = []
    for footer in follower.track.footers(0, follower.track.head()):
        for group in (group for group in footer.groups if group.transactions):
            ids = follower.track.transactions(group.transactions)["id"].to_pylist()
            images = [
                (row["order"], ids[row["transaction"]], piece.table.name, row["op"], row["1"])
                for piece in group.pieces
                for row in follower.track.images(piece).to_pylist()
            ]
            found += [image[1:] for image in sorted(images)]
    return found
