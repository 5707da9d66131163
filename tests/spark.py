"""The one Spark session of the test process."""

import pytest

from tailrace.config import SparkSpec
from tests.servers import need


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from tailrace.pipeline.session import spark_session  # here, as most tests need no PySpark

    session = spark_session(SparkSpec(), tmp_path_factory.mktemp("spark") / "spark.log", capture_tasks=2)
    yield need(session.__enter__)
    session.__exit__(None, None, None)
