"""Evaluate the capacity panels and annotations in a real Prometheus, on the exported metrics of a scripted run."""

import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from harness.dynamodb.messages import PROBE_LABEL
from harness.measure.aggregator import MetricsAggregator
from harness.measure.capacity_history import CapacityChange, EventOutcome
from harness.measure.counters import Counters, IntervalSnapshot
from harness.prometheus.dashboard_launcher import DashboardLauncher
from harness.prometheus.live import RunMetricsExporter
from harness.results.builder import RunMetadata
from harness.results.run import TargetInfo
from tests.prometheus.dashboard_client import DashboardClient
from tests.support.programs import find_free_port, find_program
from tests.support.scenarios import build_capacity, build_index_spec, build_scenario, build_table_spec
from tests.support.scraping import MetricsPage

RUN_SECONDS = 19
ADDED_INDEX = build_index_spec("ByAt", ("at",), **build_capacity(40))
SCENARIO = build_scenario(
    seconds=RUN_SECONDS,
    table=build_table_spec(build_index_spec(**build_capacity(30)), **build_capacity(50)),
    events=[
        {"at": "0s", "update_table": {"GlobalSecondaryIndexUpdates": [{"Create": ADDED_INDEX}]}},
        {"at": "12s", "update_table": {"GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": "ByState"}}]}},
    ],
)
EMULATOR_METADATA = RunMetadata("on-emulator", "", SCENARIO, 1, TargetInfo(kind="emulator", table="Things"), 1.0)
ENDPOINT_METADATA = replace(EMULATOR_METADATA, run_id="on-endpoint", target=TargetInfo(kind="endpoint", table="Things"))
EVENT_TIMES = [(0, 3), (12, 13)]
CHANGES = [
    CapacityChange(1, "event", "ByAt", "write", 0, 40),
    CapacityChange(6, "auto_scaling", "", "write", 50, 70),
    CapacityChange(8, "split", "ByState", "partitions", 1, 2),
    CapacityChange(13, "event", "ByState", "write", 30, 0),
    CapacityChange(17, "growth", "ByAt", "partitions", 1, 2),
    CapacityChange(RUN_SECONDS, "auto_scaling", "", "write", 70, 100),
]


def build_counters(second):
    """Return one second's counts. Until ByState is deleted it is sent 50 WCU, of which it can apply only 30."""
    counters = Counters(retried_requests=25)
    counters.consumed["thing"]["write"].update({"": 50, "ByAt": 35, "ByState": 50 if second < 13 else 0})
    counters.consumed["thing"]["read"][""] = 8
    counters.consumed[PROBE_LABEL]["read"].update({"": 2, "ByAt": 5})
    counters.throttled_units["write"][""] = 75
    counters.retried_units["write"][""] = 25
    counters.writes.update(accepted=50, conflicted=4, rejected=9)
    counters.latency["PutItem"][1] = 130
    counters.activities["thing"].endings.update(completed=50, rejected=9, failed=7)
    return counters


def build_emulator_stats(seconds):
    applied_units = {"ByState": 1000 + 30 * min(seconds, 13)} | ({"ByAt": 35 * seconds} if seconds else {})
    starting_capacity = {
        resource: {"write": {"demand": 0, "provisioned": units, "burst_units": 0}}
        for resource, units in (("", 50), ("ByState", 30))
    }
    changes = msgspec.to_builtins([change for change in CHANGES if change.time <= seconds])
    return {
        "indexes": {name: {"consumed": {"write": units}, "backlog_units": 0} for name, units in applied_units.items()},
        "run": {"start": starting_capacity, "changes": changes, "backfill_units": {}},
    }


