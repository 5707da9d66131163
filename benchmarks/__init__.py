"""Tailrace beside its peers. Each module here is one benchmark: see docs/benchmarks.md."""
