"""Lays the command line over the file, and builds each spec."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailrace import buckets
from tailrace.config import columns, document, keys, settings, urls
from tailrace.config.document import Node
from tailrace.config.monitoring import monitor
from tailrace.config.outbox import outbox
from tailrace.config.policies import policy
from tailrace.config.secrets import Vault, expand
from tailrace.config.serving import serve
from tailrace.config.ssh import ssh
from tailrace.config.values import Config, SparkSpec, stored
from tailrace.config.views import views
from tailrace.model.errors import ConfigError
from tailrace.model.names import DEFAULT_JOURNAL
from tailrace.model.retention import Retention
from tailrace.model.spec import Reads, Repairs, Secret, Selection, SinkSpec, SourceSpec
from tailrace.plugins import Kind, is_stream

DEFAULT_FILE = Path("tailrace.yaml")


class NoConfig(ConfigError):
    """Neither a file nor a URL was given. The journal may hold an earlier configuration."""


def load(
    path: Path | Node | None,
    *,
    source: str | None = None,
    sink: str | None = None,
    journal: str | None = None,
    tables: Sequence[str] = (),
    snapshot: str | None = None,
    master: str | None = None,
) -> Config:
    """The other arguments override the file. Literal secrets are moved into `os.environ`."""
    if path is None and source is None and sink is None:
        if journal is not None:
            _journal(_flag("--journal", journal))
        if not DEFAULT_FILE.exists():
            raise NoConfig(
                f"There is no {DEFAULT_FILE} here and no source was given", "Give a source's URL, or -c FILE."
            )
        path = DEFAULT_FILE
    root = path if isinstance(path, Node) else document.read(path) if path else _flag("", {})
    top = keys.Top.check(root)

    source_flags = {}
    if tables:
        source_flags["tables"] = _flag("--tables", ",".join(tables))
    if snapshot is not None:
        source_flags["snapshot"] = _flag("--snapshot", snapshot)
    sources, sinks = _named(top, "source", source), _named(top, "sink", sink)
    if not sources and "serve" not in root.value:  # a gateway on its own needs none
        raise root.error("No source is given", "Add 'source: URL'." if path else "Give its URL first.")

    vault = Vault(beside_others=isinstance(path, Node))
    folder = top.get("journal", replace(root, value=DEFAULT_JOURNAL))
    config = Config(
        _journal(folder if journal is None else _flag("--journal", journal)),
        tuple(_source(name, _with(node, source_flags), vault) for name, node in sources.items()),
        tuple(_sink(name, node, vault) for name, node in sinks.items()),
        _spark(top.get("spark", replace(root, value={})), master, vault),
        serve(root.value["serve"], vault) if "serve" in root.value else None,
        views(top["views"], sources) if "views" in top else (),
        retention=_retention(top["retention"]) if "retention" in top else Retention(),
    )
    if "monitor" in top:
        config = replace(config, monitor=monitor(top["monitor"], vault))
    vault.export()
    return config


def _flag(name: str, value: Any) -> Node:
    return Node(value, name, Path.cwd())


def _with(section: Node, overrides: dict[str, Node]) -> Node:
    return replace(section, value=section.value | overrides) if isinstance(section.value, dict) else section


def _section(node: Node) -> Node:
    """A bare URL stands for `{url: ...}`."""
    return replace(node, value={"url": node}) if isinstance(node.value, str) else node


def _named(top: dict[str, Node], kind: Kind, url: str | None) -> dict[str, Node]:
    """The sources or the sinks by name, with the URL from the command line in place of the file's."""
    one, many = top.get(kind), top.get(f"{kind}s")
    if one and many:
        raise many.error(f"'{kind}' is given too", f"Move it under '{kind}s', with a name.")
    if many and isinstance(many.value, list):
        raise many.error(f"Each {kind} needs a name", "Write 'name: URL' lines, not a list.")
    if many and (isinstance(many.value, str) or "url" in many.value):
        one, many = many, None
    sections = {name: _section(node) for name, node in many.value.items()} if many else {}
    _check_names(sections)
    if one:
        sections = {"": _section(one)}

    if url is not None:
        flag = _flag(f"The {kind}'s URL", url)
        if len(sections) > 1:
            raise flag.error(f"The file has several {kind}s for it to replace", "Change the file instead.")
        name, section = next(iter(sections.items()), ("", _section(flag)))
        if kind == "sink" and _scheme(section) != urls.scheme(flag, kind):  # its options would not fit
            name, section = "", _section(flag)
        sections = {name: _with(section, {"url": flag})}
    return {name or ("main" if kind == "source" else _scheme(node)): node for name, node in sections.items()}


def _scheme(sink: Node) -> str:
    given = _sink_keys(sink)
    return next((key for key in ("catalog", "python") if key in given), None) or urls.scheme(
        given["url"], "sink"
    )


def _sink_keys(section: Node) -> dict[str, Node]:
    given = keys.Sink.check(section)
    kinds = [key for key in ("url", "catalog", "python") if key in given]
    if len(kinds) > 1:
        raise given[kinds[1]].error(f"'{kinds[0]}' is given too", "Keep one of the two.")
    if not kinds:
        raise section.error("The key 'url' is missing", "Add it, or 'catalog', or 'python'.")
    return given


def _check_names(sections: dict[str, Node]) -> None:
    """A name becomes part of paths, on file systems that may ignore case, and of variables' names."""
    seen: dict[str, str] = {}
    for name, node in sections.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
            raise node.error(
                "This is not a valid name", "Use up to 63 of A-Z a-z 0-9 _ -, not starting with _ or -."
            )
        if (other := seen.setdefault(name.lower().replace("-", "_"), name)) != name:
            raise node.error(
                f"The name is too much like '{other}'", "Let them differ by more than case, - or _."
            )


