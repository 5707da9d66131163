import pytest

from tests.sources.contract import SourceContract
from tests.sources.mysql.conftest import stage_on


class TestDefaultSettings(SourceContract):
    pass


class TestGtids(SourceContract):
    @pytest.fixture
    def stage(self, mysql_gtid):
        return stage_on(mysql_gtid)


class TestMariaDb(SourceContract):
    @pytest.fixture
    def stage(self, mariadb):
        return stage_on(mariadb)
