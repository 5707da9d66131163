"""Local files that appear whole and durably, as an object store's do."""

from __future__ import annotations

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from tailrace.buckets.bucket import Bucket
from tailrace.buckets.urls import is_url, split
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.source import Finding

_REMEDIES = {
    errno.ENOSPC: "Free some space, then start again: nothing is lost.",
    errno.EDQUOT: "Raise the quota, then start again: nothing is lost.",
    errno.EFBIG: "Raise the limit on file size, then start again: nothing is lost.",
    errno.EACCES: "Let this user read and write the folder, or choose another.",
    errno.EPERM: "Let this user read and write the folder, on a file system with hard links.",
    errno.EOPNOTSUPP: "Choose a folder on a file system with hard links.",
    errno.EROFS: "Mount it for writing, or choose another folder.",
    errno.ENOTDIR: "Move the file that is in the way, or choose another folder.",
    errno.EEXIST: "Move the file that is in the way, or choose another folder.",
    errno.ENAMETOOLONG: "Choose a shorter path.",
}


def failure(verb: str, path: str, error: OSError) -> TailraceError:
    cause = f"Cannot {verb} {path}: {os.strerror(error.errno) if error.errno else error}"
    return TailraceError(cause, _REMEDIES[error.errno]) if error.errno in _REMEDIES else Unavailable(cause)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        sync(parent)


@contextmanager
def draft(folder: str, data: bytes | pa.Buffer) -> Iterator[str]:
    """The path of a hidden, durable file, which is removed afterwards."""
    path = f"{folder}/.tailrace-{uuid.uuid4().hex}.tmp"
    make_folder(folder)
    try:
        with pa.OSFile(path, "wb") as stream:
            stream.write(data)
            os.fsync(stream.fileno())
        yield path
    finally:
        with suppress(OSError):
            os.unlink(path)


def publish(path: str, data: bytes | pa.Buffer, drafts: str = "") -> bool:
    """Make a file appear whole and durably, unless its name is taken. `drafts` is a folder."""
    folder = os.path.dirname(path)
    make_folder(folder)
    with draft(drafts or folder, data) as written:
        try:
            os.link(written, path)
        except FileExistsError:
            return False
        finally:
            sync(folder)  # also after a writer that died before it could
        return True


def check_writable(root: str) -> list[Finding]:
    """Try to create a file if it is absent, in a bucket or in the nearest folder that exists."""
    probe = f".tailrace-check-{uuid.uuid4().hex[:16]}"
    if is_url(root):
        bucket, key = split(f"{root}/{probe}")
        try:
            Bucket(bucket).require_conditional_writes(key)
        except TailraceError as error:
            return [Finding(error.cause, error.remedy)]
        return []
    while not os.path.lexists(root):
        root = os.path.dirname(root)
    try:
        publish(f"{root}/{probe}", b"check")
        os.unlink(f"{root}/{probe}")
    except OSError as error:
        found = failure("write in", root, error)
        return [Finding(found.cause, found.remedy or "Choose another folder.")]
    return []