def _journal(node: Node) -> str:
    text = expand(node)
    if buckets.is_url(text):
        try:
            return buckets.normalised(text)
        except ConfigError as error:
            raise node.error(error.cause, error.remedy) from None
    if not text.strip():
        raise node.error("The journal's path is empty", "Give a folder, or a URL such as s3://bucket/path.")
    return urls.local_path(node, text)


def _address(given: dict[str, Node], kind: Kind, name: str, vault: Vault) -> tuple[str, Secret | None]:
    label = f"{kind}.{name}"
    url, password = urls.parse(given["url"], kind, label, vault)
    if (node := given.get("password")) is None:
        return url, password or (vault.exported(f"{label}.password") if "://" in url else None)
    if password and given["url"].key:  # only a URL from the command line may override the key
        raise node.error("The URL has a password too", "Keep one of the two.")
    if not password and node.value:
        password = vault.keep(f"{label}.password", node.value, expand(node))
    return url, password


def _source(name: str, section: Node, vault: Vault) -> SourceSpec:
    given = keys.Source.check(section)
    snapshot: Any = "initial"
    if node := given.get("snapshot"):
        snapshot = keys.choice(node, expand(node), ("initial", "never", "only", "silent"))
    start_at = given.get("start_at")
    if start_at and snapshot not in ("never", "silent"):
        remedy = "Add 'snapshot: never' or 'snapshot: silent', or remove it."
        raise start_at.error("It applies only without a snapshot", remedy)
    include: tuple[str, ...] = ("*",)
    if "tables" in section.value and not (include := settings.patterns(section.value["tables"])):
        raise section.value["tables"].error(
            "No table is named", "Add a pattern, or leave it out to take all."
        )
    selection = Selection(
        include,
        settings.patterns(given["exclude"]) if "exclude" in given else (),
        signals=expand(given["signal_table"]).strip() if "signal_table" in given else "",
    )
    if selection.signals.rpartition(".")[2] == "*":
        raise given["signal_table"].error("This would take every table for signals", "Give the table's name.")
    url, password = _address(given, "source", name, vault)
    rules = columns.rules(section.value["columns"]) if "columns" in section.value else ()
    return SourceSpec(
        name,
        url,
        password,
        selection,
        snapshot,
        expand(start_at).strip() if start_at else None,
        repair=_repairs(given["repair"], snapshot) if "repair" in given else Repairs(),
        reads=_reads(given["reads"]) if "reads" in given else Reads(),
        columns=rules,
        hash_key=columns.hash_key(name, section, rules, vault),
        ssh=ssh(section, f"source.{name}", vault),
    )


def _repairs(section: Node, snapshot: str) -> Repairs:
    given = keys.Repair.check(section)
    approval = given.pop("approval", None)
    times = {key: keys.seconds(node, expand(node)) for key, node in given.items()}
    for key, seconds in times.items():
        if seconds < 1:
            raise given[key].error("This would read the tables without a pause", "Give a second or more.")
    if "every" in given and snapshot in ("never", "only"):
        raise given["every"].error(
            f"It reads tables again, which 'snapshot: {snapshot}' rules out", "Remove one."
        )
    required = (
        approval is not None and keys.choice(approval, expand(approval), ("auto", "required")) != "auto"
    )
    return Repairs(approval=required, **times)


def _retention(section: Node) -> Retention:
    given, retention = keys.Retention.check(section), Retention()
    if node := given.get("history"):
        retention = replace(retention, history=keys.seconds(node, expand(node)))
    if node := given.get("limit"):
        retention = replace(retention, limit=keys.byte_size(node, expand(node)))
    return retention


def _reads(section: Node) -> Reads:
    given, reads = keys.Reads.check(section), Reads()
    if node := given.get("parallel"):
        reads = replace(reads, parallel=keys.whole_number(node, expand(node), 256))
    if node := given.get("rate"):
        reads = replace(reads, rate=keys.byte_rate(node, expand(node)))
    return reads


def _sink(name: str, section: Node, vault: Vault) -> SinkSpec:
    given = _sink_keys(section)
    every = keys.seconds(given["every"], expand(given["every"])) if "every" in given else 0.0
    if "catalog" in given:
        url, password = f"catalog:{expand(given['catalog']).strip()}", None
    elif "python" in given:
        url, password = f"python:{expand(given['python']).strip()}", None
    else:
        url, password = _address(given, "sink", name, vault)
    options = {
        key: settings.typed(node, settings.setting(node, key, f"sink.{name}.{key}", vault), key == "options")
        for key, node in given.items()
        if key not in keys.Sink.model_fields
    }
    if node := section.value.get("outbox"):
        if not is_stream(url):
            raise node.error("It applies only to a sink of messages", "Remove it.")
        options["outbox"] = stored(outbox(node))
    if url.startswith("python:"):
        options.setdefault("folder", str(section.folder.absolute()))
    spec = SinkSpec(name, url, password, every, options, policy=policy(section, given, is_stream(url)))
    return replace(spec, ssh=ssh(section, f"sink.{name}", vault))


def _spark(section: Node, master: str | None, vault: Vault) -> SparkSpec:
    given = keys.Spark.check(section)
    if master is None and "master" in given:
        master = expand(given["master"]).strip()
    conf = settings.setting(given["conf"], "conf", "spark", vault) if "conf" in given else {}
    tasks = keys.whole_number(given["tasks"], expand(given["tasks"]), 1000) if "tasks" in given else None
    return SparkSpec(master or None, conf, tasks)
