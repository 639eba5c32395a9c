"""Test Locust's web UI with the harness's additions, in a browser and through its HTTP API."""

import json
import re
import threading
import time
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import is_overloaded, wait_until, wait_until_listening
from tests.support.programs import ROOT, find_free_port, find_program
from tests.support.scenarios import write_scenario_file


@pytest.fixture(scope="module")
def browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium")) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        page = context.new_page()
        page.route("**/*", lambda route: route.continue_() if "//127.0.0.1:" in route.request.url else route.abort())
        expect.set_options(timeout=60_000)
        page.set_default_timeout(60_000)
        script_errors = []
        page.on("pageerror", lambda error: script_errors.append(error))
        yield page
    assert script_errors == []


CREATING_RESPONSE = {"Table": {"TableStatus": "CREATING"}}


def start_web_ui(launcher, *options, **kwargs):
    port = find_free_port()
    locust = launcher.start_locust("--web-port", port, *options, headless=False, **kwargs)
    locust.wait_for_output(f"Starting web interface at http://127.0.0.1:{port}")
    if "--processes" in options:
        locust.wait_for_output("1 workers connected")
    wait_until_listening(port)
    return locust, f"http://127.0.0.1:{port}"


def post_form(url, **fields):
    with urlopen(url, urlencode({"user_count": 1, "spawn_rate": 1} | fields).encode()) as response:
        return json.load(response)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_run_entries(page):
    """Return the entries of the list of runs, newest first."""
    return page.get_by_label("DynamoDB runs").get_by_role("listitem")


def fill_form(page, **fields):
    for name, value in fields.items():
        section = page.get_by_role("button", name="Advanced options" if name == "runTime" else "Custom parameters")
        if name not in ("host", "userCount") and section.get_attribute("aria-expanded") == "false":
            section.click()
        page.locator(f"input[name={name}]").fill(value)


def start_run(page, **fields):
    fill_form(page, **fields)
    # The page reloads itself when a run starts.
    with page.expect_event("load"):
        get_button(page, "Start").click()


def save_screenshot(launcher, page, name):
    page.screenshot(path=launcher.directory / f"{name}.png", animations="disabled")


def test_run_can_be_started_monitored_stopped_and_restarted(launcher, page):
    locust, url = start_web_ui(launcher, locustfile=ROOT / "locustfiles/flash_sale.py")
    page.goto(url)
    fill_form(page, design="shraded")
    get_button(page, "Start").click()
    expect(page.get_by_text("did you mean 'sharded'")).to_be_visible()
    start_run(page, design="sharded", rate="50", lag="300ms")
    page.get_by_role("tab", name="Indexes").click()
    stale_row = page.get_by_role("row").filter(has_text="ByState").filter(has_text="stale reads")
    expect(stale_row).to_contain_text(re.compile(r"100% \([\d.>]+% to 100%\)"))
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("row").filter(has_text="Nothing was throttled")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="Stopped early").first).to_be_visible()
    expect(stale_row.first).to_contain_text("; true 100%")
    save_screenshot(launcher, page, "tab")
    assert locust.result["design"] == "sharded"

    get_button(page, "New").click()
    start_run(page, scenario="audit_log", design="", rate="20", lag="")
    expect(page.get_by_role("row").filter(has_text="ByActor").first).to_be_visible()
    with page.expect_popup() as report:
        get_run_entries(page).filter(has_text="design sharded").get_by_role("link", name="Open report").click()
    expect(report.value.locator("body")).to_contain_text(locust.result["run"])
    locust.popen.terminate()
    # The exit code is that of the second run.
    locust.assert_exit_code(0, 3)
    (second_path,) = locust.output_directory.glob("*/result.json")
    assert (locust.popen.returncode == 3) == is_overloaded(json.loads(second_path.read_text())["findings"])


