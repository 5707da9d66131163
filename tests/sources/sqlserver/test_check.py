"""Each mistake in the set-up is named, and the statements that `check` gives put it right."""

import re

import pytest

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.spec import Selection, SourceSpec
from tailrace.plugins import open_source
from tailrace.sandbox.ports import free_port
from tailrace.sources.sqlserver import session
from tests.sources.sqlserver.following import unique

PASSWORD = "N0t;the}s'a=pw"


@pytest.fixture
def login(sqlserver):
    name, password = unique("cdc"), PASSWORD.replace("'", "''")
    sqlserver.run(f"CREATE LOGIN {name} WITH PASSWORD = N'{password}'")
    return {"user": name, "password": PASSWORD}


def mend(db, **parameters):
    """Run whatever `check` suggests until it is content. Gives what it found."""
    problems = []
    for _ in range(6):
        try:
            findings = [(finding.problem, finding.fix) for finding in db.source(**parameters).check()]
        except TailraceError as error:
            findings = [(error.cause, error.remedy)]
        if not findings:
            return problems
        for problem, fix in findings:
            problems.append(problem)
            db.run(re.search(r"(USE|EXEC|ALTER) .*", fix, re.DOTALL)[0]) if "Grant it" not in fix else None
    raise AssertionError(problems)


def test_the_statements_of_check_take_a_bare_database_and_login_to_a_copy(tenants, login):
    db = tenants(cdc=False)
    db.server.run(f"ALTER DATABASE {db.name} SET ALLOW_SNAPSHOT_ISOLATION OFF")
    db.run("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    problems = " ".join(mend(db, **login))
    for text in ("may not use the database", "switched off", "snapshot isolation", "Agent runs"):
        assert text in problems
    db.run("CREATE TABLE u (id INT)", "INSERT INTO u VALUES (1)", "ALTER TABLE t ADD n INT")
    db.captured()
    off, added = mend(db, **login)
    assert off.startswith(f"CDC is switched off for {db.name}.dbo.u, which cannot be copied")
    assert added.startswith(f"{db.name}.dbo.t has new columns that CDC does not capture: n")
    follower = db.follower(**login)
    follower.cluster.between = lambda _: db.run("INSERT INTO u VALUES (1)")
    with follower:
        follower.settle()
    for name in "tu":
        assert follower.rows(db.table(name)) == db.rows(name)


def test_on_amazon_rds_cdc_is_enabled_by_its_own_procedure(tenants, stand_in):
    tenants("rdsadmin", cdc=False)
    db = tenants(cdc=False)
    (finding,) = db.source().check()
    assert finding.fix == f"EXEC msdb.dbo.rds_cdc_enable_db N'{db.name}';"
    db.source(manage_cdc=True).open(db.name).follow(None).close()
    assert db.source().check() == []


def test_the_limit_on_writes_to_large_columns_is_told_of(db, stand_in):
    assert db.source().check() == []
    db.create("big", "id INT PRIMARY KEY, body NVARCHAR(MAX)")
    (finding,) = db.source().check()
    assert (finding.fatal, "65,536 bytes" in finding.problem) == (False, True)


def test_missing_grants_are_listed(db, login):
    db.run(f"CREATE USER {login['user']} FOR LOGIN {login['user']}", f"GRANT SELECT ON t TO {login['user']}")
    problems = " ".join(mend(db, **login))
    assert "how far the capture job" in problems
    assert "cannot read the change tables" in problems
    assert mend(db, **login, manage_cdc=True) == [f"manage_cdc needs the role db_owner in {db.name}"]


def test_a_table_that_the_login_may_no_longer_see_is_held_not_gone(db, login):
    user = login["user"]
    db.run(f"CREATE USER {user} FOR LOGIN {user}", f"GRANT SELECT ON t TO {user}")
    mend(db, **login)
    follower, table = db.follower(**login), db.table("t")
    with follower:
        follower.settle()
    db.run(f"REVOKE SELECT ON t FROM {user}", "INSERT INTO t VALUES (1, 'a')")
    for _ in range(2):
        with follower:
            assert follower.catch_up()[table].cause == "the login may no longer see it"
    db.run(f"GRANT SELECT ON t TO {user}")
    with follower:
        follower.settle()
    assert follower.rows(table) == db.rows("t")


def test_a_table_without_cdc_is_fatal_only_if_it_is_asked_for(db):
    db.run("CREATE TABLE plain (id INT)")
    selections = [("*",), ("t", "dbo.plain"), ("p*",), ("t",)]
    found = [[f.fatal for f in db.source({"tables": Selection(include)}).check()] for include in selections]
    assert found == [[False], [True], [True], []]


def test_a_wrong_password_and_cdc_switched_off_are_told_plainly(tenants, command):
    db = tenants(cdc=False)
    said = command("capture", db.url(password="wrong-one"), "--once", expect=1).err
    assert "refused the login" in said
    assert "wrong-one" not in said
    said = command("capture", db.url(), "--once", expect=1).err
    assert f"EXEC [{db.name}].sys.sp_cdc_enable_db;" in said


def test_failures_to_connect_are_told_apart(db, stand_in, monkeypatch):
    monkeypatch.setattr(session, "_LOGIN_SECONDS", 2)  # the driver tries a closed port for that long

    def failure(url):
        with pytest.raises(TailraceError) as raised:
            open_source(SourceSpec("main", url)).check()
        return type(raised.value), str(raised.value)

    assert "has no database" in failure(db.url().replace(db.name, "nowhere"))[1]
    assert f"as {db.name}" in failure(db.url().replace(db.name, db.name.upper()))[1]
    assert "server_certificate=FILE" in failure(db.url(trust_server_certificate=None))[1]
    kind, text = failure(db.url().replace(str(db.server.port), str(free_port())))
    assert (kind, "Cannot reach" in text) == (Unavailable, True)


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("sqlserver://u@h", "names no database"),
        ("sqlserver://h/db", "names no user"),
        ("sqlserver://u@h%5Cexpress/db", "named instance"),
        ("sqlserver://u@h;Encrypt=no/db", "no valid host"),
        ("sqlserver://u@h/db?manage_cdc=maybe", "false or true"),
        ("sqlserver://u@h/db?poll_interval=5", "10ms to 60s"),
        ("sqlserver://u@h/db?times=rounded", "exact or microseconds"),
    ],
)
def test_a_bad_url_is_refused(url, said):
    with pytest.raises(ConfigError, match=said):
        open_source(SourceSpec("main", url))
