import pytest

from tests.postgres import db, newest
from tests.sources.postgres.following import Copy

__all__ = ["db", "newest"]


@pytest.fixture
def follow(tmp_path):
    """`follow(database, "slot=s", **spec)`: a context manager that captures into this test's journal."""
    return lambda database, query="", **spec: Copy(tmp_path / "journal", database, query, **spec)
