import pytest

from tests.sinks.contract import SinkContract


@pytest.mark.campaign
@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
class TestContract(SinkContract):
    model_batches = 12
