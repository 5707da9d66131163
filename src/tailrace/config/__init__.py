"""Turns a YAML file and the command line into a `Config`, which holds no secret."""

from tailrace.config.loading import DEFAULT_FILE, DEFAULT_JOURNAL, NoConfig, load
from tailrace.config.values import Config, SparkSpec

__all__ = ["DEFAULT_FILE", "DEFAULT_JOURNAL", "Config", "NoConfig", "SparkSpec", "load"]
