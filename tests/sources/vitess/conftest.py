import uuid

import pytest

from tailrace.model.spec import Selection
from tailrace.sandbox.vitess import VitessCluster
from tests.harness import Follower
from tests.servers import need


@pytest.fixture(scope="package")
def cluster():
    with need(lambda: VitessCluster({"shop": ["-80", "80-"], "plain": ["0"]})) as started:
        yield started


@pytest.fixture
def stage(cluster):
    return cluster.stage("shop")


@pytest.fixture
def t():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def follow(stage, t, tmp_path):
    """`follow("?shards=-80")`: a follower of the tables named like `t`. All share one journal."""

    def follower(parameters="", **settings):
        return Follower(
            tmp_path / "journal", stage.url + parameters, tables=Selection((f"{t}*",)), **settings
        )

    return follower
