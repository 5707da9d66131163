"""The `monitor` section. A key that it leaves out may come from the environment, as in a container."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from tailrace.config import keys
from tailrace.config.document import Node
from tailrace.config.secrets import Vault, expand
from tailrace.config.values import MonitorSpec
from tailrace.model.errors import ConfigError
from tailrace.model.names import is_loopback

OFF = "off"
LOGS_VARIABLE = "TAILRACE_MONITOR_LOGS"
_SHORTEST_TOKEN = 16


def monitor(section: Node, vault: Vault) -> MonitorSpec:
    """A bare address stands for `{listen: ...}`."""
    if not isinstance(section.value, dict | list):
        section = replace(section, value={"listen": section})
    given, spec = keys.Monitor.check(section), MonitorSpec()
    if node := given.get("listen"):
        spec = replace(spec, listen=_address(node, expand(node)))
    if node := given.get("logs"):
        spec = replace(spec, logs=keys.choice(node, expand(node), ("text", "json")))
    if node := section.value.get("token"):  # one that is left empty must not pass for none
        token = _token(node, expand(node, node.value or ""))
        spec = replace(spec, token=vault.keep("monitor.token", node.value, token))
    if node := given.get("webhook"):
        spec = replace(spec, webhook=vault.keep("monitor.webhook", node.value, _url(node, expand(node))))
    return spec


def in_force(spec: MonitorSpec) -> MonitorSpec:
    """With what the environment adds, and checked as a whole."""
    if not spec.listen and (text := os.environ.get("TAILRACE_MONITOR_LISTEN")):
        spec = replace(spec, listen=_address(_variable("TAILRACE_MONITOR_LISTEN"), text))
    if not spec.logs and (text := os.environ.get(LOGS_VARIABLE)):
        spec = replace(spec, logs=keys.choice(_variable(LOGS_VARIABLE), text, ("text", "json")))
    token, webhook = (
        spec.token or Vault().exported("monitor.token"),
        spec.webhook or Vault().exported("monitor.webhook"),
    )
    if token and spec.listen != OFF:
        _token(_variable(token.variable), token.reveal())
    if webhook:
        _url(_variable(webhook.variable), webhook.reveal())
    if spec.listen not in ("", OFF) and not token and not is_loopback(spec.listen.rpartition(":")[0]):
        raise ConfigError(
            f"Whoever reaches {spec.listen} could pause or remove tables",
            "Set monitor.token or TAILRACE_MONITOR_TOKEN, or listen on 127.0.0.1.",
        )
    return replace(spec, token=token, webhook=webhook)


def _variable(name: str) -> Node:
    return Node("", name, Path.cwd())


def _address(node: Node, text: str) -> str:
    text = text.strip().lower().removeprefix("http://").removesuffix("/")
    if text in (OFF, "false", "no"):
        return OFF
    if not (found := keys.ADDRESS.fullmatch(text)) or int(found["port"]) > 65535:
        raise node.error("This is not a host and a port", "Write one such as 127.0.0.1:8470, or off.")
    return f"{found['host'] or '127.0.0.1'}:{int(found['port'])}"


def _token(node: Node, text: str) -> str:
    # A secret's file may end in a newline.
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", text.strip()):
        raise node.error(
            f"A token has {_SHORTEST_TOKEN} or more ASCII characters, and no space",
            "Make one with: openssl rand -hex 24",
        )
    return text


def _url(node: Node, text: str) -> str:
    try:
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text
    except ValueError:
        pass
    raise node.error("This is not a webhook's URL", "Write it as https://host/path.")
