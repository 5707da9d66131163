import pytest

from tailrace.sandbox.mysql import new_stage
from tests.pipeline.crash import DeltaLake, IcebergLake, crash_test


@pytest.mark.parametrize("rivals", [False, pytest.param(True, marks=pytest.mark.campaign)])
def test_mysql_to_both_lakes_survives_kills(shop, tmp_path, rivals):
    lakes = {"delta": DeltaLake(tmp_path / "d"), "iceberg": IcebergLake(tmp_path / "i")}
    crash_test(shop, tmp_path, lakes, rivals=rivals)


@pytest.mark.campaign
def test_mariadb_survives_kills(mariadb, tmp_path):
    crash_test(new_stage(mariadb, "crashes"), tmp_path, {"delta": DeltaLake(tmp_path / "d")}, rivals=False)
