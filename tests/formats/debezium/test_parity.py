"""Real Debezium and Tailrace read the same databases, and their messages are compared field by field."""

import io
import json
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import fastavro
import pytest

from tailrace.model.routes import Route
from tailrace.model.style import Style
from tailrace.sandbox.process import HOST
from tailrace.sandbox.vitess import VitessCluster
from tests.formats.debezium import differences as allowed
from tests.formats.debezium import workloads
from tests.formats.debezium.peer import debezium
from tests.harness import Follower
from tests.postgres import VERSIONS, Database, shared_server
from tests.servers import need
from tests.streams import MemoryRegistry, records

STYLE = Style(schemas=True, transaction_topic=True)
MODES = ("string", "double")  # of decimals. For these, Debezium only takes a snapshot


@dataclass
class Case:
    url: str
    run: Callable
    columns: dict
    settings: dict  # Debezium's
    style: Style = STYLE
    rules: dict = field(default_factory=dict)  # besides those for all
    read_last: str = "kinds"  # a table of three rows
    track: object = None
    theirs: list = None


def mysql_case(server, columns=workloads.MYSQL, connector="mysql.MySqlConnector"):
    name = f"shop_{uuid.uuid4().hex[:8]}"
    server.run(f"CREATE DATABASE {name}")

    def run(*statements):
        server.run(f"USE {name}", "SET sql_mode = '', time_zone = '+00:00'", *statements)

    run(*workloads.tables(columns), *workloads.rows(columns, 1))
    settings = {
        "connector.class": f"io.debezium.connector.{connector}",
        "database.hostname": HOST,
        "database.port": server.port,
        "database.user": "root",
        "database.password": "",
        "database.ssl.mode": "disabled" if connector.startswith("mysql") else "disable",
        "database.server.id": 77,
        "database.include.list": name,
        "schema.history.internal.store.only.captured.databases.ddl": "true",
        "snapshot.locking.mode": "none",
    }
    return Case(server.url(name), run, columns, settings)


def postgres_case(database):
    columns = workloads.POSTGRES
    full = (f"ALTER TABLE {table} REPLICA IDENTITY FULL" for table in ("kinds", "notes"))
    database.run(*workloads.POSTGRES_TYPES, *workloads.tables(columns), *full, *workloads.rows(columns, 1))
    settings = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": HOST,
        "database.port": database.server.port,
        "database.user": "postgres",
        "database.password": "",
        "database.dbname": database.name,
        "database.sslmode": "disable",
        "plugin.name": "pgoutput",
        "message.prefix.exclude.list": "tailrace",
    }
    style = replace(STYLE, routes=(Route("*.*.*", "{source}.{schema}.{table}"),))
    return Case(database.url, database.run, columns, settings, style)


def observe(folder, cases, snapshots=(), **peer_options):
    """Run the workload on each of `cases`. `snapshots` get a further engine for each of `MODES`."""
    engines = {name: case.settings for name, case in cases.items()}
    for name, mode in ((name, mode) for name in snapshots for mode in MODES):
        own = {"decimal.handling.mode": mode, "slot.name": mode, "publication.name": mode}
        engines[f"{name}-{mode}"] = cases[name].settings | own | {"snapshot.mode": "initial_only"}
    with debezium(folder, engines, **peer_options) as peer, ExitStack() as stack:
        followers = {
            name: stack.enter_context(Follower(folder / f"{name}.journal", cases[name].url)) for name in cases
        }
        for name in engines:
            last = "." + cases[name.partition("-")[0]].read_last
            peer.wait(name, lambda found, last=last: sum(r["topic"].endswith(last) for r in found) >= 3)
        for name, case in cases.items():
            for stage in [(), *workloads.changes(case.columns)]:
                case.run(*stage)
                followers[name].settle()
            peer.wait(name, has_ended)
            case.track, case.theirs = followers[name].track, peer.records(name)
        for name, mode in ((name, mode) for name in snapshots for mode in MODES):
            style = replace(cases[name].style, decimals=mode)
            cases[f"{name}-{mode}"] = replace(cases[name], style=style, theirs=peer.records(f"{name}-{mode}"))
    return cases


