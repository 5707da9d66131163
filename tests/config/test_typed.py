"""`tailrace.Pipeline` takes all that a file does, and says the same of it."""

import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

import pytest

import tailrace
from tailrace import config
from tailrace.config import keys, typed
from tailrace.model import style
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.shaping import functions
from tailrace.plugins import is_stream, open_sink, open_stream
from tests.examples.running import EXAMPLES

SESSION = SimpleNamespace(readStream=None)
SOURCE = "mysql://u@127.0.0.1/db"
URLS = {
    "postgres": "postgres://127.0.0.1/db",
    "python": "python:a:B",
    "stdout": "stdout",
    "catalog": "catalog:c",
    "bigquery": "bigquery://project",
}
URLS |= {name: f"{name}:/folder" for name in ("delta", "iceberg", "files")}


def made(**settings):
    return tailrace.Pipeline(SESSION, **settings)


def from_file(settings):
    Path("t.yaml").write_text(json.dumps(settings))
    return config.load(Path("t.yaml"))


def own_keys():
    """Each kind of sink lists its keys when it refuses one."""
    for entry in (e for group in ("sinks", "streams") for e in entry_points(group=f"tailrace.{group}")):
        url = URLS.get(entry.name, f"{entry.name}://127.0.0.1")
        with pytest.raises(tailrace.ConfigError, match="qqq") as error:
            (open_stream if is_stream(url) else open_sink)(SinkSpec("s", url, options={"qqq": 1}))
        if listed := re.search(r"Its (?:keys:|options are|only option is) (.*)\.", error.value.remedy):
            yield from listed[1].split(", ")


@pytest.mark.parametrize("section", keys.Section.__subclasses__(), ids=lambda section: section.__name__)
def test_each_key_has_a_typed_counterpart(section):
    further = {"Sink": own_keys, "Serve": lambda: style.KEYS, "Route": lambda: ["from"]}
    wanted = {*section.model_fields, *further.get(section.__name__, list)()} - {"master"}
    assert set(get_type_hints(getattr(typed, section.__name__))) == wanted


def test_each_choice_of_a_format_is_typed():
    hints = get_type_hints(typed.Serve)
    assert set(get_args(hints["format"])) == {*style.FORMATS, "parquet"}
    for key, (_, values) in style._KEYS.items():
        assert set(get_args(hints[key]) or (True, False)) == set(values)


def test_values_mean_what_they_do_in_a_file():
    def settings(journal, day, moment):
        return {
            "journal": journal,
            "source": {
                "url": SOURCE,
                "tables": ("a", "b"),
                "repair": {"every": day},
                "reads": {"parallel": 2},
            },
            "sinks": {
                "lake": {"url": "delta:./lake", "every": moment, "history": day, "copy_on_write": True},
                "own": {"python": "a:B", "options": {"n": 1, "text": "1", "on": False, "l": [0.5]}},
            },
            "views": {"db.v": "SELECT 1"},
            "serve": {"route": {"from": "a", "to": "b"}, "schemas": True, "outbox": "c"},
            "spark": {"tasks": 2, "conf": {"spark.a": True}},
        }

    pipeline = made(**settings(Path("j"), timedelta(days=30), timedelta(milliseconds=1500)))
    assert pipeline._config == from_file(settings("j", "30d", "1500ms"))
    assert pipeline.journal == os.path.abspath("j") and not os.path.exists("j")


@pytest.mark.parametrize(
    "wrong",
    [
        {"sorce": SOURCE},
        {"source": {"url": SOURCE, "tabels": "a"}},
        {"source": {"url": SOURCE, "snapshot": "nevr"}},
        {"source": {"url": SOURCE, "reads": {"parallel": 0}}},
        {"source": {"tables": "a"}},
        {"sinks": ["stdout"]},
        {"sink": {"url": "stdout", "every": "soon"}},
        {"sink": {"url": "delta:x", "transform": [{"table": "a", "partition_by": ["week(b)"]}]}},
        {"serve": {"format": "avro"}},
    ],
)
def test_errors_are_those_of_a_file(wrong):
    with pytest.raises(tailrace.ConfigError) as of_file:
        from_file({"source": SOURCE} | wrong)
    with pytest.raises(tailrace.ConfigError) as of_arguments:
        made(**{"source": SOURCE} | wrong)
    assert str(of_arguments.value) == str(of_file.value).replace("t.yaml:1", "Pipeline")


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"sink": {"url": "delta:x", "histry": "1d"}}, "Did you mean 'history'"),
        (
            {"sink": {"url": "stdout", "password": b"hunter2"}},
            "sink.password: A setting cannot be of the type",
        ),
        ({"sinks": {1: "stdout"}}, "A key here is not valid"),
        ({"sink": {"python": type("Local", (), {})}}, "cannot import this one"),
        ({"spark": {"master": "local"}}, "has a master already"),
        ({"sink": {"url": "stdout", "every": timedelta(seconds=-1)}}, "not a duration"),
    ],
)
def test_what_only_python_can_get_wrong(wrong, words):
    with pytest.raises(tailrace.ConfigError, match=words) as error:
        made(source=SOURCE, **wrong)
    assert "hunter2" not in str(error.value)


def test_two_pipelines_keep_their_own_passwords():
    both = [made(source={"url": SOURCE, "password": word})._config for word in ("first-pw", "second-pw")]
    assert [each.sources[0].password.reveal() for each in both] == ["first-pw", "second-pw"]
    assert "-pw" not in repr(both) + json.dumps([each.to_json() for each in both])


def test_code_is_given_as_itself_or_by_name():
    def own(frame):
        return frame

    entries = [{"table": "a", "python": each} for each in (json.dumps, own, lambda frame: frame)]
    sinks = {"lake": {"url": "delta:x", "transform": entries}, "own": {"python": json.JSONEncoder}}
    lake, producer = made(source=SOURCE, sinks=sinks)._config.sinks
    assert (lake.policy.transforms[0].python, producer.url) == (
        "json:dumps",
        "python:json.encoder:JSONEncoder",
    )
    assert [functions.load(t.python, t.folder) for t in lake.policy.transforms] == [
        e["python"] for e in entries
    ]


@pytest.mark.campaign
def test_mypy_takes_the_example_and_finds_mistakes():
    mistakes = ['sorce="u"', 'source={"url": "u", "snapshot": "nevr"}', 'sink=tailrace.Sink(evry="1m")']
    calls = (f"    tailrace.Pipeline(spark, {each})" for each in mistakes)
    start = ["import tailrace", "from pyspark.sql import SparkSession", "def f(spark: SparkSession) -> None:"]
    Path("wrong.py").write_text("\n".join([*start, *calls]))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "wrong.py"]
    said = subprocess.run(
        [*command, EXAMPLES / "pyspark" / "job.py"],
        env={**os.environ, "MYPYPATH": str(Path(tailrace.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    assert set(re.findall(r"(\w+\.py:\d+): error", said)) == {f"wrong.py:{n}" for n in (4, 5, 6)}, said
