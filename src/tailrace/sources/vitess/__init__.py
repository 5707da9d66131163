"""Vitess, through vtgate's gRPC port: VStream for changes, and SQL on each shard for the rest."""

import os

# Or grpcio prints its own account of each failure, beside the error that we raise.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# Or it starts threads in every forked child, and they crash some before the exec, Spark's launcher included.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

from tailrace.sources.vitess.source import VitessSource

__all__ = ["VitessSource"]
