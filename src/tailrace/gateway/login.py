"""Who a client is, and which topics that user sees. SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802)."""

from __future__ import annotations

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from fnmatch import translate

from tailrace.model.spec import User

_HASHES = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
MECHANISMS = ("PLAIN", *_HASHES)
_ROUNDS = 4096


@dataclass(frozen=True, slots=True)
class Viewer:
    name: str
    sees: Callable[[str], bool]
    sees_all: bool

    @classmethod
    def of(cls, name: str, globs: Sequence[str]) -> Viewer:
        pattern = re.compile("|".join(map(translate, globs)) or "(?!)")
        return cls(name, lambda topic: bool(pattern.match(topic)), "*" in globs)


ANYONE = Viewer.of("", ["*"])

# It is sent each of the client's messages, and yields its answers. It returns the last, or None to refuse.
Exchange = Generator[bytes, bytes, tuple[Viewer, bytes] | None]


class Users:
    """An unknown name takes the same steps as a known one, with a password that nobody has."""

    def __init__(self, users: Sequence[User]) -> None:
        self.names = {user.name for user in users}
        self._key = secrets.token_bytes(32)
        self._known = {
            user.name.encode(): (Viewer.of(user.name, user.topics), user.password.reveal().encode())
            for user in users
        }

    def with_password(self, name: bytes, password: bytes) -> Viewer | None:
        viewer, right = self._known.get(name, (None, self._key))
        digests = (hmac.digest(self._key, each, "sha256") for each in (password, right))
        return viewer if hmac.compare_digest(*digests) else None

    def exchange(self, mechanism: str) -> Exchange:
        exchange = self._plain() if mechanism == "PLAIN" else self._scram(_HASHES[mechanism])
        next(exchange)
        return exchange

    def _plain(self) -> Exchange:
        parts = (yield b"").split(b"\0")
        viewer = self.with_password(*parts[1:]) if len(parts) == 3 and parts[0] in (b"", parts[1]) else None
        return (viewer, b"") if viewer else None

    def _scram(self, algorithm: str) -> Exchange:
        first = re.fullmatch(rb"([ny],(?:a=([^,]+))?,)(n=([^,]+),r=([^,]+)(?:,.*)?)", (yield b""))
        if not first or first[2] not in (None, first[4]):
            return None
        name = first[4].replace(b"=2C", b",").replace(b"=3D", b"=")
        viewer, password = self._known.get(name, (None, self._key))
        nonce, salt = (
            first[5] + secrets.token_hex(16).encode(),
            hmac.digest(self._key, b"salt" + name, "sha1"),
        )
        challenge = b"r=%s,s=%s,i=%d" % (nonce, base64.b64encode(salt), _ROUNDS)
        last = re.fullmatch(rb"(c=([^,]+),r=([^,]+)(?:,.*)?),p=([^,]+)", (yield challenge))
        # Before 2.6.1, librdkafka repeats its own part of the nonce in front.
        if not last or last[2] != base64.b64encode(first[1]) or last[3] not in (nonce, first[5] + nonce):
            return None
        said = b",".join([first[3], challenge, last[1]])
        salted = hashlib.pbkdf2_hmac(algorithm, password, salt, _ROUNDS)
        ours, theirs = (hmac.digest(salted, role, algorithm) for role in (b"Server Key", b"Client Key"))
        signature = hmac.digest(hashlib.new(algorithm, theirs).digest(), said, algorithm)
        proof = bytes(a ^ b for a, b in zip(theirs, signature, strict=True))
        if not hmac.compare_digest(base64.b64encode(proof), last[4]) or viewer is None:
            return None
        return viewer, b"v=" + base64.b64encode(hmac.digest(ours, said, algorithm))
