"""Logging in, TLS, `check`, and what a user is told when something is wrong."""

import os
import signal
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress

import pytest

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.spec import SourceSpec
from tailrace.sandbox.mysql import MySqlServer
from tailrace.sandbox.ports import free_port
from tailrace.sources.mysql import MySqlSource
from tests.servers import need
from tests.sources.mysql.conftest import USUAL_GRANTS, stage_on


def source(url, **settings):
    return MySqlSource(SourceSpec("main", url, **settings))


@pytest.mark.parametrize("mode", ["preferred", "disabled"])
def test_the_usual_grants_are_enough(server, follow, account, mode):
    stage = stage_on(server)
    stage.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")
    url, secret = account(server, USUAL_GRANTS, database=stage.database)
    url += f"?ssl-mode={mode}"  # without TLS, a first login sends its password under the server's RSA key
    assert source(url, **secret).check() == []
    with follow(url, **secret) as follower:
        follower.cluster.between = lambda _: stage.run("INSERT INTO t VALUES (1)")
        follower.settle()
        follower.catch_up()
    assert follower.rows(stage.table("t")) == Counter(stage.run("SELECT * FROM t"))


def test_tls(mysql, stage, tap, account, tmp_path):
    url, secret = account(mysql, USUAL_GRANTS, database=stage.database)
    user, ca = url.split("//")[1].split("@")[0], mysql.data / "ca.pem"
    mysql.run(f"ALTER USER {user} REQUIRE SSL")
    for parameters in ("", "?ssl-mode=REQUIRED", f"?ssl-ca={ca}"):
        tap(url + parameters, **secret)
    mysql.run(f"ALTER USER {user} REQUIRE X509")
    tap(f"{url}?ssl-cert={mysql.data}/client-cert.pem&ssl-key={mysql.data}/client-key.pem", **secret)
    for parameters, message in (
        ("ssl-mode=disabled", "refused the login"),
        ("ssl-mode=verify_ca", "not trusted"),
        (f"ssl-mode=verify_identity&ssl-ca={ca}", "not trusted"),
        (f"ssl-ca={tmp_path}/none.pem", "Cannot load the TLS files"),
    ):
        with pytest.raises(TailraceError, match=message) as caught:
            tap(f"{url}?{parameters}", **secret)
        assert not isinstance(caught.value, Unavailable)


def test_a_wrong_password_or_database(mysql, account, monkeypatch):
    url, secret = account(mysql, USUAL_GRANTS)
    with pytest.raises(ConfigError, match=r"no database nope.*Correct the URL"):
        source(f"{url}/nope", **secret).tables()
    monkeypatch.setenv("TEST_PASSWORD", "hunter2")
    with pytest.raises(TailraceError, match=r"refused the login.*Check the user and the password") as caught:
        source(url, **secret).check()
    assert "hunter2" not in repr(caught.value)
    assert not isinstance(caught.value, Unavailable)


def test_a_host_that_is_down():
    with pytest.raises(Unavailable, match=r"Cannot connect to MySQL at 127\.0\.0\.1.*Connection refused"):
        source(f"mysql://root@127.0.0.1:{free_port()}").check()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://127.0.0.1/shop", "needs a user"),
        ("mysql://me@127.0.0.1:port/shop", "bad host or port"),
        ("mysql://me@127.0.0.1?sslmode=required", "no parameter sslmode. Use ssl-mode"),
        ("mysql://me@127.0.0.1?ssl-mode=yes", "ssl-mode cannot be yes"),
        ("mysql://me@127.0.0.1?ssl-key=k.pem", "without ssl-cert"),
        ("mysql://me@127.0.0.1?server-id=0", "server-id cannot be '0'"),
        ("mysql://me@127.0.0.1?timeout=soon", "timeout cannot be 'soon'"),
    ],
)
def test_a_bad_url(url, message):
    with pytest.raises(ConfigError, match=message):
        source(url)


def packet(sequence, payload):
    return struct.pack("<I", len(payload) | sequence << 24) + payload


