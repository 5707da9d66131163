"""Turns a YAML file and the command line into a `Config`, which holds no secret."""

from tailrace.config.loading import DEFAULT_FILE, NoConfig, load
from tailrace.config.values import Config, SparkSpec
from tailrace.model.names import DEFAULT_JOURNAL

__all__ = ["DEFAULT_FILE", "DEFAULT_JOURNAL", "Config", "NoConfig", "SparkSpec", "load"]
