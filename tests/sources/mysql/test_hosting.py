"""Amazon's services cannot be run here. A real MySQL stands in, dressed as their manuals describe."""

from collections import Counter

import pytest

from tailrace.model.errors import TailraceError
from tailrace.model.spec import SourceSpec
from tailrace.sources.mysql import MySqlSource
from tailrace.sources.mysql.session import Session
from tests.sources.mysql.conftest import stage_on

AURORA = {"aurora_version": "3.08.0"}
RDS = {"basedir": "/rdsdbbin/mysql-8.0.40.R1/"}


@pytest.fixture
def fixes(spare, monkeypatch):
    """What `check` advises when the server shows some further variables."""
    query = Session.query

    def fixes(variables):
        def showing(self, sql, *values):
            return query(self, sql, *values) + [*variables.items()] * (sql == "SHOW GLOBAL VARIABLES")

        monkeypatch.setattr(Session, "query", showing)
        return "\n".join(
            f"{f.problem}: {f.fix}" for f in MySqlSource(SourceSpec("main", spare.url())).check()
        )

    return fixes


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        (RDS | {"binlog_format": "MIXED"}, "Set binlog_format to ROW in the DB parameter group"),
        (RDS | {"log_bin": "OFF"}, "backup retention period"),
        (AURORA | {"log_bin": "OFF"}, "DB cluster parameter group. Then reboot the writer"),
        (AURORA | {"log_bin": "OFF", "innodb_read_only": "ON"}, "cluster endpoint"),
    ],
)
def test_settings_are_fixed_in_amazons_way(fixes, variables, advice):
    assert advice in (found := fixes(variables))
    assert "SET PERSIST" not in found


def test_the_logs_retention(spare, fixes):
    assert "cannot see how long" in fixes(RDS)
    spare.run("CREATE TABLE mysql.rds_configuration (name VARCHAR(100), value VARCHAR(100))")
    for hours, warning in (("NULL", "at once"), ("2", "for 2 hours"), ("168", None)):
        spare.run(
            "TRUNCATE mysql.rds_configuration",
            f"INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', {hours})",
        )
        assert warning in fixes(RDS) if warning else "Amazon" not in fixes(RDS)


def test_heartbeats_logged_as_statements_hold_nothing(either, tap, account):
    stage = stage_on(either)
    stage.run(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        "CREATE TABLE IF NOT EXISTS mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)",
    )
    url, secret = account(
        either, "SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*", database=stage.database
    )
    source = tap(url, **secret)
    stage.run(
        "SET binlog_format = STATEMENT",
        "INSERT INTO mysql.rds_heartbeat2 VALUES (1, 2) ON DUPLICATE KEY UPDATE value = 2",
    )
    assert source.story() == []


def test_nothing_needs_super_or_a_global_lock(mysql, stage, follow, account):
    stage.create("t", "v INT")
    url, secret = account(
        mysql, "SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*", database=stage.database
    )
    with follow(url, **secret) as follower:
        follower.cluster.between = lambda _: stage.run("INSERT INTO t VALUES (1)")
        with pytest.raises(TailraceError, match="GRANT LOCK TABLES"):
            follower.settle()
        stage.run(f"GRANT LOCK TABLES ON * TO {url.split('//')[1].split('@')[0]}")
        follower.settle()
    assert follower.rows(stage.table("t")) == Counter(stage.run("SELECT * FROM t"))
