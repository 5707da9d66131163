import re
import subprocess
import sys

import pytest

from tailrace.model.errors import ConfigError
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.sinks.lake import DeltaSink, IcebergSink
from tailrace.sinks.lake.options import folder_name

NAMES = [
    "",
    ".",
    "..",
    "/",
    "a/b",
    "a%2Fb",
    "a~2Fb",
    "a b",
    "a.b",
    "é",
    "e\u0301",
    "表",
    "~",
    "\0",
    "a\n",
    "p=1",
]
NAMES += ["_delta_log", "_x", "x" * 300, "x" * 301, "表" * 64, "表" * 63 + "a", "\ud800"]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("delta:hdfs://host/lake", {}, "hdfs:// is not an object store.*s3://"),
        ("delta:s3://key@bucket/lake", {}, "cannot have a user.*AWS_"),
        ("iceberg:az://container/lake?sig=x", {}, "a query.*AZURE_"),
        ("delta:gs://bucket/a%20b", {}, "disagree on what the '%'"),
        ("delta:lake", {}, "absolute path"),
        ("delta:", {}, "absolute path"),
        ("delta://host/lake", {}, "absolute path"),
        ("iceberg:/lake#1", {}, "another folder"),
        ("delta:/lake", {"histroy": "7d"}, "Did you mean 'history'"),
        ("delta:/lake", {"iceberg_catalog": {}}, "no option 'iceberg_catalog'"),
        ("delta:/lake", {"zzz": 1}, "Its options are history, copy_on_write"),
        ("delta:/lake", {"history": 7}, "not a duration"),
        ("delta:/lake", {"history": "59m"}, "1h or more"),
        ("delta:/lake", {"copy_on_write": "maybe"}, "neither true nor false"),
        ("iceberg:/lake", {"iceberg_catalog": "rest"}, "must be a mapping"),
        ("iceberg:/lake", {"iceberg_catalog": {"s3": {"region": "x"}}}, "with dots"),
    ],
)
def test_bad_settings_are_refused_with_a_remedy(url, options, message):
    sink = DeltaSink if url.startswith("delta") else IcebergSink
    with pytest.raises(ConfigError, match=message):
        sink(SinkSpec("lake", url, options=options))


@pytest.mark.parametrize("url", ["delta:/lake", "delta:/lake/", "delta:///lake", "delta:file:///lake"])
def test_a_table_goes_under_its_namespace(url):
    assert DeltaSink(SinkSpec("lake", url)).locate(TableId("shop", "Orders", "eu")) == "/lake/shop_eu/Orders"


def test_any_name_is_one_safe_folder_of_its_own():
    folders = [folder_name(name) for name in NAMES]
    assert len(set(folders)) == len(NAMES)
    assert all(re.fullmatch(r"[\w~-]{1,121}", folder, re.ASCII) for folder in folders)
    assert "_delta_log" not in folders


def test_a_delta_sink_loads_no_other_engine(tmp_path):
    script = f"""
import sys
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.sinks.lake import DeltaSink
DeltaSink(SinkSpec("lake", "delta:{tmp_path}")).copy(TableId("a", "b"))
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"pyiceberg", "pyspark", "deltalake"} & set(loaded.split())
