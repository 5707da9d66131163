from tests.pipeline.crash import DeltaLake, IcebergLake, crash_test


def test_mysql_to_both_lakes_survives_kills_and_rivals(shop, tmp_path):
    crash_test(shop, tmp_path, {"delta": DeltaLake(tmp_path / "d"), "iceberg": IcebergLake(tmp_path / "i")})
