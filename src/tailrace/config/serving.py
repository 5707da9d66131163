"""The `serve` section."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tailrace.config import keys, settings, urls
from tailrace.config.document import Node
from tailrace.config.outbox import outbox
from tailrace.config.secrets import Vault, expand
from tailrace.model.errors import ConfigError
from tailrace.model.spec import ServeSpec, User
from tailrace.model.style import KEYS, Style


def serve(section: Node, vault: Vault) -> ServeSpec:
    """A bare address stands for `{listen: ...}`, and nothing at all for the defaults."""
    if not isinstance(section.value, dict | list):
        section = replace(section, value={"listen": section})
    given, spec = keys.Serve.check(section), ServeSpec()
    options = {key: node for key, node in given.items() if key not in keys.Serve.model_fields}
    routes = settings.routes(given["route"], True) if "route" in given else ()
    spec = replace(spec, style=_style(section, options, Style(routes=routes)))
    if node := given.get("listen"):
        spec = replace(spec, listen=_address(node))
    if node := given.get("advertise"):
        spec = replace(spec, advertise=_address(node))
    if node := section.value.get("outbox"):
        spec = replace(spec, outbox=outbox(node))
    if "tls" in section.value:  # one that is left empty must not pass for none
        files = {
            key: urls.local_path(node, expand(node))
            for key, node in keys.Tls.check(section.value["tls"]).items()
        }
        spec = replace(spec, certificate=files["certificate"], key=files["key"])
    return replace(spec, users=_users(section.value["users"], vault)) if "users" in section.value else spec


def overridden(spec: ServeSpec, listen: str | None, format: str | None) -> ServeSpec:
    """By the command line."""
    if listen is not None:
        spec = replace(spec, listen=_address(Node(listen, "--listen", Path.cwd())))
    if format is not None:
        spec = replace(spec, style=spec.style.in_format("The command", format))
    return spec


def _address(node: Node) -> str:
    found = keys.ADDRESS.fullmatch(expand(node).strip().removeprefix("kafka://"))
    if not found or not 0 < int(found["port"]) < 65536:
        raise node.error("This is not a host and a port", "Write one such as 127.0.0.1:9092.")
    return f"{found['host'] or '127.0.0.1'}:{int(found['port'])}"


def _style(section: Node, options: dict[str, Node], style: Style) -> Style:
    for node in (node for key, node in options.items() if key in KEYS and not isinstance(node.value, str)):
        raise node.error("Expected one value", "Put quotes around text that starts with [ or {.")
    values = {key: settings.typed(node, expand(node)) if key in KEYS else "" for key, node in options.items()}
    try:
        return style.with_options("It", values, style.routes, keys.Serve.model_fields)
    except ConfigError as error:
        raise section.error(error.cause, error.remedy) from None


def _users(section: Node, vault: Vault) -> tuple[User, ...]:
    if not isinstance(section.value, dict) or not section.value:
        raise section.error(
            "Expected users by name", "Write 'alice: {password: ${ALICE}, topics: [main.shop.*]}'."
        )
    users = []
    for name, node in section.value.items():
        given = keys.User.check(node)
        if not (password := expand(given["password"])):
            raise given["password"].error("The password is empty", "Give one.")
        user = User(name, vault.keep(f"serve.users.{name}.password", given["password"].value, password))
        if "topics" in node.value:
            if not (topics := settings.patterns(node.value["topics"])):
                raise node.value["topics"].error(
                    "No topic is named", "Add a pattern, or leave it out for all."
                )
            user = replace(user, topics=topics)
        users.append(user)
    return tuple(users)
