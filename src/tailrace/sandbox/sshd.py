"""A throwaway OpenSSH server on loopback. It only forwards, and only to loopback.

Its keys are its own, and by nss_wrapper so are its one account and the names that it resolves.
"""

from __future__ import annotations

import os
import re
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from tailrace.sandbox import conda, process
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.server import Server

INSIDE = "inside.test"  # a name for loopback that only this server knows


def new_key(path: Path, kind: str = "ed25519") -> str:
    """Writes a private key and its `.pub`, and gives the public one."""
    key = (
        ed25519.Ed25519PrivateKey.generate() if kind == "ed25519" else ec.generate_private_key(ec.SECP256R1())
    )
    path.touch(0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    Path(f"{path}.pub").write_text(f"{public}\n")
    return public


class SshServer(Server):
    """`user` logs in with `key_file` or `password`. `settings` are lines of sshd_config."""

    def __init__(self, *settings: str) -> None:
        self.prefix = conda.install("openssh", ["openssh=10", "nss_wrapper"])
        super().__init__("sshd", None)
        self.settings = list(settings)
        self.user, self.password = "tunnel", f"p@ss wörd {secrets.token_hex(16)}"
        self.key_file, self._log = self.folder / "client", self.folder / "sshd.log"
        (self.folder / "authorized_keys").write_text(f"{new_key(self.key_file)}\n")
        self.host_keys = {kind: new_key(self.folder / kind, kind) for kind in ("ed25519", "ecdsa")}

    def forwarded(self) -> list[str]:
        """The `host:port` of each connection that it was asked to make."""
        found = re.findall(r"direct_tcpip: originator .*, target (\S+) port (\d+)", self._log.read_text())
        return [f"{host}:{port}" for host, port in found]

    def logins(self) -> int:
        return self._log.read_text().count("Accepted publickey")

    def signal_sessions(self, number: signal.Signals) -> None:
        """They leave the server's process group, so they are found as its descendants."""
        parents = {}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(OSError):  # it has ended
                parents[pid] = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])
        family = [self.pid] if self.pid else []
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member]
        for pid in family[1:]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _crash(self, running: Process) -> None:
        if running.running:
            self.signal_sessions(signal.SIGKILL)
        running.kill()

    def _launch(self) -> Process:
        settings = [
            *self.settings,  # the first value of a keyword counts
            f"ListenAddress {HOST}:{self.port}",
            *(f"HostKey {self.folder / kind}" for kind in self.host_keys),
            f"AuthorizedKeysFile {self.folder / 'authorized_keys'}",
            f"PermitOpen {HOST}:* {INSIDE}:*",
            *("AllowTcpForwarding local", "AllowStreamLocalForwarding no", "MaxSessions 0"),
            *("KbdInteractiveAuthentication no", "PerSourcePenalties no"),
            *("PidFile none", "StrictModes no", "LogLevel DEBUG1"),
        ]
        (path := self.folder / "sshd_config").write_text("".join(f"{line}\n" for line in settings))
        env = self._own_names()
        process.hand_over(self.folder)
        return Process([self.prefix / "bin" / "sshd", "-D", "-e", "-f", path], self._log, env=env)

    def _own_names(self) -> dict[str, str]:
        owner = process.as_ordinary_user()
        uid, gid = owner.get("user", os.geteuid()), owner.get("group", os.getegid())
        command: process.Command = [self.prefix / "bin" / "openssl", "passwd", "-6", "-stdin"]
        hashed = subprocess.check_output(command, input=self.password.encode()).decode().strip()
        env = {"LD_PRELOAD": str(self.prefix / "lib" / "libnss_wrapper.so")}
        for name, line in {
            "passwd": f"{self.user}:{hashed}:{uid}:{gid}::{self.folder}:/bin/false",
            "group": f"{self.user}:x:{gid}:",
            "hosts": f"{HOST} {INSIDE}",
        }.items():
            (self.folder / name).write_text(f"{line}\n")
            env[f"NSS_WRAPPER_{name.upper()}"] = str(self.folder / name)
        return env

    def _answers(self) -> bool:
        return True
