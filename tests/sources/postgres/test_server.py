"""Slots, visibility, rights and failover."""

import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.spec import Secret, Selection, SourceSpec
from tailrace.reconcile.repair import repair
from tailrace.sandbox import process
from tailrace.sandbox.postgres import PostgresServer
from tailrace.sources.postgres import PostgresSource, log, visibility
from tailrace.sources.postgres.positions import parse_lsn
from tests.columns import notices
from tests.harness import eventually
from tests.postgres import Database
from tests.servers import need
from tests.sources.postgres.following import Tap, batches, kinds, source_of
from tests.sources.postgres.test_values import snapshot, values

TABLE = "CREATE TABLE t (id int PRIMARY KEY)"
SLOT = "FROM pg_replication_slots WHERE database = current_database()"


def confirmed(database):
    return parse_lsn(database.value(f"SELECT confirmed_flush_lsn::text {SLOT}"))


def release(database):
    eventually(lambda: not database.value(f"SELECT active {SLOT}"))
    return database.value(f"SELECT slot_name {SLOT}")


@contextmanager
def setting(database, name, value):
    def apply(statement, done):
        database.run(statement, "SELECT pg_reload_conf()")
        eventually(lambda: done(database.value(f"SHOW {name}")))

    apply(f"ALTER SYSTEM SET {name} = '{value}'", lambda shown: shown == value)
    try:
        yield
    finally:
        apply(f"ALTER SYSTEM RESET {name}", lambda shown: shown != value)


@contextmanager
def invisible(database, statement):
    """A commit that is in the log, and waits for a synchronous standby that never comes."""
    time.sleep(0.2)  # until the checkpointer has heard of the setting
    writer = threading.Thread(target=database.run, args=[statement])
    writer.start()
    ((pid,),) = eventually(
        lambda: database.run("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"), 30
    )
    try:
        yield pid
    finally:
        database.run(f"SELECT pg_cancel_backend({pid})")
        writer.join()


def test_the_slot_advances_past_other_tables_but_only_when_acknowledged(db, monkeypatch):
    monkeypatch.setattr(log, "_RETENTION_EVERY", 0)
    db.run(TABLE, "CREATE TABLE other (n int)")
    with Tap(db, "wal_warning_mb=1") as tap:
        start = confirmed(db)
        db.run("INSERT INTO other SELECT generate_series(1, 30000)")
        events = tap.drain()
        while "Notice" not in kinds(events):
            events += tap.poll(0.1)
        assert "MB of WAL" in events[-1].text
        assert confirmed(db) == start
        tap.log.acknowledge(tap.position)
        eventually(lambda: confirmed(db) == parse_lsn(tap.position["lsn"]) > start + 1_000_000)


@pytest.mark.one_version
def test_a_slot_that_was_dropped_made_again_or_read_by_another_is_noticed(db, follow):
    db.run(TABLE)
    with (copy := follow(db)):
        copy.settle()
    name = release(db)
    drop, create = (
        f"SELECT pg_drop_replication_slot('{name}')",
        f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')",
    )
    row = "INSERT INTO t SELECT count(*) FROM t"
    for cause, statements in {
        "made again": (drop, row, create),
        "does not exist": (drop, row),
        "something else has read": (
            row,
            f"SELECT pg_replication_slot_advance('{name}', pg_current_wal_lsn())",
        ),
        "publication was replaced": (f"DROP PUBLICATION {name}", row),
    }.items():
        release(db)
        db.run(*statements)
        with copy:
            copy.assert_repaired(cause)
            assert cause in notices(copy)[-1]


def test_a_slot_that_the_server_gave_up_is_made_again(db, follow):
    db.run(TABLE)
    with (copy := follow(db)):
        copy.settle()
    release(db)
    with setting(db, "max_slot_wal_keep_size", "1MB"):
        while db.value(f"SELECT wal_status {SLOT}") != "lost":
            db.run("INSERT INTO t SELECT count(*) FROM t", "SELECT pg_switch_wal()", "CHECKPOINT")
    with copy:
        copy.assert_repaired("lost the WAL")


