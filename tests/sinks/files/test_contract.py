import pytest

from tailrace.sinks.files import sink
from tests.sinks.files.test_files import topics
from tests.sinks.stream_contract import Destination, StreamContract


class Folder(Destination):
    exactly_once = True
    across_tables = False

    def __init__(self, root):
        super().__init__(f"files:{root}")
        self.root = root

    def received(self):
        return [value for values in topics(self.root).values() for value in values]


class TestFiles(StreamContract):
    @pytest.fixture(params=["local", "s3"])
    def destination(self, request, tmp_path, monkeypatch):
        monkeypatch.setattr(sink, "COMMIT_BYTES", 1)  # a replay must commit where the watched writer did
        return Folder(f"{tmp_path if request.param == 'local' else request.getfixturevalue('s3')}/archive")

    test_a_refusal_holds_one_table_until_it_is_resumed = None  # a file takes any record
