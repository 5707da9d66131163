"""A throwaway MinIO on loopback: an S3 server."""

from __future__ import annotations

import http.client
import secrets
import uuid
from contextlib import closing
from pathlib import Path

from tailrace.sandbox import conda, process
from tailrace.sandbox.process import HOST, Process
from tailrace.sandbox.server import Server

_USER = "tailrace"


class MinioServer(Server):
    def __init__(self, version: str = "2025.01", folder: Path | None = None) -> None:
        self.prefix = conda.install("minio", [f"minio-server={version}"])
        self._password = secrets.token_hex(16)
        super().__init__("minio", folder)

    def environment(self) -> dict[str, str]:
        """The variables that lead a client here."""
        return {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": _USER,
            "AWS_SECRET_ACCESS_KEY": self._password,
        }

    def bucket(self) -> str:
        """The URL of a new, empty bucket."""
        folder = self.data / f"bucket-{uuid.uuid4().hex[:12]}"
        folder.mkdir()  # on a single drive, that is all a bucket is
        process.hand_over(folder)
        return f"s3://{folder.name}"

    def _launch(self) -> Process:
        return Process(
            [
                self.prefix / "bin" / "minio",
                "server",
                "--quiet",
                "--address",
                f"{HOST}:{self.port}",
                self.data,
            ],
            self.folder / "minio.log",
            env={
                "MINIO_ROOT_USER": _USER,
                "MINIO_ROOT_PASSWORD": self._password,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
            },
        )

    def _answers(self) -> bool:
        try:
            with closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
