import pytest

from tailrace.sinks.lake import compaction, merge, probe, touched
from tests.sinks.contract import SinkContract
from tests.sinks.lake.lakes import Lake


class LakeContract(SinkContract):
    kind = ""

    @pytest.fixture
    def make_sink(self, tmp_path):
        return Lake(self.kind, tmp_path).sink


class AsIfLarge:
    """Limits so low that a few rows take the paths of millions: deletes, scratch files, many tasks."""

    @pytest.fixture(autouse=True)
    def low_limits(self, monkeypatch):
        monkeypatch.setattr(compaction, "TINY", 1)
        monkeypatch.setattr(merge, "TASK_SECONDS", 0.004)
        monkeypatch.setattr(touched, "INLINE_BYTES", 0)
        monkeypatch.setattr(probe, "BUNDLE_BYTES", 1000)


class TestDelta(LakeContract):
    kind = "delta"


class TestLargeDelta(AsIfLarge, LakeContract):
    kind = "delta"
    model_batches = 55  # past a checkpoint


class TestLargeIceberg(AsIfLarge, LakeContract):
    kind = "iceberg"


class TestIcebergInACatalog(LakeContract):
    kind = "catalog"
    model_batches = 8
    test_keys_of_every_type = None  # where the metadata is kept makes no difference to these
