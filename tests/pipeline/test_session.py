import subprocess
import sys
from pathlib import Path

from tailrace.pipeline import session

KILLED = """
import sys
from pathlib import Path
from tailrace.config import SparkSpec
from tailrace.model.errors import TailraceError
from tailrace.pipeline.session import spark_session

try:
    with spark_session(SparkSpec(), Path("spark.log"), 0) as spark:
        spark.sparkContext._gateway.proc.kill()
        spark.sparkContext._gateway.proc.wait()
        spark.conf.get("spark.app.name")
except TailraceError as error:
    sys.exit(str(error))
"""


def test_any_call_that_finds_the_jvm_dead_gives_one_clear_line(tmp_path):
    done = subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == "Spark has stopped. See Spark's log. Start again; nothing was lost.\n"


def test_pyspark_python_that_names_this_python_is_not_taken_for_another(tmp_path, monkeypatch):
    ours = Path(sys.executable)
    monkeypatch.setenv("PATH", str(ours.parent))
    (tmp_path / "python").symlink_to(ours)  # as in another virtual environment
    names = [sys.executable, ours.name, str(tmp_path / "python"), "no-such-python"]
    assert [session._is_this_python(name) for name in names] == [True, True, False, False]
