"""python -m tests.fuzz [--seconds N] [TARGET...]. Needs gcc with its AddressSanitizer, on Linux."""

import argparse
import ctypes
import faulthandler
import mmap
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tailrace
from tailrace.sandbox.mariadb import MariaDbServer
from tailrace.sandbox.mysql import MySqlServer
from tailrace.sandbox.postgres import PostgresServer
from tests.fuzz import corpus
from tests.fuzz.targets import TARGETS, attempt
from tests.postgres import Database

ROOT = Path(__file__).parents[2]
SANITIZER = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:quarantine_size_mb=64"
PATIENCE = 10  # seconds for one input, after which it counts as a hang


def record(folder):
    unusual = {"log_bin_compress": "ON", "log_bin_compress_min_len": 10, "mysql56_temporal_format": "OFF"}
    servers = [MySqlServer(), MySqlServer("9", {"gtid_mode": "ON", "binlog_row_metadata": "FULL"})]
    samples = []
    for server in (*servers, MariaDbServer(), MariaDbServer(unusual)):
        with server:
            samples += corpus.from_mysql(server, 12)
    with PostgresServer("18") as server:
        samples += corpus.from_postgres(Database.create(server))
    (folder / "samples").write_bytes(pickle.dumps(samples))


def sanitized(folder):
    """Compile a copy of the source with the sanitizer, and give the environment that loads it."""
    shutil.copytree(
        ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("*.so", "*.c"), dirs_exist_ok=True
    )
    flags = {"CC": "gcc", "CFLAGS": "-fsanitize=address -fno-omit-frame-pointer -O1 -g1"}
    command = [
        sys.executable,
        "-m",
        "Cython.Build.Cythonize",
        "-q",
        "-i",
        "-3",
        f"-j{os.cpu_count()}",
        "**/*.pyx",
    ]
    subprocess.run(command, cwd=folder / "src", env=os.environ | flags, check=True, stdout=subprocess.DEVNULL)
    libraries = (
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True)
        for name in ("libasan.so", "libstdc++.so")
    )
    return os.environ | {
        "LD_PRELOAD": " ".join(map(str.strip, libraries)),
        "ASAN_OPTIONS": SANITIZER,
        "PYTHONPATH": f"{folder / 'src'}{os.pathsep}{ROOT}",
        "PYTHONMALLOC": "malloc",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }


def work(folder, target, seed, seconds):
    """In the sanitized process. The seed being tried is kept in a file, which outlives a crash."""
    assert all(b"__asan_report" in path.read_bytes() for path in Path(tailrace.__file__).parent.rglob("*.so"))
    if target == "overflow":
        ctypes.memmove(ctypes.create_string_buffer(999), bytes(2000), 2000)
        return
    samples = [sample for sample in pickle.loads((folder / "samples").read_bytes()) if sample[0] == target]
    deadline, tried, decoded = time.monotonic() + seconds, 0, 0
    with open(_note(folder, target), "r+b") as file, mmap.mmap(file.fileno(), 8) as note:
        while time.monotonic() < deadline:
            note[:] = (seed + tried).to_bytes(8)
            if tried % 20 == 0:
                faulthandler.dump_traceback_later(PATIENCE, exit=True)
            decoded += attempt(samples, seed + tried)
            tried += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{target}: {tried:,} inputs from {len(samples):,} samples, {tried - decoded:,} refused, no crash")


def _note(folder, target):
    return folder / f"seed-{list(TARGETS).index(target)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="of the first input")
    parser.add_argument(
        "--folder", type=Path, help="of an earlier run, whose samples and build are used again"
    )
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.folder, *options.targets, options.seed, options.seconds)
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()!r}")
    folder = options.folder or Path(tempfile.mkdtemp(prefix="tailrace-fuzz-"))
    if not (folder / "samples").exists():
        record(folder)
    environment = sanitized(folder)

    def run(target, **how):
        settings = ("--folder", folder, "--seed", options.seed, "--seconds", options.seconds, target)
        return subprocess.run(
            [sys.executable, "-m", "tests.fuzz", "--work", *map(str, settings)], env=environment, **how
        )

    def passes(target):
        _note(folder, target).write_bytes(bytes(8))
        if failed := run(target).returncode:
            seed = int.from_bytes(_note(folder, target).read_bytes())
            print(f"{target}: FAILED. Again: make fuzz ARGS=\"--folder {folder} --seed {seed} '{target}'\"")
        return not failed

    if "heap-buffer-overflow" not in run("overflow", capture_output=True, text=True).stderr:
        return "AddressSanitizer did not notice a deliberate overflow, so it would notice no other."
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        sound = all([*threads.map(passes, options.targets or TARGETS)])
    if sound and not options.folder:
        shutil.rmtree(folder)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
