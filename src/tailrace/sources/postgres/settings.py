"""What a `postgres://` URL says, and the names of what Tailrace makes on the server."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

from tailrace.model.errors import ConfigError
from tailrace.model.spec import SourceSpec
from tailrace.sources.databases import Databases, parameters, replica_address
from tailrace.sources.postgres.positions import parse_lsn

_FORM = "Write it as postgres://USER@HOST:PORT/DATABASE."
_OWN = ("slot", "publication", "text_columns", "wal_warning_mb", "replica", "maintenance_db")
_LIBPQ = (
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "channel_binding", "gssencmode"),
    *("host", "passfile", "connect_timeout"),
)


@dataclass(frozen=True, slots=True)
class Settings:
    """Those of one database."""

    spec: SourceSpec
    database: str
    libpq: dict[str, str]
    slot: str
    own_slot: bool
    publication: str
    own_publication: bool
    text_columns: tuple[str, ...]
    wal_warning: int  # bytes
    start_at: int | None
    replica: dict[str, str]  # where it differs from `libpq`; empty if tables are read from the primary

    @property
    def for_reads(self) -> Settings:
        return replace(self, libpq=self.libpq | self.replica)

    @property
    def application(self) -> str:
        """Marks our sessions, so that a predecessor's can be told from a stranger's."""
        return f"tailrace {self.spec.owner}".strip()


@dataclass(frozen=True, slots=True)
class Server:
    databases: Databases
    maintenance: Sequence[str]  # to connect to, for a list of the server's
    settings: Callable[[str], Settings]


def parse(spec: SourceSpec) -> Server:
    try:
        url = urlsplit(spec.url)
        address = {"host": unquote(url.hostname or ""), "port": url.port, "user": unquote(url.username or "")}
    except ValueError:
        raise ConfigError(f"The URL of source {spec.name} has a bad host or port", _FORM) from None
    listed = Databases(spec, url.path, _FORM)
    databases, query = listed.names, parameters(url.query, _OWN + _LIBPQ, "PostgreSQL")
    libpq = {k: str(v) for k, v in address.items() if v} | {k: v for k, v in query.items() if k in _LIBPQ}

    slots = query["slot"].split(",") if "slot" in query else []
    if slots and (len(set(slots)) != len(slots) or len(slots) != len(databases) or listed.patterns):
        raise ConfigError("A slot belongs to one database", "Give one for each, in order: slot=first,second.")
    if not all(re.fullmatch(r"[a-z0-9_]{1,63}", slot) for slot in slots):
        raise ConfigError("A slot's name is not valid", "Use up to 63 lower-case letters, digits and _.")
    megabytes = query.get("wal_warning_mb", "1024")
    if not re.fullmatch(r"[0-9]{1,9}", megabytes):
        raise ConfigError("wal_warning_mb is not a whole number", "Give a size in megabytes, such as 1024.")
    if spec.start_at and not (slots and "publication" in query and len(databases) == 1):
        raise ConfigError(
            "start_at needs one database, and the slot and publication that have kept its log",
            "Add ?slot=NAME&publication=NAME to the URL.",
        )

    named = dict(zip(databases, slots, strict=False))

    def settings(database: str) -> Settings:
        # Slots are named across the cluster, so the database is part of the name.
        digest = hashlib.sha256(f"{spec.name}\0{database}".encode()).hexdigest()
        ours = f"tailrace_{spec.owner[:16]}_{digest[:8]}"
        return Settings(
            spec,
            database,
            libpq,
            slot=named.get(database, ours),
            own_slot=database not in named,
            publication=query.get("publication", ours),
            own_publication="publication" not in query,
            text_columns=tuple(filter(None, query.get("text_columns", "").split(","))),
            wal_warning=int(megabytes) << 20,
            start_at=parse_lsn(spec.start_at) if spec.start_at else None,
            replica=_replica(query["replica"]) if "replica" in query else {},
        )

    maintenance = [query["maintenance_db"]] if "maintenance_db" in query else ["postgres", "template1"]
    return Server(listed, maintenance, settings)


def _replica(text: str) -> dict[str, str]:
    host, port = replica_address(text, 5432)
    return {"host": host, "port": str(port)}
