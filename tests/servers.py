"""Tests run against real servers. Where one cannot be installed they are skipped by name, except in CI."""

import os

import pytest

from tailrace.sandbox import NotInstallable


def need(factory):
    """What `factory()` gives, or a skip. TAILRACE_REQUIRE_SERVERS=1 turns the skip into a failure."""
    try:
        return factory()
    except NotInstallable as error:
        if os.environ.get("TAILRACE_REQUIRE_SERVERS") == "1":
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))
