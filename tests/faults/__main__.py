"""python -m tests.faults [SCENE...] [--faults N] [--seed N] [--minutes N] [--break WHAT]"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults.disk import ISOLATED
from tests.faults.sabotage.sitecustomize import SABOTAGES
from tests.faults.scenes import SCENES
from tests.faults.servers import family, kill


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.faults", description="Strike a pipeline with seeded faults."
    )
    parser.add_argument("scenes", nargs="*", metavar="SCENE", help=f"{', '.join(SCENES)}; by default all")
    parser.add_argument("--faults", type=int, default=1000, metavar="N", help="how many in all (1000)")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    parser.add_argument("--minutes", type=float, default=120, metavar="N", help="fail after so long (120)")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="scenes at a time (2)")
    parser.add_argument(
        "--break", dest="sabotage", choices=SABOTAGES, default="", help="to see the campaign fail"
    )
    arguments = parser.parse_args()
    for name in set(arguments.scenes) - SCENES.keys():
        parser.error(f"there is no scene {name}: choose from {', '.join(SCENES)}")
    if min(arguments.faults, arguments.jobs, arguments.minutes) <= 0:
        parser.error("--faults, --jobs and --minutes must be above 0")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        parser.error("a disk to fill needs a mount namespace: allow user namespaces, or run this as root")

    started, names = time.monotonic(), list(dict.fromkeys(arguments.scenes or SCENES))
    shares, folder = (
        sum(SCENES[name].share for name in names),
        Path(tempfile.mkdtemp(prefix="tailrace-faults-")),
    )

    def play(name):
        count = math.ceil(arguments.faults * SCENES[name].share / shares)
        return _play(name, folder / name, count, arguments, started + 60 * arguments.minutes)

    with ThreadPoolExecutor(arguments.jobs) as threads:
        outcomes = dict(zip(names, threads.map(play, names), strict=True))
    _report(outcomes)
    print(f"Seed {arguments.seed}, {(time.monotonic() - started) / 60:.0f} minutes.")
    if any(outcome["broken"] for outcome in outcomes.values()):
        print(f"FAILED. The logs, journals and lakes are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Nothing was lost, repeated or torn.")
    return 0


def _play(name, folder, count, arguments, deadline):
    folder.mkdir()
    command = [*ISOLATED, sys.executable, "-m", "tests.faults.play", name, folder]
    command += [str(arguments.seed), str(count), arguments.sabotage]
    nothing = {"faults": {}, "comparisons": 0, "states": 0, "transfers": 0}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as scene:
        try:
            said, _ = scene.communicate(timeout=max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            kill(family(scene.pid))
            return nothing | {"broken": "it did not end in time"}
    return json.loads(said) if said else nothing | {"broken": "the campaign itself failed, as printed above"}


def _report(outcomes):
    print("| Scene | Faults | Transfers | Comparisons | States summed | Outcome |\n|---|--:|--:|--:|--:|---|")
    kinds = Counter()
    for name, each in outcomes.items():
        kinds.update(each["faults"])
        counts = (sum(each["faults"].values()), each["transfers"], each["comparisons"], each["states"])
        print(f"| {name} | {' | '.join(f'{count:,}' for count in counts)} | {each['broken'] or 'sound'} |")
    print("\n| Fault | Count |\n|---|--:|")
    for kind, count in [*kinds.most_common(), ("all", kinds.total())]:
        print(f"| {kind} | {count:,} |")
    print()


if __name__ == "__main__":
    sys.exit(main())
