"""The real sources. Each has a `stage`, and can `purge` its log and `fail_over` to a replica.

In a `lossy` failover, the replica lacks the last second, which the pipeline may have captured.
"""

import shutil
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import psycopg
import pymysql

from tailrace.sandbox import process
from tailrace.sandbox.mariadb import MariaDbServer
from tailrace.sandbox.mysql import MySqlServer
from tailrace.sandbox.postgres import PostgresServer
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.stage import Stage
from tailrace.sandbox.vitess import VitessCluster
from tests.conftest import UNSYNCED
from tests.faults.servers import Wired, family, frozen, kill
from tests.harness import eventually

BANK = "bank"


class MySql(Wired):
    lossy_share = 0.4

    def __init__(self, stack):
        self._stack, self._count = stack, 0
        super().__init__(stack, type(self).__name__, self._new())
        self.server.start()
        self.server.run(f"CREATE DATABASE {BANK}")
        self.stage = Stage(self.through(self.server.url(BANK)), BANK, lambda: self.server.connect(BANK))

    def purge(self):
        purge_binlog(self.server)

    def fail_over(self, lossy):
        old, new = self.server, self._new()
        with frozen(family(old.pid)):  # as a snapshot of its disk would
            shutil.copytree(old.data, new.data, ignore=shutil.ignore_patterns("auto.cnf", "*.pid", "*relay*"))
        process.hand_over(new.data)
        new.start()
        self._replicate(new, old)
        if lossy:
            new.run("STOP REPLICA")
            time.sleep(1)
        old.close()
        time.sleep(0.3)
        new.run("STOP REPLICA", "RESET REPLICA ALL")
        self.server, self.wire.target = new, new.port

    def _new(self):
        self._count += 1
        settings = {**UNSYNCED, "gtid_mode": "ON", "server_id": self._count}
        return self._stack.enter_context(closing(MySqlServer("8.4", settings)))

    def _replicate(self, new, old):
        source = f"SOURCE_HOST='{HOST}', SOURCE_PORT={old.port}, SOURCE_USER='root', SOURCE_AUTO_POSITION=1"
        new.run("RESET REPLICA ALL", f"CHANGE REPLICATION SOURCE TO {source}", "START REPLICA")
        ((executed,),) = old.run("SELECT @@gtid_executed")
        assert new.run(f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 120)") == [(0,)]


class MariaDb(MySql):
    def _new(self):
        return self._stack.enter_context(closing(MariaDbServer({"log_slave_updates": None})))

    def _replicate(self, new, old):
        source = (
            f"MASTER_HOST='{HOST}', MASTER_PORT={old.port}, MASTER_USER='root', MASTER_USE_GTID=slave_pos"
        )
        new.run(
            "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos", f"CHANGE MASTER TO {source}", "START REPLICA"
        )
        ((executed,),) = old.run("SELECT @@gtid_binlog_pos")
        assert new.run(f"SELECT MASTER_GTID_WAIT('{executed}', 120)") == [(0,)]


