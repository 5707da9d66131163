"""Reading tables from a replica, and going on from one that was promoted."""

from collections import Counter
from contextlib import ExitStack

import pytest

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.reconcile.repair import repair
from tailrace.sandbox.mariadb import MariaDbServer
from tailrace.sandbox.mysql import MySqlServer
from tests.harness import eventually
from tests.servers import need
from tests.sources.mysql.conftest import stage_on


@pytest.fixture(params=["MySQL", "MariaDB"])
def pair(request):
    with ExitStack() as stack:
        if request.param == "MariaDB":
            servers = [need(lambda: MariaDbServer({"log_slave_updates": "ON"})) for _ in range(2)]
            link = "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root'"
        else:
            servers = [
                need(lambda i=i: MySqlServer(settings={"gtid_mode": "ON", "server_id": i})) for i in (1, 2)
            ]
            link = "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}"
            link += ", SOURCE_USER = 'root'"
        primary, replica = map(stack.enter_context, servers)
        replica.run(link.format(primary.port), "START REPLICA")
        yield primary, replica


def test_a_lagging_replica_is_waited_for_and_can_take_over(pair, follow):
    primary, replica = pair
    stage = stage_on(primary)
    table, name = stage.table("t"), f"{stage.database}.t"
    stage.run("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, 'a')")
    eventually(
        lambda: (
            replica.run(f"SHOW DATABASES LIKE '{stage.database}'")
            and replica.run(f"SHOW TABLES IN {stage.database}")
        )
    )
    eventually(lambda: replica.run(f"SELECT * FROM {name}"))
    replica.run("STOP REPLICA", "SET sql_log_bin = 0", f"UPDATE {name} SET v = 'from the replica'")
    stage.run("INSERT INTO t VALUES (2, 'b')")
    with follow(f"{stage.url}?replica=127.0.0.1:{replica.port}&timeout=2") as follower:
        with pytest.raises(Unavailable, match="has not caught up"):
            repair(follower.cluster, follower.watch, [table])
        replica.run("START REPLICA")
        follower.settle()
    assert follower.rows(table) == Counter([(1, "from the replica"), (2, "b")])

    stage.run("INSERT INTO t VALUES (3, 'c')")
    eventually(lambda: len(replica.run(f"SELECT * FROM {name}")) == 3)
    primary.kill()
    replica.run("STOP REPLICA", "RESET REPLICA ALL", f"INSERT INTO {name} VALUES (4, 'd')")
    with follow(replica.url(stage.database)) as follower:
        assert follower.catch_up()[table].status == "live"
    assert follower.images(table)[2:] == [("INSERT", 3, "c"), ("INSERT", 4, "d")]


def test_a_replica_needs_gtids_and_a_proper_name(mysql, stage, follow):
    stage.create("t", "id INT PRIMARY KEY")
    with (
        pytest.raises(TailraceError, match="Without GTIDs"),
        follow(f"{stage.url}?replica=127.0.0.1:{mysql.port}") as f,
    ):
        f.settle()
    with pytest.raises(ConfigError, match="host and a port"):
        follow(f"{stage.url}?replica=mysql://db-02")