def has_ended(found):
    values = b"".join(record["value"][0] for record in found if record["value"])
    return b'"status":"END"' in values.partition(b'"line":"end"')[2]


def by_name(schema):
    """With each list of fields as a dictionary."""
    if isinstance(schema, list):
        return [by_name(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    fields = {"fields": {f.get("field") or f["name"]: by_name(f) for f in schema.get("fields", ())}}
    return {key: fields.get(key) or by_name(value) for key, value in schema.items()}


def from_json(data):
    whole = json.loads(data)
    return whole["schema"], whole["payload"]


def from_avro(schema, datum):
    stream = io.BytesIO(datum)
    value = fastavro.schemaless_reader(stream, schema)
    assert not stream.read()
    return schema, value


def message(record, headers, decode):
    parts = {part: decode(record[part]) if record[part] else (None, None) for part in ("key", "value")}
    value = parts["value"][1] or {}
    for counts in filter(None, [value.get("data_collections")]):  # Debezium's order is that of a hash table
        counts.sort(key=lambda count: count["data_collection"])
    changes = [change["type"] for change in value.get("tableChanges", ())]
    return {
        "kind": value.get("op") or value.get("status") or "".join(changes) or "none",
        "topic": record["topic"],
        "headers": headers,
        "schema": {part: by_name(schema) for part, (schema, _) in parts.items()},
        **{part: payload for part, (_, payload) in parts.items()},
    }


def both_sides(case, avro):
    registry = MemoryRegistry()
    style = replace(case.style, format="debezium-avro", schemas=False) if avro else case.style

    def ours(data):
        return from_avro(registry.schema(int.from_bytes(data[1:5])), data[5:]) if avro else from_json(data)

    def theirs(forms):
        return from_avro(*forms[1:]) if avro else from_json(forms[0])

    return (
        [message(record, record["headers"], theirs) for record in case.theirs],
        [
            message(record, {header["key"]: header["value"] for header in record["headers"] or ()}, ours)
            for record in records(case.track, style, registry)
        ],
    )


def comparable(messages, only_reads):
    """Schema changes apart, for Debezium sends those of a snapshot before all of its rows."""
    if only_reads:
        return [each for each in messages if each["kind"] == "r"]
    tables = [each for each in messages if each["kind"] in ("CREATE", "ALTER")]
    tables.sort(key=lambda each: each["value"]["source"]["table"])
    rest = [each for each in messages if each["topic"] != "main"]
    return tables + with_rows(rest)


def with_rows(messages):
    """Without the BEGIN and END of what changed no row. Debezium has them for DDL, if not always both."""
    kept, begin, counts = [], [], False
    for each in messages:
        if each["kind"] == "BEGIN":
            begin, counts = [each], False
        elif each["kind"] == "END":
            kept += [each] * counts
        elif each["kind"] == "t" and "file" in each["value"]["source"]:
            kept.append(each)
        else:
            kept += [*begin, each]
            begin, counts = [], True
    return kept


def compare(case, avro):
    only_reads = case.style.decimals in MODES
    theirs, ours = (comparable(messages, only_reads) for messages in both_sides(case, avro))
    assert len(ours) >= (3 if only_reads else 45)
    return explained(case, theirs, ours)


def explained(case, theirs, ours):
    """The names of the rules that were needed."""
    assert [(m["topic"], m["kind"]) for m in ours] == [(m["topic"], m["kind"]) for m in theirs]
    used, unexplained = set(), {}
    for one, other in zip(theirs, ours, strict=True):
        for path, *values in allowed.differences(one, other):
            used.add(rule := allowed.explain(allowed.RULES | case.rules, one["kind"], path, *values))
            if rule is None:
                unexplained.setdefault(path, (one["kind"], *values))
    assert not unexplained, "\n".join(f"{path}: {values}"[:400] for path, values in unexplained.items())
    return used


@pytest.fixture(scope="module")
def cases(tmp_path_factory, mysql, mysql_gtid):
    with Database.create(shared_server(VERSIONS[-1])) as database:
        made = {
            "gtids": mysql_case(mysql_gtid),
            "mysql": mysql_case(mysql),
            "postgres": postgres_case(database),
        }
        return observe(tmp_path_factory.mktemp("parity"), made, ("mysql", "postgres"))


@pytest.mark.parametrize("avro", [False, True], ids=["json", "avro"])
@pytest.mark.parametrize(
    "name",
    ["gtids", "mysql", "postgres", *(f"{name}-{mode}" for name in ("mysql", "postgres") for mode in MODES)],
)
def test_messages_differ_only_by_rule(cases, name, avro):
    compare(cases[name], avro)


@pytest.mark.parametrize("name", ["mysql", "postgres"])
def test_keys_are_the_same_bytes(cases, name):
    case = cases[name]
    theirs = [r["key"] for r in case.theirs if r["key"] and r["topic"].count(".") == 2]
    assert len(theirs) > 15

    def ours(**settings):
        found = records(case.track, replace(case.style, **settings), MemoryRegistry())
        return [r["key"] for r in found if r["key"] and r["topic"].count(".") == 2]

    assert ours() == [text for text, _, _ in theirs]
    assert ours(schemas=False) == [text.partition(b',"payload":')[2][:-1] for text, _, _ in theirs]
    assert [key[5:] for key in ours(format="debezium-avro")] == [datum for _, _, datum in theirs]


def test_every_rule_is_needed_and_documented(cases):
    assert compare(cases["mysql"], False) | compare(cases["postgres"], False) == set(allowed.RULES)
    manual = (Path(__file__).parents[3] / "docs" / "formats.md").read_text()
    assert [name for name in allowed.RULES if f"\n| {name} |" not in manual] == []


@pytest.mark.campaign
def test_mariadb_and_the_vectors_of_mysql_9(tmp_path, mariadb, mysql_server):
    vectors = workloads.MYSQL | {"near": ("VECTOR(3)", "TO_VECTOR('[1,2.5,-3]')", "TO_VECTOR('[0]')")}
    own = workloads.MYSQL | {"uid": ("UUID", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "NULL")}
    made = {
        "mysql": mysql_case(mysql_server("9"), vectors),
        "mariadb": mysql_case(mariadb, own, "mariadb.MariaDbConnector"),
    }
    made["mariadb"].url = made["mariadb"].url.replace("mysql:", "mariadb:", 1)
    for case in observe(tmp_path, made, connectors=("mysql", "mariadb")).values():
        compare(case, avro=False)
        compare(case, avro=True)


@pytest.mark.campaign
@pytest.mark.timeout(2400)
def test_vitess(tmp_path):
    with need(lambda: VitessCluster({"shop": ["0"]})) as cluster:

        def run(*statements):
            cluster.run("shop", "SET sql_mode = ''", *statements)

        run(*workloads.tables(workloads.MYSQL), *workloads.rows(workloads.MYSQL, 1))
        # Debezium copies tables by name, and leaves out the changes of those that it has not come to.
        run("CREATE TABLE zone (id INT PRIMARY KEY)", "INSERT INTO zone VALUES (1), (2), (3)")
        settings = {
            "connector.class": "io.debezium.connector.vitess.VitessConnector",
            "database.hostname": HOST,
            "database.port": cluster.gate.port,
            "vitess.keyspace": "shop",
            "vitess.tablet.type": "MASTER",
        }
        style = replace(STYLE, schema_topic=False)
        case = Case(cluster.url("shop"), run, workloads.MYSQL, settings, style, allowed.VITESS, "zone")
        observe(tmp_path, {"vitess": case}, version="3.5.0.Final", connectors=("vitess",))
    for avro in (False, True):
        # Debezium tells a snapshot as inserts, and says nothing of a TRUNCATE, which Tailrace repairs.
        theirs, ours = (
            [m for m in side if m["topic"] not in ("main.transaction", "main.shop.zone")]
            for side in both_sides(case, avro)
        )
        for read in theirs[:3]:
            read["kind"] = read["value"]["op"] = "r"
        assert [m["kind"] for m in ours[-2:]] == ["d", "none"]
        explained(case, theirs, ours[:-2])
