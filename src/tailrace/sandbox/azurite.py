"""A throwaway Azurite on loopback: Microsoft's emulator of Azure Blob Storage, from npm."""

from __future__ import annotations

import base64
import hmac
import http.client
import os
import secrets
import shutil
import subprocess
import sys
import uuid
from contextlib import closing
from email.utils import formatdate
from pathlib import Path

from tailrace.model.errors import TailraceError
from tailrace.sandbox import NotInstallable, conda
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.server import Server

_ACCOUNT = "tailrace"


class AzuriteServer(Server):
    """Its blobs are in memory, so they do not outlast `stop`."""

    def __init__(self, version: str = "3.35.0") -> None:
        npm = shutil.which("npm")
        programs = Path(npm).parent if npm else conda.install("nodejs", ["nodejs=22"]) / "bin"
        self._path = {"PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
        self.prefix = conda.cached(f"azurite-{version}", lambda to: self._install(programs, version, to))
        self._key = base64.b64encode(secrets.token_bytes(32)).decode()
        super().__init__("azurite", None)

    def environment(self) -> dict[str, str]:
        """The variables that lead a client here."""
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://{HOST}:{self.port}/{_ACCOUNT}",
            "AZURE_ALLOW_HTTP": "true",
            "AZURE_STORAGE_ACCOUNT_NAME": _ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": self._key,
        }

    def bucket(self) -> str:
        """The URL of a new, empty container."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        path = f"/{_ACCOUNT}/{name}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        # Shared Key signs eleven standard headers, of which this request has none.
        lines = [
            "PUT",
            *[""] * 11,
            *map(":".join, headers.items()),
            f"/{_ACCOUNT}{path}",
            "restype:container",
        ]
        signature = hmac.digest(base64.b64decode(self._key), "\n".join(lines).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {_ACCOUNT}:{base64.b64encode(signature).decode()}"
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request("PUT", f"{path}?restype=container", headers=headers)
            if (status := connection.getresponse().status) != 201:
                raise TailraceError(f"Azurite answered {status} to a request for a container")
        return f"az://{name}"

    def _install(self, programs: Path, version: str, folder: Path) -> None:
        print(f"Installing azurite {version} from npm into {folder} (only this once)", file=sys.stderr)
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(folder)]
        done = subprocess.run(
            [programs / "npm", "install", *options, f"azurite@{version}"],
            env=os.environ | self._path,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise NotInstallable(
                f"Cannot install azurite {version} from npm: {' '.join(done.stderr.split())[-300:]}",
                "Check that this machine can reach the npm registry.",
            )

    def _launch(self) -> Process:
        options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
        address = ["--blobHost", HOST, "--blobPort", str(self.port)]
        return Process(
            [self.prefix / "node_modules" / ".bin" / "azurite-blob", *options, *address],
            self.folder / "azurite.log",
            env={**self._path, "AZURITE_ACCOUNTS": f"{_ACCOUNT}:{self._key}"},
        )

    def _answers(self) -> bool:
        return True
