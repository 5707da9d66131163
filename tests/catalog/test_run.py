"""A whole run on a platform's session and jars, with the journal on S3."""

import pytest
import yaml

import tailrace
from tests.catalog.metastore import CATALOGS
from tests.postgres import Database, shared_server


@pytest.mark.parametrize("table_format", ["delta", pytest.param("iceberg", marks=pytest.mark.campaign)])
def test_tenants_are_merged_into_a_table_of_the_catalog(sql, s3, tmp_path, capfd, table_format):
    def run(*arguments):
        code = tailrace.main([*arguments, "-c", str(tmp_path / "t.yaml")])
        assert code == 0, capfd.readouterr()

    def rows():
        return sorted(map(tuple, sql(f"SELECT * FROM {catalog}.{table_format}_saas.t")))

    catalog, server = CATALOGS[table_format], shared_server("18")
    with Database.create(server) as a, Database.create(server) as b:
        for database in a, b:
            database.run(
                "CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'x'), (2, 'x')"
            )
        sink = {
            "catalog": catalog,
            "route": [{"from": "{db}.{table}", "to": f"{table_format}_saas.{{table}}"}],
        }
        (tmp_path / "t.yaml").write_text(
            yaml.safe_dump({"journal": s3, "source": f"{a.url},{b.name}", "sink": sink})
        )
        run("run", "--once")
        assert len(rows()) == 4
        a.run("UPDATE t SET v = 'y' WHERE id = 1")
        b.run("TRUNCATE t")
        run("run", "--once")
        assert rows() == [(a.name, 1, "y"), (a.name, 2, "x")]
        run("verify")
