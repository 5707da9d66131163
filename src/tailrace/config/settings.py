"""Values that several sections have: patterns, routes, and settings that only their owner understands."""

from __future__ import annotations

import re
from typing import Any

from tailrace.config import keys, urls
from tailrace.config.document import Node
from tailrace.config.secrets import Vault, expand, holds_secret, is_secret_key
from tailrace.model.routes import Route


def patterns(node: Node) -> tuple[str, ...]:
    if isinstance(node.value, list):
        found = [expand(item) for item in node.value]
    else:
        found = expand(node, node.value or "").split(",")
    return tuple(pattern.strip() for pattern in found if pattern.strip())


def routes(node: Node, to_topics: bool) -> tuple[Route, ...]:
    found = []
    for item in node.value if isinstance(node.value, list) else [node]:
        given = keys.Route.check(item)
        removed = given.get("removed")
        keep = bool(
            removed and removed.value and keys.choice(removed, expand(removed), ("delete", "keep")) == "keep"
        )
        found.append(
            Route(
                expand(given["from"]).strip() if "from" in given else "*", expand(given["to"]).strip(), keep
            )
        )
        try:
            found[-1].check(to_topics)
        except ValueError as error:
            example = 'Write it like {from: "tenant_{tenant}.{table}", to: "saas.{table}"}.'
            raise item.error(str(error), example) from None
    return tuple(found)


def setting(node: Node, key: str, label: str, vault: Vault) -> Any:
    """A value that only its sink or Spark understands, as text and `Secret`s."""
    if isinstance(node.value, dict):
        return {
            name: setting(item, key if is_secret_key(key) else name, f"{label}.{name}", vault)
            for name, item in node.value.items()
            if item.value is not None
        }
    if isinstance(node.value, list):
        return [setting(item, key, f"{label}.{index}", vault) for index, item in enumerate(node.value)]
    if node.value is None:
        return None
    text = expand(node)
    if is_secret_key(key) or holds_secret(text):
        return vault.keep(label, node.value, text)
    return urls.anchored(node, text) if label.startswith("sink.") else text


def typed(node: Node, value: Any, deep: bool = False) -> Any:
    """A sink's own key may be a boolean or a number. Properties nested below one stay text, unless `deep`."""
    if deep and isinstance(value, dict):
        return {key: typed(node.value[key], item, deep) for key, item in value.items()}
    if deep and isinstance(value, list):
        return [typed(child, item, deep) for child, item in zip(node.value, value, strict=True)]
    if node.quoted or not isinstance(value, str):
        return value
    if value.lower() in ("true", "yes", "on", "false", "no", "off"):
        return value.lower() in ("true", "yes", "on")
    if number := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?", value):
        return float(value) if number[1] else int(value)
    return value
