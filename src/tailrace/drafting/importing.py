"""From another tool's files to a draft."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tailrace.drafting import files
from tailrace.drafting.debezium import debezium_draft
from tailrace.drafting.draft import Draft
from tailrace.drafting.foreign import Foreign
from tailrace.drafting.maxwell import is_maxwell, maxwell_draft
from tailrace.drafting.move import Wishes
from tailrace.model.errors import ConfigError
from tailrace.model.names import some


def imported(paths: Sequence[Path], name: str | None, wishes: Wishes) -> tuple[Draft, dict[str, str | None]]:
    """With the variables that it names, and those of their values that are known."""
    found = [(path, settings) for path in paths for settings in files.read(path)]
    connectors = [(path, each) for path, each in found if "connector.class" in each or is_maxwell(each)]
    workers = [each for path, each in found if (path, each) not in connectors]
    if not connectors:
        raise ConfigError(
            f"There is no connector in {some(paths)}",
            "Give Debezium's JSON, properties or KafkaConnector, or Maxwell's config.properties.",
        )
    names = some([each.get("name", path) for path, each in connectors])
    if len(chosen := [each for each in connectors if name in (None, each[1].get("name"))]) != 1:
        raise ConfigError(f"The connectors here are {names}", "Choose one with --name.")
    ((path, own),) = chosen
    given = Foreign(
        own, {key: value for worker in workers for key, value in worker.items()}, path.absolute().parent
    )
    return (debezium_draft if "connector.class" in own else maxwell_draft)(given, wishes), given.secrets
