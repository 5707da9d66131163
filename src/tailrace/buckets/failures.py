"""obstore's errors as ours. Its messages quote requests and answers, which may hold signatures and tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tailrace.buckets.urls import CLOUDS
from tailrace.model.errors import ConfigError, TailraceError, Unavailable

PATIENCE = 20.0  # seconds for which a passing failure is tried again

_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_PASSING = ("RequestTimeout", "InternalError", "SlowDown", "NoSuchUpload", "IncompleteBody")
_CONNECTION = ("timed out", "connection refused", "dns error", "certificate", "connection reset")


def unconditional(url: str) -> ConfigError:
    return ConfigError(
        f"{url} does not honour conditional writes, so two writers could overwrite each other's commits",
        "Use a store that has them (for S3, If-None-Match on PUT), or upgrade this one.",
    )


def translated(error: Exception, verb: str, url: str, variables: Mapping[str, str]) -> Exception:
    """`FileNotFoundError`, `FileExistsError`, `Unavailable`, or else something that will not pass."""
    text, kind, cloud = str(error), type(error).__name__, CLOUDS[url.partition(":")[0]]
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
    code = found[1] if (found := re.search(r"(?:<Code>|\(code: )([A-Za-z]{1,60})[<)]", text)) else ""
    cannot, answer = f"Cannot {verb} {url}", f"the store answered {status or ''} {code}".strip()
    check = f"Check the {cloud}_* variables"
    if code in _NO_BUCKET:
        return TailraceError(f"{cannot}: there is no such bucket", "Create it, or correct the URL.")
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return Unavailable(f"{cannot}: {answer}", "If this lasts, check the store's health.")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(url)
    if verb == "create" and (kind in ("AlreadyExistsError", "PreconditionError") or status == 409):
        return FileExistsError(url)
    if verb == "create" and (status == 501 or isinstance(error, NotImplementedError)):
        return unconditional(url)
    if status in (401, 403) or kind in ("PermissionDeniedError", "UnauthenticatedError") or "Denied" in code:
        return TailraceError(
            f"{cannot}: access is denied ({answer})",
            f"{check}, and that their account may list, read, write and delete there.",
        )
    if status or "redirect" in text.partition("\n")[0]:
        return TailraceError(
            f"{cannot}: {answer if status else 'it is elsewhere'}", f"{check}: region, endpoint."
        )
    if "BadScheme" in text:
        return ConfigError(
            f"{cannot}: the endpoint is plain HTTP", f"Use HTTPS, or set {cloud}_ALLOW_HTTP=true."
        )
    if kind == "InvalidPathError" or isinstance(error, ValueError):
        return TailraceError(f"{cannot}: {scrubbed(error, variables)}", "Choose another name.")
    lowered = text.lower().replace("timedout", "timed out")
    reason = next((each for each in _CONNECTION if each in lowered), None) or scrubbed(error, variables)
    return Unavailable(
        f"{cannot}: {reason}", f"{check} for credentials and endpoint, and that the store is up."
    )


def scrubbed(error: Exception, variables: Mapping[str, str]) -> str:
    """The first line of an error, without URLs, quotations, answers or the values of variables."""
    text = str(error)
    for name, value in sorted(variables.items(), key=lambda item: -len(item[1])):
        if len(value) > 5:
            text = text.replace(value, f"${name}")
    text = re.sub(r"""\S*(://|\?)\S*|".*"|`.*`|[<{].*""", "...", text.partition("\n")[0])
    return text[:200] or type(error).__name__
