"""Run the dashboard queries on a real Prometheus that scrapes a run, the collector, the emulator and saved results."""

import json
import re
import time

import pytest

from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.prometheus.dashboard_client import DashboardClient
from tests.support.processes import wait_until
from tests.support.programs import find_free_port, find_program
from tests.support.scenarios import (
    build_capacity,
    build_index_spec,
    build_put_step,
    build_table_spec,
    write_scenario_file,
)
from tests.support.scraping import (
    MetricsPage,
    build_create_table_input,
    put_datapoint,
    start_collector,
    wait_for_metrics_url,
)

PROVISIONED_CAPACITY = {"ProvisionedThroughput": {"ReadCapacityUnits": 1000, "WriteCapacityUnits": 1000}}
HOT_PARTITION_SETTINGS = {"lag": "300ms", "partition_write_units": 25, "index_buffer_units": 20}


def publish_datapoints(cloudwatch, minute_offsets):
    index_dimensions = {"GlobalSecondaryIndexName": "ByState"}
    for minutes_ago in minute_offsets:
        put_datapoint(cloudwatch, "ThrottledRequests", 5, minutes_ago, Operation="PutItem")
        for metric in ("WriteThrottleEvents", "WriteKeyRangeThroughputThrottleEvents"):
            put_datapoint(cloudwatch, metric, 8, minutes_ago, **index_dimensions)
        for direction in ("Read", "Write"):
            put_datapoint(cloudwatch, f"Consumed{direction}CapacityUnits", 600, minutes_ago, **index_dimensions)
            put_datapoint(cloudwatch, f"Provisioned{direction}CapacityUnits", 1000, minutes_ago, **index_dimensions)


