"""python -m benchmarks [NAME...] [--scale F]"""

from __future__ import annotations

import argparse
import importlib
import math
import pkgutil
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.common import Bench, say
from benchmarks.common.report import machine
from tailrace.model.errors import TailraceError
from tailrace.sandbox.process import Scratch


def main() -> int:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if module.name not in ("__main__", "common")]
    parser = argparse.ArgumentParser("python -m benchmarks", description="Run Tailrace beside its peers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(known)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, metavar="F", help="multiply every size by F")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(known):
        parser.error(f"there is no benchmark {name}: choose from {', '.join(known)}")
    if not 0 < arguments.scale < math.inf:
        parser.error("--scale must be a number above 0")

    print(machine(), end="\n\n", flush=True)
    if arguments.scale != 1:
        print(f"Scale {arguments.scale:g}: the targets are set for scale 1.\n", flush=True)
    sound = [_run(name, arguments.scale) for name in arguments.names or known]
    return 0 if all(sound) else 1


def _run(name: str, scale: float) -> bool:
    """Whether every result was right and, at full scale, every target met."""
    scratch, met = Scratch("bench"), True
    try:
        say(f"{name}: setting up")
        for table in importlib.import_module(f"benchmarks.{name}").run(Bench(scale, scratch.path)):
            print(table, end="\n\n", flush=True)
            met &= table.met
    except Exception as error:  # the other benchmarks still run
        if not isinstance(error, TailraceError):
            traceback.print_exc()
        print(f"**{name} failed:** {error}\n", flush=True)
        _keep_logs(name, scratch.path)
        return False
    finally:
        scratch.remove()
    say(f"{name}: done")
    return met or scale < 1


def _keep_logs(name: str, folder: Path) -> None:
    if logs := list(folder.rglob("*.log")):
        kept = Path(tempfile.mkdtemp(prefix=f"tailrace-{name}-logs-"))
        for log in logs:
            shutil.copy(log, kept / "-".join(log.relative_to(folder).parts))
        say(f"{name}: the logs are in {kept}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
