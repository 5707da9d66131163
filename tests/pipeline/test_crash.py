import pytest

from tailrace.sandbox.mysql import new_stage
from tests.pipeline.crash import DeltaLake, IcebergLake, crash_test


def test_mysql_to_both_lakes_survives_kills_and_rivals(shop, tmp_path):
    crash_test(shop, tmp_path, {"delta": DeltaLake(tmp_path / "d"), "iceberg": IcebergLake(tmp_path / "i")})


@pytest.mark.campaign
def test_mariadb_survives_kills(mariadb, tmp_path):
    crash_test(new_stage(mariadb, "crashes"), tmp_path, {"delta": DeltaLake(tmp_path / "d")}, rivals=False)
