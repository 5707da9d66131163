"""Maxwell itself. Maven Central has no later one, and this one needs Java 8 and an old MySQL."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from tailrace.sandbox import conda, maven, process
from tailrace.sandbox.process import HOST, Process, Scratch
from tests.servers import need

MYSQL = "8.0.20"
RULES = ("database", "table", "primary_key", "transaction_id")  # these two as in MaxwellRecorder.java
PARTITIONS = 1_000_003


@contextmanager
def real_maxwell(server):
    """Follows the server from now on. Gives a function that waits for some text, and gives all lines."""
    java = need(lambda: conda.install("openjdk-8", ["openjdk=8"])) / "bin"
    path = os.pathsep.join([".", *map(str, need(lambda: maven.jars("com.zendesk:maxwell:1.22.6")))])
    server.run(
        "CREATE USER maxwell IDENTIFIED WITH mysql_native_password BY 'maxwell'",
        "GRANT ALL ON *.* TO maxwell",
    )
    scratch = Scratch("maxwell")
    source, log, messages = (scratch.path / name for name in ("MaxwellRecorder.java", "log", "messages"))
    shutil.copy(Path(__file__).with_name(source.name), source)
    process.run([java / "javac", "-proc:none", "-cp", path, source], log)
    running = Process(
        [
            *(java / "java", "-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC", "-cp", path),
            *("com.zendesk.maxwell.Maxwell", f"--host={HOST}", f"--port={server.port}"),
            *("--user=maxwell", "--password=maxwell", "--bootstrapper=sync"),
            "--custom_producer.factory=MaxwellRecorder",
        ],
        log,
    )

    def lines(until):
        running.wait_until(lambda: until.encode() in (data := messages.read_bytes()) and data.endswith(b"\n"))
        return [line.decode().split("\t") for line in messages.read_bytes().splitlines()]

    try:
        running.wait_until(lambda: "Binlog connected" in log.read_text(errors="replace"))
        yield lines
    finally:
        running.kill()
        scratch.remove()
