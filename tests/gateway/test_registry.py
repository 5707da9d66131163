import json
from http.client import HTTPConnection

import fastavro

from tailrace.gateway.schemas import Schemas
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema
from tailrace.sandbox.process import HOST
from tests.gateway.support import TOPIC, Gateway, decoded
from tests.memory import COLUMNS, TABLE, changes

WIDER = Schema.of([*COLUMNS, Column("c", "int32", "int")], ["id"])
VALUE = f"/subjects/{TOPIC}-value/versions"


def test_records_are_decoded_with_schemas_whose_ids_last(feed):
    feed.insert([1])
    feed.write(events.Altered(TABLE, WIDER), changes((Op.INSERT, 2, "y", 0, 5), schema=WIDER))
    gateway, seen = Gateway(feed.journal, "flat-avro"), []
    for _ in range(2):
        with gateway, gateway.client() as client:
            before = gateway.get(f"{VALUE}/latest")[1]
            records = client.read()
            assert [decoded(gateway, r.key) for r in records] == [{"id": 1}, {"id": 2}]
            assert [decoded(gateway, r.value).get("c") for r in records] == [None, 5]
            latest = gateway.get(f"{VALUE}/latest")[1]
            # The older schema was registered later, and is not taken for the latest.
            assert before["id"] == latest["id"] == int.from_bytes(records[1].value[1:5])
            assert gateway.get(VALUE)[1][-1] == latest["version"]
            assert gateway.get(f"{VALUE}/{latest['version']}/schema")[1] == json.loads(latest["schema"])
            seen.append(([r.value for r in records], latest))
    assert seen[0] == seen[1]


def test_rival_gateways_agree_on_ids(feed):
    one, other = Schemas(feed.journal.store), Schemas(feed.journal.store)
    assert [one.id("a", '"int"'), other.id("b", '"long"'), one.id("a", '"long"'), other.id("b", '"int"')] == [
        1,
        2,
        2,
        1,
    ]
    assert (one.versions("b"), other.subjects(2), other.text(2)) == ([2, 1], ["a", "b"], '"long"')


def test_errors_have_the_registrys_codes(feed):
    with Gateway(feed.journal, "flat-avro") as gateway:
        for path, code in {
            "/subjects/none-value/versions/latest": 40401,
            f"/subjects/{TOPIC}-other/versions": 40401,
            f"{VALUE}/2": 40402,
            f"{VALUE}/0": 42202,
            f"{VALUE}/%C2%B2": 42202,
            "/schemas/ids/99?fetchMaxId=false": 40403,
            "/schemas/ids/..%2F..%2Fjournal": 40403,
            "/elsewhere": 404,
        }.items():
            status, body = gateway.get(path)
            assert (status, body["error_code"]) == (int(str(code)[:3]), code)
        assert [gateway.get(VALUE, method=method)[0] for method in ("POST", "DELETE")] == [405, 405]


def test_a_connection_serves_several_requests(served):
    http, sockets = HTTPConnection(HOST, served.port), set()
    for _ in range(2):
        http.request("GET", "/subjects")
        assert http.getresponse().read() == b"[]"
        sockets.add(http.sock)
    http.close()
    assert len(sockets) == 1 and None not in sockets


def test_a_schema_is_looked_up_however_a_client_prints_it(feed):
    def look_up(body):
        return gateway.get(VALUE.removesuffix("/versions"), method="POST", body=json.dumps(body))

    with Gateway(feed.journal, "debezium-avro") as gateway:
        _, latest = gateway.get(f"{VALUE}/latest")
        reprinted = fastavro.parse_schema(json.loads(latest["schema"]))  # with full names, in another order
        reprinted = {key: value for key, value in reprinted.items() if not key.startswith("__")}
        assert json.dumps(reprinted, separators=(",", ":")) != latest["schema"]
        assert look_up({"schema": json.dumps(reprinted)}) == (200, latest)
        assert look_up({"schema": '"int"'})[1]["error_code"] == 40403
        bad = [{}, [], {"schema": "3"}, {"schema": '{"type": "record", "name": 1, "fields": [1]}'}]
        assert [look_up(body)[0] for body in bad] == [422] * 4
