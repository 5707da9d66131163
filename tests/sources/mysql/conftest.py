import uuid

import pytest

from tailrace.model.spec import Secret
from tailrace.sandbox.mysql import MySqlServer, new_stage
from tests.harness import Follower
from tests.servers import need
from tests.sources.mysql.tap import Tap

USUAL_GRANTS = "SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.*"


def stage_on(server):
    return new_stage(server, f"shop_{uuid.uuid4().hex[:8]}")


@pytest.fixture
def stage(mysql):
    return stage_on(mysql)


@pytest.fixture(params=["8.0", "8.4", "9"])
def server(request, mysql_server):
    return mysql_server(request.param)


@pytest.fixture(params=["8.0", "8.4", "9", "MariaDB"])
def any_server(request, mysql_server):
    return request.getfixturevalue("mariadb") if request.param == "MariaDB" else mysql_server(request.param)


@pytest.fixture(params=["mysql", "mariadb"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def _spare():
    with need(MySqlServer) as server:
        yield server


@pytest.fixture
def spare(_spare):
    """A server whose log and settings a test may ruin."""
    _spare.start()
    return _spare


@pytest.fixture
def tap():
    """`tap(url)`: a tap that has taken its first events."""
    made = []

    def start(url, drain=True, **settings):
        made.append(Tap(url, **settings))
        if drain:
            made[-1].drain()
        return made[-1]

    yield start
    for each in made:
        each.close()


@pytest.fixture
def follow(tmp_path):
    return lambda url, **settings: Follower(tmp_path / "journal", url, **settings)


@pytest.fixture
def account(monkeypatch):
    """`account(server, "SELECT ON *.*")`: a new user's URL, and the settings that hold its password."""

    def create(server, *grants, database=""):
        user = f"cdc_{uuid.uuid4().hex[:8]}"
        monkeypatch.setenv("TEST_PASSWORD", "pässwörd€")
        server.run(f"CREATE USER {user} IDENTIFIED BY 'pässwörd€'", *(f"GRANT {g} TO {user}" for g in grants))
        return server.url(database).replace("root@", f"{user}@"), {"password": Secret("TEST_PASSWORD")}

    return create