def test_a_predecessors_hold_on_the_slot_is_ended_but_not_a_strangers(db):
    db.run(TABLE)
    with Tap(db) as frozen:
        db.run("INSERT INTO t VALUES (1)")
        with Tap(db, bookmark=frozen.bookmark()) as successor:
            assert values(batches(successor.first + successor.drain())) == [(1,)]
            with pytest.raises(Unavailable):
                frozen.drain()
            name = db.value(f"SELECT slot_name {SLOT}")
            stranger = PostgresSource(
                SourceSpec("main", f"{db.url}?slot={name}&publication={name}", owner="b" * 32)
            )
            with pytest.raises(Unavailable, match="in use by process"):
                stranger.open(db.name).follow(None)
            assert successor.drain() == []


def test_a_snapshot_alone_leaves_no_slot(db, follow):
    db.run(TABLE, "INSERT INTO t VALUES (1)")
    with follow(db, snapshot="only") as copy:
        copy.settle()
    copy.assert_equal()
    eventually(lambda: not db.run(f"SELECT 1 {SLOT}"), 30)


def test_drop_removes_only_what_was_made(db):
    db.run(TABLE, "CREATE PUBLICATION theirs FOR ALL TABLES")
    db.run("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
    start = db.value("SELECT pg_current_wal_lsn()::text")
    db.run("INSERT INTO t VALUES (1)")
    theirs = "slot=theirs&publication=theirs"
    with Tap(db, theirs, start_at=start) as tap, Tap(db):
        assert values(batches(tap.first + tap.drain())) == [(1,)]
        assert source_of(db, theirs).drop(db.name) == []
        assert len(source_of(db).drop(db.name)) == 2
    assert source_of(db).drop(db.name) == []
    assert (
        db.run(f"SELECT slot_name {SLOT} UNION ALL SELECT pubname FROM pg_publication") == [("theirs",)] * 2
    )
    with pytest.raises(ConfigError, match="has passed start_at"):
        Tap(db, theirs, start_at="0/1")


def test_the_end_covers_asynchronous_commits_and_is_reached_on_an_idle_server(db):
    db.run(TABLE)
    with setting(db, "wal_writer_delay", "10s"), Tap(db) as tap:
        db.run("SET synchronous_commit = off", "INSERT INTO t VALUES (1)")
        mark = tap.partition.end()
        assert db.value(f"SELECT pg_current_wal_flush_lsn() >= '{mark['lsn']}'")
        assert values(batches(tap.drain())) == [(1,)]


def test_a_logged_commit_that_is_not_yet_visible_is_doubted_and_waited_for(db, monkeypatch):
    monkeypatch.setattr(visibility, "_PATIENCE", 0.2)
    db.run(TABLE)
    with Tap(db) as tap, setting(db, "synchronous_standby_names", "nobody"):
        ((table, schema),) = tap.schemas.items()
        with invisible(db, "INSERT INTO t VALUES (1)") as pid:
            events = tap.drain()
            assert (kinds(events), snapshot(tap)) == (["Doubted", "Changes"], [])
            with pytest.raises(Unavailable, match=f"process {pid}"):
                tap.partition.await_visible(tap.position)
            with tap.partition.read_exact(table, schema) as (unseen, _):
                pass
        tap.partition.await_visible(tap.position)
        with tap.partition.read_exact(table, schema) as (seen, rows):
            assert values(rows) == [(1,)]
        assert [tap.partition.contains(m, events[1].transactions) for m in (unseen, seen)] == [
            [False],
            [True],
        ]
        assert kinds(tap.drain()) == ["Confirmed"]


def test_a_transaction_older_than_its_tables_publication_is_waited_for(db, follow):
    db.run(TABLE)
    with follow(db, tables=Selection(("other",))):
        pass
    with db.connect(autocommit=False) as connection:
        connection.execute("INSERT INTO t VALUES (1)")
        with follow(db) as copy:
            threading.Timer(1, connection.commit).start()
            copy.settle()
            assert list(copy.rows(copy.table())) == [(1,)]


def test_check_names_each_missing_right_and_its_fixes_work(db, follow):
    user = f"{db.name}_reader"
    db.run(
        f"CREATE ROLE {user} LOGIN",
        f"CREATE ROLE {user}_app",
        "CREATE SCHEMA s",
        "CREATE TABLE s.u (id int PRIMARY KEY)",
    )
    db.run(
        TABLE, "INSERT INTO t VALUES (1)", "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    )
    db.run(f"ALTER TABLE t OWNER TO {user}_app", f"ALTER TABLE s.u OWNER TO {user}_app")
    fixes = {finding.fix.partition(" or have")[0] for finding in source_of(db, user=user).check()}
    bypass = f'ALTER ROLE "{user}" BYPASSRLS;'
    db.run(*(fixes - {bypass}))
    with follow(db, user=user) as copy:
        with pytest.raises(TailraceError, match=bypass):
            copy.settle()
        db.run(bypass)
        copy.settle()
        copy.assert_equal()
    assert bypass in fixes
    assert source_of(db, user=user).check() == []


def test_each_database_is_a_partition_with_a_slot_of_its_own(newest):
    with Database.create(newest.server) as second:
        source = PostgresSource(SourceSpec("main", f"{newest.url},{second.name}", owner="a" * 32))
        assert source.partitions() == [newest.name, second.name]
        for database in newest, second:
            database.run(TABLE)
            opened = source.open(database.name).follow(None)
            assert [event.table.database for event in opened.poll(0).events] == [database.name]
            opened.close()
        assert len(source.tables()) == 2
        assert len({line for name in source.partitions() for line in source.drop(name)}) == 4


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "/a,",
        "/a,a",
        ":x/a",
        "/a?slot=",
        "/a?slot=A'",
        "/a,b?slot=s",
        "/a?wal_warning_mb=-1",
        "/a?options=x",
    ],
)
def test_a_bad_url_is_refused(rest):
    with pytest.raises(ConfigError):
        PostgresSource(SourceSpec("main", f"postgres://127.0.0.1{rest}"))


