"""What a `sqlserver://` URL says."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tailrace.model.errors import ConfigError
from tailrace.model.spec import SourceSpec
from tailrace.sources.databases import Databases, parameters
from tailrace.sources.sqlserver import positions

_FORM = "Write it as sqlserver://USER@HOST:PORT/DATABASE."
_SWITCHES = ("manage_cdc", "read_only", "connection_per_database", "trust_server_certificate")
_KEYWORDS = {
    "server_certificate": "ServerCertificate",
    "hostname_in_certificate": "HostnameInCertificate",
    "authentication": "Authentication",
}
_KNOWN = (*_SWITCHES, *_KEYWORDS, "encrypt", "maintenance_db", "poll_interval", "times")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True, slots=True)
class Settings:
    spec: SourceSpec = field(repr=False)
    host: str
    port: int
    keywords: Mapping[str, str] = field(repr=False)  # of the driver's connection string
    databases: Databases
    manage: bool
    read_only: bool
    home: str  # the database to be in when asking about others
    shares: bool  # whether a task's databases have one connection
    poll: float
    micros: bool  # whether times that need text to be exact are timestamps instead
    start_at: bytes | None

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def prefix(self) -> str:
        """Of the capture instances that this source of this journal makes."""
        return f"tailrace_{hashlib.sha256(f'{self.spec.owner} {self.spec.name}'.encode()).hexdigest()[:8]}_"


def parse(spec: SourceSpec) -> Settings:
    try:
        url = urlsplit(spec.url)
        host, port = unquote(url.hostname or ""), url.port or 1433
    except ValueError:
        raise ConfigError(f"The URL of source {spec.name} has a bad host or port", _FORM) from None
    if not re.fullmatch(r"[\w.:-]+", host):
        remedy = f"{_FORM} A named instance is reached by its port."
        raise ConfigError(f"The URL of source {spec.name} has no valid host", remedy)
    databases = Databases(spec, url.path, _FORM)
    given = parameters(url.query, _KNOWN, "SQL Server")
    on = {name: _TRUTHS[_choice(given, name, ("false", "true"), list(_TRUTHS))] for name in _SWITCHES}
    user = unquote(url.username or "")
    if not user and "authentication" not in given:
        raise ConfigError(f"The URL of source {spec.name} names no user", _FORM)
    if spec.ssh and on["read_only"]:
        raise ConfigError(
            "read_only cannot be used with an SSH tunnel: the driver would go to the secondary directly",
            "Remove one of the two.",
        )
    encrypt = _choice(given, "encrypt", ("true", "false", "strict"), [*_TRUTHS, "strict"])
    keywords = {
        "Server": f"tcp:{host},{port}",
        "UID": user,
        "PWD": unquote(url.password or ""),
        "Encrypt": encrypt if encrypt == "strict" else "yes" if _TRUTHS[encrypt] else "no",
        "TrustServerCertificate": "yes" if on["trust_server_certificate"] else "no",
        "MultiSubnetFailover": "yes" if on["read_only"] else "no",
        "ConnectRetryCount": "0",  # a silent reconnection could land on a replica that is further behind
        **{keyword: given[name] for name, keyword in _KEYWORDS.items() if name in given},
    }
    alone = len(databases.names) == 1 and not databases.grows
    # A listener routes read-only connections only if they name a database of its group.
    home = databases.names[0] if databases.names and (alone or on["read_only"]) else "master"
    return Settings(
        spec,
        host,
        port,
        keywords,
        databases,
        manage=on["manage_cdc"],
        read_only=on["read_only"],
        home=given.get("maintenance_db", home),
        shares=not on["connection_per_database"],
        poll=_seconds(given.get("poll_interval", "500ms")),
        micros=_choice(given, "times", ("exact", "microseconds")) != "exact",
        start_at=_start(spec.start_at, alone) if spec.start_at else None,
    )


def _choice(given: Mapping[str, str], name: str, shown: Sequence[str], others: Sequence[str] = ()) -> str:
    value = given.get(name, shown[0]).lower()
    if value not in (*shown, *others):
        raise ConfigError(f"The parameter {name} cannot be {given[name]!r}", f"Use {' or '.join(shown)}.")
    return value


def _seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?)(ms|s)", text)
    seconds = float(match[1]) / (1000 if match[2] == "ms" else 1) if match else 0
    if not 0.01 <= seconds <= 60:
        raise ConfigError(f"poll_interval cannot be {text!r}", "Give a time from 10ms to 60s.")
    return seconds


def _start(text: str, alone: bool) -> bytes:
    if not alone:
        raise ConfigError("start_at needs one database, for each has its own log", _FORM)
    if (lsn := positions.parse(text)) is None or lsn == positions.LAST:
        raise ConfigError("start_at is not an LSN", "Write it in quotes, as '0000004c:00001a20:0007'.")
    return lsn