def scrape_run(metadata, run_seconds=RUN_SECONDS):
    """Yield the exporter's page at the start of the run, and after each of its seconds."""
    aggregator = MetricsAggregator()
    with closing(RunMetricsExporter.start("127.0.0.1", 0)) as exporter:
        exporter.start_run(aggregator, metadata, None)
        for seconds in range(run_seconds + 1):
            if seconds:
                aggregator.add_snapshot(IntervalSnapshot(seconds - 1, build_counters(seconds - 1)))
            aggregator.event_outcomes = [
                EventOutcome(times[0], {}, *(at if at <= seconds else None for at in times)) for times in EVENT_TIMES
            ]
            if metadata.target.kind == "emulator":
                aggregator.add_emulator_sample(seconds, build_emulator_stats(seconds))
            yield MetricsPage.from_url(exporter.url)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client of a Prometheus that holds both runs, loaded with exact timestamps instead of scraped."""
    directory = tmp_path_factory.mktemp("capacity_panels")
    start_time = int(time.time()) - 600
    lines = [
        f"{line} {start_time + seconds}\n"
        for metadata in (EMULATOR_METADATA, ENDPOINT_METADATA)
        for seconds, page in enumerate(scrape_run(metadata))
        for line in page.content.decode().splitlines()
        if not line.startswith("#")
    ]
    samples_path = directory / "samples.txt"
    samples_path.write_text("".join(lines) + "# EOF\n")
    command = [find_program("promtool"), "tsdb", "create-blocks-from", "openmetrics", samples_path]
    subprocess.run([*command, directory / "prometheus"], check=True, capture_output=True)
    port = find_free_port()
    with DashboardLauncher(directory) as launcher:
        launcher.start_prometheus(Path(find_program("prometheus")), port, [f"127.0.0.1:{find_free_port()}"])
        yield DashboardClient(port, start_time, end_time=start_time + 60)


def query_second(client, targets, second):
    return {legend: points[second] for legend, points in client.query_panel(targets).items() if second in points}


def test_table_panels_show_demand_retries_consumed_and_provisioned_units(client):
    panels = client.load_dashboard("live-run.json", run="on-emulator")
    for second, provisioned_units in ((2, 50), (5, 50), (6, 70), (RUN_SECONDS, 100)):
        assert query_second(client, panels["Table write capacity"], second) == pytest.approx(
            {
                "(table) provisioned": provisioned_units,
                "(table) demand": 50 + 75 - 25,
                "(table) retries": 25,
                "(table) consumed": 50,
            }
        )
    assert query_second(client, panels["Table read capacity"], 5) == pytest.approx(
        {"(table) demand": 8 + 2, "(table) retries": 0, "(table) consumed": 8 + 2, "(table) probes": 2}
    )
    assert query_second(client, panels["Index read capacity"], 5)["ByAt consumed"] == pytest.approx(5)


@pytest.mark.parametrize(("run", "consumed_units"), [("on-emulator", 30), ("on-endpoint", 50)])
def test_an_index_shows_its_applied_units_on_the_emulator_and_its_reported_units_elsewhere(client, run, consumed_units):
    values = query_second(client, client.load_dashboard("live-run.json", run=run)["Index write capacity"], 10)
    assert values["ByState demand"] == pytest.approx(50)
    assert values["ByState consumed"] == pytest.approx(consumed_units)
    assert values["ByAt consumed"] == pytest.approx(35)
    assert (values["ByState provisioned"], values["ByAt provisioned"]) == (30, 40)


def test_lost_flows_retries_and_conflicts_exclude_rejections(client):
    panels = client.load_dashboard("live-run.json", run="on-emulator")
    assert query_second(client, panels["Lost flows"], 10) == pytest.approx({"thing": 7})
    assert query_second(client, panels["Retry load"], 10) == pytest.approx(
        {"retries": 25, "all requests, with probes": 130}
    )
    assert query_second(client, panels["Transaction conflicts"], 10) == pytest.approx({"writes in conflict": 4})
    assert client.get_latest_values(panels["Flows lost"]) == {"": 7 * RUN_SECONDS}
    assert client.get_latest_values(panels["Writes accepted"]) == pytest.approx({"": 50 / (50 + 4)})


@pytest.mark.parametrize("step", [1, 5, 10])
def test_each_change_is_marked_once_at_the_end_of_its_step(client, step):
    client.load_dashboard("live-run.json", run="on-emulator")
    changes = [
        (0, "Event", "event 1 sent"),
        (3, "Event", "event 1 completed"),
        (6, "Auto scaling", "(table) write"),
        (8, "Partition split", "ByState"),
        (12, "Event", "event 2 sent"),
        (13, "Event", "event 2 completed"),
        (17, "On-demand growth", "ByAt"),
        (RUN_SECONDS, "Auto scaling", "(table) write"),
    ]
    expected_annotations = sorted((second + -second % step, title, text) for second, title, text in changes)
    assert client.query_annotations(step) == expected_annotations


def test_the_index_variable_hides_other_indexes_but_not_the_table(client):
    panels = client.load_dashboard("live-run.json", run="on-emulator", index="ByAt")
    assert {text for _, title, text in client.query_annotations() if title != "Event"} == {"(table) write", "ByAt"}
    assert {legend.split()[0] for legend in client.query_panel(panels["Index write capacity"])} == {"ByAt"}
    assert query_second(client, panels["Table write capacity"], 10)["(table) provisioned"] == 70


def test_provisioned_units_are_exported_only_while_an_index_exists():
    pages = list(scrape_run(EMULATOR_METADATA, run_seconds=13))
    for seconds, expected_units in ((0, [50, 30]), (1, [50, 30, 40]), (13, [70, 40])):
        assert pages[seconds].get_values("gsi_provisioned_capacity_units") == expected_units
    pages[-1].check_with_promtool()


def test_provisioned_units_follow_the_scale_of_the_emulator():
    (page,) = scrape_run(replace(EMULATOR_METADATA, assumptions=[{"name": "scale", "value": 0.1}]), run_seconds=0)
    assert page.get_values("gsi_provisioned_capacity_units") == pytest.approx([5, 3])