@pytest.mark.live
def test_every_panel_has_data_and_the_summary_panels_match_the_result(launcher, cloudwatch):
    find_program("prometheus")
    designs = {"hot": {}, "spread": {"values": {"state": {"uuid": "v4"}}}}
    steps = build_put_step(state="{state}")
    scenario = write_scenario_file(
        launcher.directory,
        steps,
        rate=50,
        seconds=4,
        table=build_table_spec(build_index_spec(**PROVISIONED_CAPACITY), **PROVISIONED_CAPACITY),
        events=[{"at": "0s", "update_table": build_capacity(write_units=2000)}],
        values={"state": "NEW"},
        designs=designs,
        emulator=HOT_PARTITION_SETTINGS | {"update_table_seconds": 0},
    )
    prometheus_port, run_port, collector_port, saved_port = (find_free_port() for _ in range(4))
    client = DashboardClient(prometheus_port, start_time=time.time())
    publish_datapoints(cloudwatch, (1, 2, 3))

    with EmulatorProcess(Settings(lag="100ms")) as emulator:
        emulator.call(
            "CreateTable", build_create_table_input(build_index_spec(**PROVISIONED_CAPACITY), **PROVISIONED_CAPACITY)
        )
        targets = [f"127.0.0.1:{port}" for port in (run_port, collector_port, emulator.port)]
        ports = ["--prometheus-port", prometheus_port, "--metrics-port", saved_port]
        dashboard_launcher = launcher.start_process(
            "gsi-harness", "dashboards", "--no-grafana", *ports, "--scrape", *targets
        )
        compare_process = launcher.start_process(
            "gsi-harness", "compare", scenario, "--repeats", 1, "--jobs", 1, "--out", "{out}"
        )
        comparison = json.loads((compare_process.assert_exit_code(0).output_directory / "comparison.json").read_text())
        loader = launcher.start_process(
            "gsi-harness", "dashboards", "--load", compare_process.output_directory, "--load-only", *ports
        )
        cloudwatch_url = cloudwatch.meta.endpoint_url
        source_options = ["--cloudwatch-url", cloudwatch_url, "--cloudwatch-every", "1s", "--allow-writes"]
        collector = start_collector(launcher, emulator.url, *source_options, "--metrics-port", collector_port)
        for process in (loader, collector):
            MetricsPage.from_url(wait_for_metrics_url(process)).check_with_promtool()
        dashboard_launcher.wait_for_output("Prometheus: ")

        locust = launcher.start_locust("--scenario", scenario, "--metrics-port", run_port)
        MetricsPage.from_url(wait_for_metrics_url(locust)).check_with_promtool()
        wait_until(lambda: client.call_api("query", query="gsi_cloudwatch_throttle_events_total")["result"])
        publish_datapoints(cloudwatch, (4,))
        result = locust.assert_completed().result

        health_panels = client.load_dashboard("table-health.json", table="Things")
        client.assert_queries_return_data(health_panels)
    assert client.get_latest_values(health_panels["Write capacity"]) == {"ByState consumed": 10}
    embedded_panels = client.load_dashboard("table-health.json", table=result["target"]["table"])
    partition_usage = client.query_target(embedded_panels["Partition heat"][0])
    assert max(max(values) for name, values in partition_usage.items() if name.startswith("ByState")) > 0.8

    live_panels = client.load_dashboard("live-run.json")
    index_result = result["indexes"]["ByState"]
    client.assert_queries_return_data(live_panels)
    assert client.get_latest_values(live_panels["Writes accepted"]) == {"": result["writes"]["accepted_share"]}
    assert client.get_latest_values(live_panels["Stale reads"]) == {"ByState": index_result["stale_read_rate"]}
    expected_lag_seconds = index_result["lag_ms"]["p99"] / 1000
    assert client.get_latest_values(live_panels["Lag p99"]) == {"ByState": pytest.approx(expected_lag_seconds)}
    assert client.get_latest_values(live_panels["Throttled requests"]) == {"": result["writes"]["throttled"]}
    assert client.get_latest_values(live_panels["Arrivals dropped"]) == {"": result["arrivals"]["dropped"]}
    assert client.get_latest_values(live_panels["Run"]) == {"": result["valid"]}
    offered_rates = client.query_target(live_panels["Offered and accepted load"][0])["arrivals offered"]
    assert max(offered_rates) == pytest.approx(50, rel=0.1)
    assert client.get_latest_values(live_panels["Flows lost"]) == {"": result["flows"]["thing"]["failed"]}
    assert client.get_latest_values(live_panels["Table write capacity"]) == {"(table) provisioned": 2000}
    event_texts = sorted(text for _, title, text in client.query_annotations() if title == "Event")
    assert event_texts == ["event 1 completed", "event 1 sent"]

    design_panels = client.load_dashboard("designs.json")
    client.assert_queries_return_data(design_panels)
    simulated_designs = {
        f"{design['name']} (simulation, {comparison['run']})": design for design in comparison["designs"]
    }
    assert client.get_latest_values(design_panels["Writes accepted"]) == {
        f"hot (emulator, {result['run']})": result["writes"]["accepted_share"],
        **{name: design["accepted_share"] for name, design in simulated_designs.items()},
    }
    for title, field, run_value in (
        ("Flows completed", "completed_share", result["flows"]["thing"]["completed"] / result["arrivals"]["started"]),
        ("Flows lost", "lost_flows", result["flows"]["thing"]["failed"]),
        ("Cost of the load", "load_cost", sum(result["cost"]["load"].values())),
    ):
        expected_values = {name: design[field] for name, design in simulated_designs.items()}
        expected_values[f"hot (emulator, {result['run']})"] = run_value
        assert client.get_latest_values(design_panels[title]) == pytest.approx(expected_values)
    expected_ranks = {name: design["rank"] for name, design in simulated_designs.items()}
    assert client.get_latest_values(design_panels["Rank"]) == expected_ranks

    rules = [rule for group in client.call_api("rules")["groups"] for rule in group["rules"]]
    metric_names = client.call_api("label/__name__/values")
    assert {name for rule in rules for name in re.findall(r"gsi_\w+", rule["query"])} <= set(metric_names)
    alert_query = 'last_over_time(ALERTS{alertname="GsiBackPressure", source=~"run|cloudwatch"}[5m])'
    wait_until(lambda: len(client.call_api("query", query=alert_query)["result"]) == 2)

    for process in (dashboard_launcher, loader):
        process.popen.terminate()
        process.assert_exit_code(0)
