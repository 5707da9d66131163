"""Throwaway servers for the demo, the tests and the benchmarks, with no Docker and no need for root."""

from tailrace.model.errors import TailraceError


class NotInstallable(TailraceError):
    """A program cannot be had on this machine: there is no network, or no build for its platform."""
