"""The gateway's addresses and its certificate."""

from __future__ import annotations

import errno
import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from importlib.util import find_spec

from tailrace.model.errors import ConfigError, Unavailable
from tailrace.model.spec import ServeSpec


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, key: str) -> Address:
        found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]{1,253})):([0-9]{1,5})", text)
        if not found or not 0 < int(found[3]) < 65_536:
            raise ConfigError(
                f"The gateway's '{key}' is not a host and a port",
                "Write it like 127.0.0.1:9092 or [::1]:9092.",
            )
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def loopback(self) -> bool:
        """No other name counts, for what it resolves to may change."""
        return self._ip.is_loopback if self._ip else self.host.lower() == "localhost"

    @property
    def wildcard(self) -> bool:
        return bool(self._ip and self._ip.is_unspecified)

    @property
    def _ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None


def check(spec: ServeSpec) -> list[str]:
    """Raises `ConfigError` for what would stop the gateway, and gives warnings. Opens no socket."""
    if not (find_spec("kafka") and find_spec("crc32c")):
        raise ConfigError("The gateway's libraries are missing", "pip install 'tailrace[gateway]'")
    address = Address.parse(spec.listen, "listen")
    if spec.advertise and Address.parse(spec.advertise, "advertise").wildcard:
        raise ConfigError(
            "The gateway's 'advertise' is no address that a client can connect to",
            "Give this machine's name, or leave it out.",
        )
    if not address.loopback and not spec.users:
        raise ConfigError(
            f"The gateway would let anyone who can reach {address} read every table",
            "Add 'users' under 'serve', or listen on 127.0.0.1.",
        )
    for user in spec.users:
        if not user.password.reveal():
            raise ConfigError(f"The gateway's user {user.name} has an empty password", "Give it one.")
    if tls_context(spec) is None and not address.loopback:
        return [f"The gateway on {address} has no TLS, so rows and passwords cross the network in the clear."]
    return []


def tls_context(spec: ServeSpec) -> ssl.SSLContext | None:
    if not (spec.certificate or spec.key):
        return None

    def no_passphrase() -> str:  # or OpenSSL would ask the terminal
        raise ConfigError(f"The gateway's key {spec.key} has a passphrase", "Give a key that has none.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(spec.certificate, spec.key or None, no_passphrase)
    except (OSError, ValueError) as error:
        reason = (
            "they are not a certificate and its key" if isinstance(error, ValueError | ssl.SSLError) else ""
        )
        raise ConfigError(
            f"The gateway cannot use {spec.certificate} and {spec.key}: "
            f"{reason or getattr(error, 'strerror', error)}",
            "Give two readable PEM files: the certificate with its chain, and its private key.",
        ) from None
    return context


def listen(spec: ServeSpec) -> socket.socket:
    address = Address.parse(spec.listen, "listen")
    host = "127.0.0.1" if address.host.lower() == "localhost" else address.host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, address.port), family=family, backlog=1024, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        if getattr(error, "errno", 0) == errno.EADDRINUSE:
            raise Unavailable(
                f"The gateway cannot listen on {address}, which is in use",
                "Stop what listens there, or change 'listen'.",
            ) from None
        raise ConfigError(
            f"The gateway cannot listen on {address}: {error}", "Give an address of this machine."
        ) from None
