"""A catalog sink's URL and options."""

from __future__ import annotations

import re
from dataclasses import dataclass
from difflib import get_close_matches

from tailrace.model.errors import ConfigError
from tailrace.model.spec import Secret, SinkSpec

_OPTIONS = ("table_format",)
_FORMATS = ("delta", "iceberg")


@dataclass(frozen=True, slots=True)
class Options:
    catalog: str
    table_format: str | None  # None: as the catalog's class says

    @classmethod
    def of(cls, spec: SinkSpec) -> Options:
        catalog = spec.url.partition(":")[2]
        if not re.fullmatch(r"[\w-]+", catalog):
            raise ConfigError(
                f"The sink {spec.name!r} needs the name of a Spark catalog, not {catalog!r}",
                "Write it like catalog: spark_catalog, without a database.",
            )
        for name in spec.options:
            if name not in _OPTIONS:
                close = get_close_matches(str(name), _OPTIONS, 1, 0.5)
                remedy = f"Did you mean {close[0]!r}?" if close else "Its only option is table_format."
                raise ConfigError(f"The catalog sink {spec.name!r} has no option {name!r}", remedy)
        given = spec.options.get("table_format")
        table_format = given.reveal() if isinstance(given, Secret) else given
        if table_format is not None and table_format not in _FORMATS:
            raise ConfigError(f"table_format: {given!r} is neither delta nor iceberg", "Write one of those.")
        return cls(catalog, table_format)