def test_status_is_shown_from_slow_table_creation_to_result(launcher, page, http_server):
    (launcher.directory / ".locust.conf").write_text(f"host = {http_server.url}")
    scenario_path = write_scenario_file(launcher.directory, rate=10, seconds=600, name="<b>things</b>")
    with EmulatorProcess(Settings(lag="400ms", create_seconds=15)) as emulator, FaultProxy(emulator) as proxy:
        # On a slow machine, set-up lasts until the page has shown it.
        proxy.intercept = lambda operation, *_: (
            CREATING_RESPONSE if operation == "DescribeTable" and "CreateTable" in proxy.operations else None
        )
        _, url = start_web_ui(launcher, "--scenario", scenario_path, "--processes", 1)
        page.goto(url)
        expect(page.locator("input[name=host]")).to_have_value("")
        for text in (
            f"Ignored host {http_server.url}",
            "Empty means the embedded emulator",
            "Does nothing for a scenario",
        ):
            expect(page.get_by_text(text)).to_be_visible()
        save_screenshot(launcher, page, "form")

        start_run(page, host=proxy.url)
        expect(get_run_entries(page)).to_contain_text(re.compile(r"Setting up.*Creating the table .*CREATING"))
        expect(get_run_entries(page)).to_contain_text("<b>things</b>")
        expect(get_button(page, "Stop")).to_be_enabled()
        save_screenshot(launcher, page, "set-up")
        proxy.intercept = lambda *_: None
        expect(get_run_entries(page)).to_contain_text("Running")
        expect(page.get_by_role("row").filter(has_text="PutItem")).to_be_visible()

        get_button(page, "Edit").click()
        page.get_by_role("button", name="Custom parameters").click()
        expect(page.locator("input[name=probeShare]")).to_be_disabled()
        save_screenshot(launcher, page, "edit")
        fill_form(page, userCount="50")
        get_button(page, "Update").click()
        expect(page.get_by_role("alert")).to_contain_text("the number of users has no effect on a scenario")
        save_screenshot(launcher, page, "edit-rejected")
        assert "rate cannot change during a run" in post_form(f"{url}/swarm", rate=99)["message"]

        get_button(page, "Stop").click()
        expect(get_run_entries(page).get_by_role("link", name="Open report")).to_be_visible()
        expect(get_button(page, "New")).to_be_visible()
        save_screenshot(launcher, page, "result")
        assert emulator.call("ListTables", {})["TableNames"] == []
    assert http_server.requests == []


def block_table_creation(proxy, should_fail):
    """Keep each new table CREATING. Once `should_fail` is set, deny DescribeTable and DeleteTable instead."""

    def choose_response(operation, *_):
        if should_fail.is_set() and operation in ("DescribeTable", "DeleteTable"):
            return 400, "AccessDeniedException", "<i>no access</i>"
        return CREATING_RESPONSE if operation == "DescribeTable" and "CreateTable" in proxy.operations else None

    proxy.intercept = choose_response


def stop_during_setup(page, proxy):
    expect(get_run_entries(page).first).to_contain_text("CREATING")
    page.reload()
    get_button(page, "Stop").click()
    expect(get_run_entries(page).first).to_contain_text("stopped before the load began")
    assert "DeleteTable" in proxy.operations
    assert "PutItem" not in proxy.operations


def test_setup_error_is_shown_and_next_setup_can_be_stopped(launcher, page, emulator):
    with FaultProxy(emulator) as proxy:
        should_fail = threading.Event()
        block_table_creation(proxy, should_fail)
        _, url = start_web_ui(
            launcher, "--scenario", write_scenario_file(launcher.directory), "--endpoint-url", proxy.url
        )
        page.goto(url)
        start_run(page)
        expect(get_run_entries(page)).to_contain_text("CREATING")
        should_fail.set()
        expected_errors = ["<i>no access</i>", "gsi-harness cleanup"]
        expect(page.get_by_role("alert")).to_contain_text(expected_errors)
        expect(get_run_entries(page)).to_contain_class("gsi-bad")

        should_fail.clear()
        proxy.operations.clear()
        get_button(page, "New").click()
        start_run(page)
        stop_during_setup(page, proxy)
        expect(get_run_entries(page).last.get_by_role("alert")).to_contain_text(expected_errors)
        save_screenshot(launcher, page, "errors")


def test_autostart_with_workers_can_be_stopped_during_setup(launcher, page, emulator):
    with FaultProxy(emulator) as proxy:
        block_table_creation(proxy, threading.Event())
        options = "--scenario", write_scenario_file(launcher.directory), "-H", proxy.url
        locust, url = start_web_ui(launcher, *options, "--processes", 1, "--autostart")
        wait_until(lambda: "CreateTable" in proxy.operations)
        page.goto(url)
        stop_during_setup(page, proxy)
    locust.popen.terminate()
    locust.assert_exit_code(2)


