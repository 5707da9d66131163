"""The URLs of object stores. They are stored and printed, so one that could hold a secret is refused."""

from __future__ import annotations

import re

from tailrace.model.errors import ConfigError

CLOUDS = {"s3": "AWS", "s3a": "AWS", "gs": "GOOGLE", "az": "AZURE", "abfs": "AZURE", "abfss": "AZURE"}
_FORMS = "Write s3://bucket/path, gs://bucket/path or az://container/path."
_BUCKET = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_IN_ACCOUNT = r"[a-z0-9-]+@[a-z0-9]+\.(?:dfs|blob)\.core\.windows\.net"


def is_url(place: object) -> bool:
    return isinstance(place, str) and bool(re.match(r"[A-Za-z][\w+.-]+:/", place))


def normalised(url: str) -> str:
    """The URL, checked, with no slash at its end. Its path is literal: nothing is percent-decoded."""
    scheme, _, rest = url.partition(":")
    scheme = scheme.lower()
    if scheme not in CLOUDS:
        raise ConfigError(f"{scheme}:// is not an object store that Tailrace knows", _FORMS)
    host, _, path = rest.removeprefix("//").partition("/")
    in_account = CLOUDS[scheme] == "AZURE" and re.fullmatch(_IN_ACCOUNT, host)
    if re.search(r"[?#]", rest) or ("@" in host and not in_account) or re.search(r":.*@", rest):
        raise ConfigError(
            f"An object store's URL ({scheme}://) cannot have a user, a password, a query or a fragment",
            f"Give credentials and settings in {CLOUDS[scheme]}_* environment variables.",
        )
    if not rest.startswith("//") or not (in_account or re.fullmatch(_BUCKET, host)):
        raise ConfigError(
            f"The {scheme}:// URL does not start with a bucket's name",
            f"{_FORMS} A server's address goes in an environment variable, such as AWS_ENDPOINT_URL.",
        )
    folders = path.rstrip("/").split("/") if path.strip("/") else []
    if {"", ".", ".."} & set(folders) or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", path):
        raise ConfigError(
            f"The path in {scheme}://{host} has '//', '.', '..' or a character that is not text",
            "Give a plain path.",
        )
    return "/".join([f"{scheme}://{host}", *folders])


def split(url: str) -> tuple[str, str]:
    """The URL of the bucket, and the key in it."""
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    return f"{scheme}://{host}", key
