"""Vitess, through vtgate's gRPC port: VStream for changes, and SQL on each shard for the rest."""

from tailrace.sources.vitess.source import VitessSource

__all__ = ["VitessSource"]