def test_tls_a_password_and_a_restart(tmp_path, follow, monkeypatch):
    with need(lambda: PostgresServer("18", {"fsync": "off"})) as server:
        database = Database.create(server)
        database.run(TABLE, "CREATE ROLE cdc SUPERUSER LOGIN PASSWORD 'p w''d'")
        server.stop()
        openssl = [
            server.prefix / "bin/openssl",
            "req",
            "-x509",
            "-nodes",
            "-subj",
            "/CN=localhost",
            "-newkey",
            "ed25519",
        ]
        subprocess.run(
            [*openssl, "-keyout", "server.key", "-out", "server.crt"],
            cwd=server.data,
            check=True,
            capture_output=True,
        )
        rules = "hostssl all cdc 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n"
        (server.data / "pg_hba.conf").write_text(rules)
        process.hand_over(server.data)
        server.settings["ssl"] = "on"
        server.start()
        copy = follow(database, "sslmode=require&channel_binding=disable", user="cdc", password=Secret("CDC"))
        monkeypatch.setenv("CDC", "wrong one")
        with pytest.raises(TailraceError, match="authentication failed") as refusal:
            PostgresSource(copy.spec).check()
        assert not isinstance(refusal.value, Unavailable)
        monkeypatch.setenv("CDC", "p w'd")
        database.run("INSERT INTO t SELECT generate_series(1, 20000)")
        with copy:
            copy.settle()
            database.run("UPDATE t SET id = -id")
            server.kill()
            server.start()
            database.run("INSERT INTO t VALUES (0)")
            copy.assert_followed()


