"""What a `mysql://` URL says."""

from __future__ import annotations

import ssl
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from tailrace.model.errors import ConfigError
from tailrace.model.spec import Secret, SourceSpec, Ssh
from tailrace.sources.databases import replica_address

_FORM = "Write it as mysql://user@host:3306/database."
_PARAMETERS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "server-id", "timeout", "replica")
_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    user: str
    password: Secret | None
    database: str  # empty for the whole server
    ssl_mode: str
    ssl_ca: str | None
    ssl_cert: str | None
    ssl_key: str | None
    server_id: int  # 0 for a random one
    timeout: float
    replica: tuple[str, int] | None = None
    ssh: Ssh | None = None

    @classmethod
    def of(cls, spec: SourceSpec) -> Address:
        try:
            url = urlsplit(spec.url)
            host, port = url.hostname, url.port
        except ValueError:
            raise ConfigError(f"The URL of source {spec.name} has a bad host or port", _FORM) from None
        if not host or not url.username:
            raise ConfigError(f"The URL of source {spec.name} needs a user and a host", _FORM)
        given = {k.replace("_", "-"): v for k, v in parse_qsl(url.query, keep_blank_values=True)}
        for name in given.keys() - _PARAMETERS:
            raise ConfigError(f"A mysql:// URL has no parameter {name}", f"Use {', '.join(_PARAMETERS)}.")
        mode = given.get("ssl-mode", "verify_ca" if "ssl-ca" in given else "preferred")
        mode = mode.lower().replace("-", "_")
        if mode not in _MODES:
            raise ConfigError(f"ssl-mode cannot be {mode}", f"Use one of {', '.join(_MODES)}.")
        if "ssl-key" in given and "ssl-cert" not in given:
            raise ConfigError("ssl-key is given without ssl-cert", "Add ssl-cert to the URL.")
        return cls(
            host,
            port or 3306,
            unquote(url.username),
            spec.password,
            unquote(url.path.removeprefix("/")),
            mode,
            given.get("ssl-ca"),
            given.get("ssl-cert"),
            given.get("ssl-key"),
            _whole(given, "server-id", 0, 2**32 - 1),
            _whole(given, "timeout", 30, 86400),
            replica_address(given["replica"], 3306) if "replica" in given else None,
            spec.ssh,
        )

    @property
    def for_reads(self) -> Address:
        return (
            replace(self, host=self.replica[0], port=self.replica[1], replica=None) if self.replica else self
        )

    def tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.ssl_mode == "verify_identity"
        try:
            if not self.ssl_mode.startswith("verify"):
                context.verify_mode = ssl.CERT_NONE
            elif self.ssl_ca:
                context.load_verify_locations(self.ssl_ca)
            else:
                context.load_default_certs()
            if self.ssl_cert:
                context.load_cert_chain(self.ssl_cert, self.ssl_key, password="")  # never ask at a terminal
        except OSError as error:
            files = ", ".join(filter(None, (self.ssl_ca, self.ssl_cert, self.ssl_key)))
            raise ConfigError(
                f"Cannot load the TLS files {files}: {error.strerror}",
                "Check that ssl-ca, ssl-cert and ssl-key name unencrypted PEM files on every machine.",
            ) from None
        return context

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _whole(given: dict[str, str], name: str, usual: int, most: int) -> int:
    if name not in given:
        return usual
    text = given[name]
    if not (text.isdecimal() and len(text) <= 10 and 0 < int(text) <= most):
        raise ConfigError(f"{name} cannot be '{text}'", f"Give a whole number from 1 to {most}.")
    return int(text)
