"""The page in Chromium."""

import json
import shlex

import pytest
from playwright.sync_api import expect

import tailrace
from tests import command
from tests.command import Instance
from tests.harness import eventually
from tests.monitor.browser import browser_page, picture
from tests.monitor.rig import TOKEN, client_of, configure, monitored, setup_of
from tests.monitor.scene import MARKUP, scene
from tests.web import WebServer


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


def test_ten_thousand_tables(page, tmp_path):
    complaints, asked = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("response", asked.append)
    with scene(tmp_path) as client:
        page.goto(client.url)
        rows = page.locator("#tables tbody tr")
        expect(rows.first).to_be_visible()
        expect(rows).to_have_count(25)
        expect(page.locator("#verdict")).to_have_text("2 failures")
        expect(rows.first).to_contain_text(f"a statement was not understood: {MARKUP}")
        expect(rows.first.locator("code")).to_have_text(f"tailrace repair {shlex.quote(f'shop.{MARKUP}')}")
        for part in "#troubles", "#tables", "#schemas", "#verification":
            expect(page.locator(part)).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0
        expect(page.locator("#sources")).to_contain_text("slot holds 420 MB")
        expect(rows.nth(1)).to_contain_text("60% read")
        expect(page.locator("#hindrances")).to_contain_text("sink events")

        for width in 1400, 380:
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for scheme in "dark", "light":
                page.emulate_media(color_scheme=scheme)
                picture(page, f"{scheme}-{width}")

        page.locator("#sources svg").first.hover()
        expect(page.locator("#sources figcaption").first).to_contain_text(" at ")
        page.locator("#tables").get_by_text("Next").click()
        expect(page.locator("#tables .pager")).to_contain_text("10,000 tables, page 2 of 400")
        page.get_by_label("Search tables").fill("TENANT_19*.table_07")
        expect(rows).to_have_count(10)
        page.get_by_label("Search tables").fill("")
        page.get_by_role("button", name="snapshot 2").click()
        expect(rows).to_have_count(2)
        offered = "import('./parts.js').then((m) => m.el('p', m.advice('', remedy)).querySelector('code'))"
        assert page.evaluate(f"(remedy) => {offered}", "It failed: tailrace repair t; echo $HOME") is None
        assert complaints == []
        assert all(each.url.startswith(client.url) for each in asked)
        assert max(int(each.headers["content-length"]) for each in asked) < 100_000
    expect(page.locator("#outage")).to_contain_text("does not answer")


def test_it_asks_for_the_token(page, tenants):
    with tenants, monitored(setup_of(tenants.journal, tenants.orders.sources, token=TOKEN)) as client:
        page.set_viewport_size({"width": 1280, "height": 720})
        page.goto(client.url)
        for token, shown in ("wröng", "#refused"), (TOKEN, "#tables tbody tr >> nth=1"):
            page.locator("#token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator(shown)).to_be_visible()
        expect(page.locator("#verdict")).to_have_text("1 sink not running")
        tenants.databases["t0"].insert(1)
        expect(page.locator("#sinks")).to_contain_text("1 row image behind")
        picture(page, "well")
        assert page.context.cookies() == [] and TOKEN not in page.url


def signal(client, action):
    id = client.post({"action": action, "tables": ["t"]}).json()["id"]
    eventually(lambda: client.get(f"/api/signals/{id}").json()["state"] == "done")


def test_under_capture(page, shop, tmp_path, capfd):
    shop.create("t", "id BIGINT PRIMARY KEY")
    with WebServer() as hook:
        configure(tmp_path, shop.url, hook.url)
        with Instance(tmp_path, "capture", "--snapshot", "never") as instance:
            client = client_of(instance)
            eventually(lambda: client.get("/readyz").status == 200 and ".t: " in instance.output())
            shop.run("INSERT INTO t VALUES (1), (2)", "ALTER TABLE t ADD n INT")
            eventually(lambda: "columns changed" in instance.output())
            signal(client, "pause")
            page.goto(client.url)
            expect(page.locator("#tables tbody")).to_contain_text("paused")
            expect(page.locator("#schemas")).to_contain_text("added n int")
            expect(page.locator("#sources")).to_contain_text("30 days")
            found = client.metrics()
            assert instance.interrupt() == 0
    assert found["tailrace_sink_behind_images", "delta"] == found["tailrace_source_images_total", "main"] == 2
    assert found["tailrace_source_headroom_seconds", "main"] == pytest.approx(30 * 86400, abs=3600)
    lines = [json.loads(line) for line in instance.output().splitlines()]
    assert all(line.keys() == {"time", "level", "message"} for line in lines)
    tailrace.main(["status", "--journal", str(tmp_path / ".tailrace")])
    shown = capfd.readouterr().out
    assert "headroom: 30 days (binlog_expire_logs_seconds)" in shown and "ago: added n int" in shown


@pytest.mark.campaign
def test_under_run_and_then_its_standby(page, shop, tmp_path):
    def delivered(images):
        eventually(lambda: leader.metrics().get(("tailrace_sink_images_total", "delta"), 0) >= images, 400)

    shop.create("t", "id BIGINT PRIMARY KEY")
    shop.run("INSERT INTO t VALUES (1), (2)")
    with WebServer() as hook:
        configure(tmp_path, shop.url, hook.url)
        with Instance(tmp_path, "run", log="first.log") as first:
            page.goto((leader := client_of(first)).url)
            delivered(2)
            signal(leader, "snapshot")
            delivered(4)
            expect(page.locator("#signals")).to_contain_text("done")
            expect(page.locator("#sinks")).to_contain_text("Up to date")
            expect(page.locator("#verdict")).to_have_text("all is well")
            picture(page, "run")
            with Instance(tmp_path, "capture", log="second.log") as second:
                standby = client_of(second)
                eventually(lambda: standby.get("/readyz").data == b"standing by\n")
                assert leader.get("/readyz").data == b"leading\n"
                signal(standby, "repair")
                assert first.interrupt() == 0
                eventually(lambda: standby.get("/readyz").data == b"leading\n")
                command.tailrace(tmp_path, "verify")
                last = eventually(lambda: standby.get("/api/status").json()["verification"])
    assert (last["tables"], last["rows"], last["failed"]) == (1, 2, 0) and not hook.requests
    assert {json.loads(line)["level"] for line in first.output().splitlines()} <= {"info", "warning"}