def greeting(version):
    flags = struct.pack("<HBHHB10x", 0xA20D, 45, 2, 0, 21)
    return packet(0, b"\n" + version + b"\0" + bytes(4) + b"12345678\0" + flags + b"123456789012\0")


@pytest.mark.parametrize(
    ("hello", "message"),
    [
        (greeting(b"5.5.5-10.6.6-MariaDB"), "is MariaDB 10.6"),
        (greeting(b"5.7.44"), "is MySQL 5.7.44. Use MySQL 8.0"),
        (packet(0, b"?"), "does not speak MySQL's protocol"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak MySQL's protocol"),
    ],
    ids=["MariaDB", "5.7", "short", "HTTP"],
)
def test_other_servers_are_refused(hello, message):
    """Against a stand-in that greets, and then agrees to everything."""

    def serve():
        with listener.accept()[0] as peer, suppress(OSError):
            peer.sendall(hello)
            while request := peer.recv(4096):
                peer.sendall(packet(request[3] + 1, b"\0\0\0\2\0\0\0"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(TailraceError, match=message):
            source(f"mysql://me@127.0.0.1:{listener.getsockname()[1]}?ssl-mode=disabled").tables()


def test_a_quiet_server_is_not_a_stalled_one(spare, tap):
    follower = tap(stage_on(spare).url + "?timeout=1")
    assert follower.log.poll(1.5).lag == 0
    os.kill(spare.pid, signal.SIGSTOP)
    try:
        with pytest.raises(Unavailable, match="nothing came for 1 seconds"):
            for _ in range(30):
                follower.log.poll(0.1)
    finally:
        os.kill(spare.pid, signal.SIGCONT)


def test_check_lists_everything_at_once_and_its_fixes_work(spare, account, tap):
    stage = stage_on(spare)
    stage.create("t", "id INT PRIMARY KEY")
    url, secret = account(spare, f"INSERT ON {stage.database}.*", database=stage.database)
    with pytest.raises(TailraceError, match=r"REPLICATION CLIENT.*tailrace check"):
        tap(url, **secret)
    spare.run("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL")
    findings = source(url, **secret).check()
    spare.run(*(finding.fix for finding in findings))
    assert [(finding.fix.split(" TO ")[0], finding.fatal) for finding in findings] == [
        ("SET PERSIST binlog_format = 'ROW';", True),
        ("SET PERSIST binlog_row_image = 'FULL';", False),
        ("GRANT REPLICATION SLAVE ON *.*", True),
        ("GRANT REPLICATION CLIENT ON *.*", True),
        (f"GRANT SELECT ON `{stage.database}`.*", True),
        ("GRANT RELOAD ON *.*", True),
    ]
    assert source(url, **secret).check() == []


def test_grants_may_come_from_a_role(mysql, stage, account):
    url, secret = account(mysql, database=stage.database)
    user, role = url.split("//")[1].split("@")[0], f"role_{stage.database}"
    mysql.run(f"CREATE ROLE {role}", f"GRANT {USUAL_GRANTS} TO {role}", f"GRANT {role} TO {user}")
    mysql.run(f"SET DEFAULT ROLE ALL TO {user}")
    assert source(url, **secret).check() == []


def test_check_names_the_tables_that_cascades_reach(mysql, stage, account):
    stage.create("t", "id INT PRIMARY KEY")
    stage.create("child", "p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE")
    stage.create("strict", "p INT, FOREIGN KEY (p) REFERENCES t (id)")
    url, secret = account(mysql, USUAL_GRANTS, database=stage.database)
    for [finding] in (source(stage.url).check(), source(url, **secret).check()):
        assert finding.problem.endswith(f"cascade into {stage.database}.child")
        assert not finding.fatal


def test_a_server_with_no_binary_log_and_no_tls(tap):
    with need(lambda: MySqlServer(settings={"skip_log_bin": None, "tls_version": ""})) as server:
        assert ["--log-bin" in finding.fix for finding in source(server.url()).check()] == [True]
        with pytest.raises(TailraceError, match=r"keeps no binary log\. Start mysqld with --log-bin"):
            tap(server.url())
        with pytest.raises(TailraceError, match="Set ssl-mode"):
            tap(server.url() + "?ssl-mode=required")