def purge_binlog(server):
    """Of all but a new file. MariaDB keeps one until its transactions are known to be durable."""
    server.run("FLUSH BINARY LOGS")
    newest = server.run("SHOW BINARY LOGS")[-1][0]
    with suppress(AssertionError):  # a reader that has yet to notice that it was cut off holds its file
        eventually(lambda: len(server.run(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")) == 1, 10)


class Postgres(Wired):
    lossy_share = 0.4

    def __init__(self, stack):
        self._stack = stack
        super().__init__(stack, "PostgreSQL", self._new())
        self.server.start()
        url = self.through(self.server.stage(BANK).url)
        self.stage = Stage(url, BANK, lambda: self.server.connect(BANK), "public", self._publishable)

    def purge(self):
        """The slot falls too far behind, and the server gives it up."""
        self.server.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
        for _ in range(2):
            self.server.run(
                "SELECT pg_logical_emit_message(true, 'x', '')", "SELECT pg_switch_wal()", "CHECKPOINT"
            )
        self.server.run("ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()")

    def fail_over(self, lossy):
        old, new = self.server, self._new()
        options = [
            "-D",
            str(new.data),
            "-R",
            "-C",
            "-S",
            f"standby{new.port}",
            "-c",
            "fast",
            "-N",
            "-d",
            "dbname=postgres",
        ]
        subprocess.run(old.command("pg_basebackup", *options), check=True, capture_output=True)
        process.hand_over(new.data)
        new.start()
        synced = "SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary"
        with new.connect() as session, suppress(AssertionError):  # without the slot, every table is repaired
            eventually(lambda: _sync_slots(old, session) and session.execute(synced).fetchall(), 5)
        if lossy:
            new.run("ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()")
            time.sleep(1)
        kill(family(old.pid))
        old.close()
        new.run("SELECT pg_promote()")
        self.server, self.wire.target = new, new.port

    def _new(self):
        settings = {"fsync": "off", "hot_standby_feedback": "on", "wal_receiver_status_interval": 1}
        return self._stack.enter_context(closing(PostgresServer("18", settings)))

    def _publishable(self, table):
        if table == "visits":
            self.stage.run("ALTER TABLE visits REPLICA IDENTITY FULL")


def _sync_slots(primary, standby):
    primary.run("SELECT pg_log_standby_snapshot()")
    with suppress(psycopg.Error):
        return standby.execute("SELECT pg_sync_replication_slots()")
    return None


class Vitess(Wired):
    """One shard, so that transactions are whole, and a replica. Faults hit vtgate, a tablet or its MySQL."""

    lossy_share = 0  # its failovers are planned

    def __init__(self, stack):
        self._stack = stack
        cluster = stack.enter_context(VitessCluster({BANK: ["0"]}))
        self._tablets = [*cluster.tablets, cluster.add_tablet(BANK, "0")]  # the primary first
        super().__init__(stack, "Vitess", cluster, cluster.gate.port)
        self.stage = Stage(self.through(cluster.url(BANK)), BANK, lambda: cluster.connect(BANK))

    def processes(self, chance):
        primary = self._tablets[0]
        return family(chance.choice([self.server.gate.process, primary.process, primary.mysql]).pid)

    def crash(self, chance):
        primary = self._tablets[0]
        owner = chance.choice([self.server.gate, primary, None])
        if owner is None:
            primary.mysql.kill()
            return lambda: (primary.mysql.start(), self._await_writable())
        command, log = psutil.Process(owner.process.pid).cmdline(), owner.process.log
        owner.process.kill()

        def start():
            owner.process = Process(
                [Path(command[0]), *command[1:]], log, env={"VTDATAROOT": str(log.parent)}
            )
            self._stack.callback(owner.process.kill)
            self._await_writable()

        return start

    def purge(self):
        primary, replica = (tablet.mysql for tablet in self._tablets)
        primary.run("FLUSH BINARY LOGS")
        newest = primary.run("SHOW BINARY LOGS")[-1][0]
        self._await_replica()
        primary.run(f"PURGE BINARY LOGS TO '{newest}'")
        purge_binlog(replica)

    def fail_over(self, lossy):
        self._await_replica()
        self._tablets.reverse()
        self.server.promote(self._tablets[0])
        self._await_writable()

    def _await_writable(self):
        """For some seconds on end, as vtgate may go by a health report from before the fault."""
        deadline, since = time.monotonic() + 180, time.monotonic()
        while time.monotonic() < since + 3:
            try:
                self.stage.run("DELETE FROM visits WHERE id < 0")
            except pymysql.Error:
                if (since := time.monotonic()) > deadline:
                    raise
            time.sleep(0.3)

    def _await_replica(self):
        primary, replica = (tablet.mysql for tablet in self._tablets)
        ((executed,),) = primary.run("SELECT @@gtid_executed")
        wait = f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 120)"
        assert replica.run("STOP REPLICA", "START REPLICA", wait) == [(0,)]
