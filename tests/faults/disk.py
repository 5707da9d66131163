"""A small disk of the campaign's own, which can be filled. It needs a mount namespace: see `ISOLATED`."""

import errno
import os
import subprocess
from contextlib import contextmanager

# A command under this prefix may mount, and no other process sees it. The mount ends with the command.
ISOLATED = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"])]
_ROOMY = 4 << 30


class Disk:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_ROOMY}", "campaign", folder], check=True)

    @contextmanager
    def full(self, spare):
        """But for `spare` bytes, so that a write fails half-way."""
        stats, ballast = os.statvfs(self.folder), self.folder / "ballast"
        self._resize((stats.f_blocks - stats.f_bfree) * stats.f_frsize + (32 << 20))
        with ballast.open("wb", buffering=0) as file:
            try:
                while file.write(bytes(1 << 20)):
                    pass
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            file.truncate(max(0, file.tell() - spare))
        try:
            yield
        finally:
            ballast.unlink()
            self._resize(_ROOMY)

    def _resize(self, size):
        options = ["--options-mode", "ignore", "--options-source", "disable", "-o", f"remount,size={size}"]
        subprocess.run(["mount", *options, "campaign", self.folder], check=True)
