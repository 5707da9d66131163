"""What an executor needs before it runs our code: the secrets, and proof that it sees the journal.

Secrets travel encrypted, in a setting of the session. The key travels in the tasks' code. So neither what
Spark shows and logs, nor what it spills to disk, gives them away alone.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from cryptography.fernet import Fernet

from tailrace.journal import Journal
from tailrace.model.errors import ConfigError

SETTING = "spark.tailrace.sealed"
_OF_ONE_MACHINE = re.compile("CONTAINER_|IDENTITY_(ENDPOINT|HEADER)")


@dataclass(frozen=True, slots=True)
class Kit:
    journal: Journal
    key: bytes = field(default_factory=Fernet.generate_key, repr=False)

    def seal(self, secrets: Mapping[str, str], stores: Mapping[str, str]) -> str:
        """Both are environment variables. An executor that has its own for the stores keeps those."""
        return Fernet(self.key).encrypt(json.dumps([dict(secrets), dict(stores)]).encode()).decode()

    def unpack(self, sealed: str) -> None:
        _unpack(self, sealed)


@lru_cache(maxsize=1)
def _unpack(kit: Kit, sealed: str) -> None:
    secrets, stores = json.loads(Fernet(kit.key).decrypt(sealed))
    os.environ.update(secrets)
    for name, value in stores.items():
        if not _OF_ONE_MACHINE.search(name) and (
            not name.endswith(("_FILE", "_CREDENTIALS")) or os.path.exists(value)
        ):
            os.environ.setdefault(name, value)
    place = kit.journal.store.root
    if not Journal.exists(place) or Journal.open(place).id != kit.journal.id:
        raise ConfigError(
            f"An executor does not see the journal {place}",
            "Put it on S3, GCS or Azure, or on a file system that every machine mounts at that path.",
        )
