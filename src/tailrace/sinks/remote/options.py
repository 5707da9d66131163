"""A sink's own keys, checked. No error quotes a value, for it may be a secret."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from tailrace.model.errors import ConfigError
from tailrace.model.spec import Secret, SinkSpec

Text = str | Secret
TLS_KEYS = ("tls_ca", "tls_cert", "tls_key")

_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0}
_BYTES = {"": 1.0, "b": 1.0, "kb": 1e3, "mb": 1e6, "kib": 1024.0, "mib": 1024.0**2}


class Options:
    def __init__(self, spec: SinkSpec) -> None:
        self.subject = f"Sink {spec.name}"
        self._given = {key: value for key, value in spec.options.items() if value is not None}

    def error(self, key: str, remedy: str) -> ConfigError:
        return ConfigError(f"{self.subject} cannot have that '{key}'", remedy)

    def secret(self, key: str) -> Text:
        value = self._given.get(key, "")
        if isinstance(value, bool | dict | list):
            raise self.error(key, "Give one piece of text.")
        return value if isinstance(value, Secret) else str(value)

    def text(self, key: str) -> str:
        return revealed(self.secret(key))

    def switch(self, key: str) -> bool | None:
        word = str(self._given.get(key, "")).lower()
        if word not in ("", "true", "false"):
            raise self.error(key, "Use true or false.")
        return word == "true" if word else None

    def choice(self, key: str, allowed: Collection[str]) -> str:
        word = self.text(key).lower().replace("_", "-")
        if word and word not in allowed:
            raise self.error(key, f"Use {' or '.join(allowed)}.")
        return word

    def count(self, key: str, default: int, most: int) -> int:
        text = str(self._given.get(key, default))
        if key in self._given and not (re.fullmatch(r"[0-9]{1,9}", text) and 1 <= int(text) <= most):
            raise self.error(key, f"Give a whole number from 1 to {most}.")
        return int(text)

    def seconds(self, key: str, default: float) -> float:
        return self._amount(key, default, _SECONDS, 0.1, 600, "Give a duration from 100ms to 10m.")

    def size(self, key: str, default: int) -> int:
        return int(self._amount(key, default, _BYTES, 1e3, 1e8, "Give a size from 1KB to 100MB."))

    def mapping(self, key: str) -> dict[str, Text]:
        given = self._given.get(key, {})
        if not isinstance(given, dict) or any(isinstance(value, dict | list) for value in given.values()):
            raise self.error(key, "Write 'name: value' lines below it.")
        return {
            str(name): value if isinstance(value, str | Secret) else str(value).lower()
            for name, value in given.items()
        }

    def tls_files(self) -> tuple[str, str, str]:
        authority, certificate, key = map(self.text, TLS_KEYS)
        if bool(certificate) != bool(key):
            raise ConfigError(f"{self.subject} has only one of 'tls_cert' and 'tls_key'", "Give both.")
        return authority, certificate, key

    def _amount(
        self, key: str, default: float, units: dict[str, float], least: float, most: float, remedy: str
    ) -> float:
        found = re.fullmatch(
            r"([0-9]{1,12}(?:\.[0-9]+)?) ?([a-z]*)", str(self._given.get(key, default)).lower()
        )
        if not found or not least <= (amount := float(found[1]) * units.get(found[2], 0)) <= most:
            raise self.error(key, remedy)
        return amount


def revealed(text: Text) -> str:
    return text.reveal() if isinstance(text, Secret) else text


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    """Another program's words, fit for one line of an error or a log."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