def test_cleared_fields_return_to_their_defaults(launcher, page, emulator):
    scenario_path = write_scenario_file(launcher.directory, rate=10, seconds=2, probes={"share": 0})
    locust, url = start_web_ui(launcher, "--scenario", scenario_path, "-t", 1, "--seed", 5, "-H", emulator.url)
    page.goto(url)
    start_run(page, rate="5")
    get_button(page, "New").click()
    start_run(page, host="", runTime="", rate="", seed="")
    get_button(page, "New").click()
    expect(page.locator("input[name=host]")).to_have_value("")
    (second_path,) = locust.output_directory.glob("*/result.json")
    results = locust.result, json.loads(second_path.read_text())
    settings = [(result["arrivals"]["planned"], result["seed"], result["target"]["kind"]) for result in results]
    assert settings == [(5, 5, "endpoint"), (20, 1, "emulator")]


MIXED_LOCUSTFILE = """
from locust import HttpUser, constant, task
from harness.users import ScenarioUser

class Scenario(ScenarioUser):
    host = "{url}/dynamodb"

class Visitor(HttpUser):
    host = "{url}/own"
    wait_time = constant(0.2)

    @task
    def visit(self):
        self.client.get("/")
"""


def test_edit_adds_users_and_cleared_host_restores_class_host(launcher, page, http_server):
    locustfile = launcher.directory / "mixed.py"
    locustfile.write_text(MIXED_LOCUSTFILE.format(url=http_server.url))
    scenario_path = write_scenario_file(launcher.directory, rate=5, seconds=600)
    locust, url = start_web_ui(launcher, "--scenario", scenario_path, "-r", 10, locustfile=locustfile)
    page.goto(url)
    expect(page.get_by_text("The target of the HTTP users only")).to_be_visible()
    expect(page.get_by_text("from the class Scenario")).to_be_visible()
    start_run(page, host=f"{http_server.url}/typed")
    locust.wait_for_output("(1 total users)")
    get_button(page, "Edit").click()
    fill_form(page, userCount="4")
    get_button(page, "Update").click()
    locust.wait_for_output("(4 total users)")
    wait_until(lambda: http_server.requests)
    get_button(page, "Stop").click()
    get_button(page, "New").click()
    assert set(http_server.requests) == {"GET /typed/"}
    assert locust.result["target"]["kind"] == "emulator"
    start_run(page, host="")
    wait_until(lambda: "GET /own/" in http_server.requests)


def test_python_user_run_time_excludes_setup_and_is_unchanged_by_edit(launcher, emulator):
    with FaultProxy(emulator) as proxy:
        proxy.intercept = lambda operation, *_: time.sleep(3) if operation == "CreateTable" else None
        locust, url = start_web_ui(launcher, locustfile=ROOT / "locustfiles/examples/python_flow.py")
        assert post_form(f"{url}/swarm", host=proxy.url, run_time=2)["success"]
        locust.wait_for_output("(1 total users)")
        post_form(f"{url}/swarm", user_count=2)
        wait_until(lambda: "DeleteTable" in proxy.operations)
    assert locust.result["stopped_early"] is None


def test_a_web_request_cannot_relax_a_guard(launcher, emulator, http_server):
    options = "--scenario", write_scenario_file(launcher.directory), "-H", emulator.url
    locust, url = start_web_ui(launcher, *options, "--table", "Orders", "--allow-writes")
    assert "allowed for the -H given at launch" in post_form(f"{url}/swarm", host=http_server.url)["message"]
    assert post_form(f"{url}/swarm", endpoint_url=http_server.url, table="Other")["success"]
    assert "Other" not in locust.wait_for_output("Orders").output
    assert http_server.requests == []


def test_scenario_run_time_excludes_setup(launcher, emulator):
    with FaultProxy(emulator) as proxy:
        proxy.intercept = lambda operation, *_: time.sleep(2) if operation == "CreateTable" else None
        locust, url = start_web_ui(launcher, "--scenario", write_scenario_file(launcher.directory), "--processes", 1)
        post_form(f"{url}/swarm", host=proxy.url, rate=10, run_time=2)
        wait_until(lambda: "DeleteTable" in proxy.operations)
    assert proxy.operations.count("PutItem") == 20
    assert "Traceback" not in locust.output