@pytest.mark.parametrize("behind", [False, True], ids=["in step", "behind"])
def test_a_failover_slot_carries_on_unless_the_standby_was_behind(follow, behind):
    with need(lambda: PostgresServer("18", {"fsync": "off"})) as primary:
        database = Database.create(primary)
        database.run(TABLE, "SELECT pg_create_physical_replication_slot('standby', true)")
        link = f"host=127.0.0.1 port={primary.port} user=postgres dbname=postgres"
        standby = PostgresServer(
            "18",
            {
                "primary_conninfo": link,
                "primary_slot_name": "standby",
                "hot_standby_feedback": "on",
                "sync_replication_slots": "on",
                "fsync": "off",
            },
        )
        subprocess.run(
            primary.command("pg_basebackup", "-D", str(standby.data), "-c", "fast", "--no-sync"), check=True
        )
        (standby.data / "standby.signal").touch()
        process.hand_over(standby.data)
        with standby:

            def replayed():
                end = database.value("SELECT pg_current_wal_flush_lsn()::text")
                eventually(lambda: standby.run(f"SELECT pg_last_wal_replay_lsn() >= '{end}'")[0][0])

            def synced():
                """The standby keeps its copy once the slot has advanced past where it first saw it."""
                database.run("SELECT pg_log_standby_snapshot()", "UPDATE t SET id = id")
                copy.catch_up()
                replayed()
                wake = "SELECT pg_reload_conf()"
                return standby.run(wake, "SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary")

            with (copy := follow(database)):
                database.run("INSERT INTO t VALUES (1)")
                copy.settle()
                eventually(synced)
                if behind:
                    standby.stop()
                database.run("INSERT INTO t VALUES (2)")
                copy.assert_followed()
            if not behind:
                database.run("INSERT INTO t VALUES (3)")
                replayed()
            primary.kill()
            standby.stop()
            standby.port = primary.port  # as when a name moves to the new primary
            standby.settings = {"fsync": "off"}
            standby.start()
            standby.run("SELECT pg_promote()")
            database.server = standby
            database.run("INSERT INTO t SELECT generate_series(4, 5000)")
            with copy:
                if behind:
                    copy.assert_repaired("promoted")
                copy.assert_followed()


def test_a_partition_made_by_a_transaction_that_is_not_yet_visible_is_not_missed(newest):
    newest.run(f"{TABLE} PARTITION BY RANGE (id)")
    with Tap(newest) as tap, setting(newest, "synchronous_standby_names", "nobody"):
        with invisible(newest, "CREATE TABLE t0 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)"):
            assert tap.drain() == []
        assert kinds(tap.drain()) == ["Unreadable"]


def test_tables_are_read_from_a_standby_once_it_has_caught_up(follow, monkeypatch):
    monkeypatch.setattr("tailrace.sources.postgres.visibility._PATIENCE", 1)
    with need(lambda: PostgresServer("18", {"fsync": "off"})) as primary:
        database = Database.create(primary)
        database.run(TABLE, "INSERT INTO t VALUES (1)")
        standby = PostgresServer(
            "18", {"primary_conninfo": f"host=127.0.0.1 port={primary.port} user=postgres"}
        )
        backup = primary.command("pg_basebackup", "-D", str(standby.data), "-c", "fast", "--no-sync")
        subprocess.run(backup, check=True)
        (standby.data / "standby.signal").touch()
        process.hand_over(standby.data)
        with standby:
            standby.run("SELECT pg_wal_replay_pause()")
            database.run("INSERT INTO t VALUES (2)")
            with follow(database, f"replica=127.0.0.1:{standby.port}") as copy:
                (error,) = repair(copy.cluster, copy.watch, [copy.table()]).values()
                assert "has not caught up" in error.cause
                standby.run("SELECT pg_wal_replay_resume()")
                copy.settle()
                copy.assert_equal()
                scans = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 't'"
                eventually(lambda: standby.run(scans, database=database.name)[0][0])
                standby.run("SELECT pg_promote()")
                with pytest.raises(TailraceError, match="not a standby"):
                    copy.repair(copy.table())
