import dataclasses
import math
import threading
import time
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from harness import compare_designs
from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.measure import histogram
from harness.measure.aggregator import MetricsAggregator
from harness.measure.counters import Counters, IntervalSnapshot
from harness.prometheus.builder import LAG_BUCKET_BOUNDS, MetricsBuilder, add_probe_metrics, add_request_metrics
from harness.prometheus.live import RunMetricsExporter
from harness.prometheus.run_metrics import add_comparison_metrics, add_result_metrics
from harness.prometheus.saved_results import render_saved_metrics
from harness.report.run_verdict import build_run_verdict
from harness.results.builder import RunMetadata
from harness.results.diagnosis import diagnose_run
from harness.results.run import ThrottleStats
from harness.results.storage import save_json
from harness.simulation.runner import simulate_design
from harness.units import format_percentage
from tests.support.scenarios import build_put_step, build_scenario, build_update_step, write_scenario_file
from tests.support.scraping import MetricsPage, build_create_table_input

HOT_KEY_SCENARIO = build_scenario(
    build_put_step(), {"wait": "1s"}, build_update_step(state="DONE"), rate=100, seconds=4
)
LAG_QUANTILE_METRIC = "gsi_propagation_lag_quantile_seconds"


@pytest.fixture(scope="module")
def result():
    result = simulate_design(
        HOT_KEY_SCENARIO,
        settings=Settings(lag="50ms", partition_write_units=50, index_buffer_units=40),
        send_probes=True,
    )
    assert result.writes.throttled
    return result


@pytest.fixture
def metadata(result):
    return RunMetadata(result.run, result.started_at, HOT_KEY_SCENARIO, 1, result.target, 1.0)


@pytest.fixture
def exporter():
    exporter = RunMetricsExporter.start("127.0.0.1", 0)
    yield exporter
    exporter.close()


def test_every_series_is_initialized_to_zero_and_passes_promtool(exporter, metadata, result):
    assert MetricsPage.from_url(exporter.url).samples == []
    aggregator = MetricsAggregator()
    exporter.start_run(aggregator, metadata, None)
    initial_metrics = MetricsPage.from_url(exporter.url)
    assert aggregator.totals == Counters(), "the scrape modified the aggregator"
    aggregator.add_snapshot(IntervalSnapshot(0, result.counts))
    live_metrics = MetricsPage.from_url(exporter.url)
    exporter.finish_run(result)
    final_metrics = MetricsPage.from_url(exporter.url)

    expected_keys = [key for key in final_metrics.series_keys if key[0] != "gsi_run_severity"]
    assert initial_metrics.series_keys == live_metrics.series_keys == expected_keys
    assert final_metrics.get_value("gsi_run_severity", verdict=build_run_verdict(result).label) == 1
    assert {sample.value for sample in initial_metrics.samples if sample.name.endswith("_total")} == {0}
    assert math.isnan(initial_metrics.get_value(LAG_QUANTILE_METRIC, quantile="0.5"))
    for name in ("gsi_run_valid", "gsi_completed_ratio", "gsi_lost_flows", "gsi_load_cost_dollars"):
        assert math.isnan(live_metrics.get_value(name))
    live_lag = live_metrics.get_value(LAG_QUANTILE_METRIC, quantile="0.9")
    assert live_lag == pytest.approx(final_metrics.get_value(LAG_QUANTILE_METRIC, quantile="0.9"), rel=0.02)
    assert live_metrics.get_value("gsi_recent_lag_quantile_seconds", quantile="0.9") == live_lag
    for metrics in (initial_metrics, live_metrics, final_metrics):
        metrics.check_with_promtool()


def test_final_metrics_match_the_result(exporter, metadata, result):
    exporter.start_run(MetricsAggregator(), metadata, None)
    exporter.finish_run(result)
    metrics = MetricsPage.from_url(exporter.url)
    index = result.indexes["ByState"]

    assert metrics.get_value("gsi_run_valid", run=result.run, scenario="things", design="default", table="Things") == 1
    assert metrics.get_value("gsi_accepted_ratio") == result.writes.accepted_share
    assert metrics.get_total("gsi_writes_total") == result.writes.attempted
    assert metrics.get_value("gsi_arrivals_total", outcome="planned") == result.arrivals.planned
    assert metrics.get_total("gsi_request_duration_seconds_count") == result.requests.total
    assert metrics.get_value("gsi_stale_read_ratio") == index.stale_read_rate
    assert metrics.get_value("gsi_propagation_lag_seconds_count") == index.lag_samples
    assert metrics.get_value("gsi_probe_capacity_units_total", index="ByState") == index.probe_consumed.read > 0
    assert metrics.get_values(LAG_QUANTILE_METRIC) == pytest.approx([ms / 1000 for ms in index.lag_ms.values()])
    flow = result.flows["thing"]
    assert metrics.get_values("gsi_flows_total", flow="thing") == [flow.completed, flow.rejected, flow.failed]
    assert metrics.get_value("gsi_lost_flows") == flow.failed > 0
    assert metrics.get_value("gsi_completed_ratio") == pytest.approx(1 - flow.failed / flow.finished_count)
    assert metrics.get_value("gsi_flow_latency_p99_seconds") == flow.latency_ms["p99"] / 1000
    for outcome, count in index.immediate.items():
        assert metrics.get_value("gsi_immediate_reads_total", outcome=outcome) == count
    for name, resource in (("", result.table), ("ByState", index)):
        units = metrics.get_values("gsi_consumed_capacity_units_total", index=name)
        assert units == [resource.consumed.read, resource.consumed.write]
        assert metrics.get_total("gsi_throttled_requests_total", index=name) == sum(resource.throttled.values())


def test_throttled_and_accepted_ratios_sum_to_one_when_conditions_reject_writes(exporter, metadata):
    failing_update = build_update_step(state="DONE") | {"condition": {"state": "OTHER"}}
    settings = Settings(lag="0", partition_write_units=50, index_buffer_units=40, on_demand_partitions=50)
    result = simulate_design(build_scenario(build_put_step(), failing_update, rate=100, seconds=4), settings=settings)
    throttled_count = result.indexes["ByState"].refused_writes
    assert result.writes.rejected > 100
    assert result.writes.throttled == throttled_count > 100

    exporter.start_run(MetricsAggregator(), metadata, None)
    exporter.finish_run(result)
    metrics = MetricsPage.from_url(exporter.url)
    assert metrics.get_value("gsi_refused_ratio") + metrics.get_value("gsi_accepted_ratio") == pytest.approx(1)

    unattributed_result = replace(result, indexes={}, unattributed=ThrottleStats({}, throttled_count))
    for variant in (result, unattributed_result):
        assert f"{format_percentage(1 - result.writes.accepted_share)} of" in diagnose_run(variant)[0].text


def test_a_new_run_replaces_the_previous_run_and_label_values_are_escaped(exporter, metadata, result):
    exporter.start_run(MetricsAggregator(), metadata, None)
    exporter.finish_run(result)
    metadata = dataclasses.replace(
        metadata, run_id="second", scenario=HOT_KEY_SCENARIO.with_source(None, 'a "b"\\\n} é')
    )
    exporter.start_run(MetricsAggregator(), metadata, None)
    metrics = MetricsPage.from_url(exporter.url)
    label_values = {(sample.labels["run"], sample.labels["design"]) for sample in metrics.samples}
    assert label_values == {("second", metadata.scenario.design)}
    metrics.check_with_promtool()


def test_embedded_emulator_metrics_are_included_and_retained_after_it_exits(exporter, metadata, result, monkeypatch):
    monkeypatch.setattr("harness.prometheus.live._EMULATOR_TIMEOUT_SECONDS", 30)
    with EmulatorProcess() as emulator:
        emulator.call("CreateTable", build_create_table_input())
        exporter.start_run(MetricsAggregator(), metadata, emulator.url)
        MetricsPage.from_url(exporter.url).check_with_promtool()
    exporter.finish_run(result)
    assert MetricsPage.from_url(exporter.url).get_value("gsi_emulator_partitions", index="ByState") == 4


def test_an_unknown_throttle_reason_is_counted():
    counters = Counters()
    builder = MetricsBuilder("")
    counters.latency["PutItem"][1] = counters.throttled["ByState"]["PutItem"]["SomethingNew"] = 3
    add_request_metrics(builder, counters, ["ByState"])
    assert MetricsPage.from_builder(builder).get_total("throttled_requests_total") == 3


@given(st.lists(st.tuples(st.floats(0.001, 500), st.booleans()), max_size=20), st.integers(0, 5))
def test_the_histogram_counts_each_probe_within_one_bucket_of_its_lag_interval(probes, immediate_count):
    counters = Counters()
    builder = MetricsBuilder("")
    lag_intervals = counters.indexes["i"].brackets
    lag_intervals[histogram.encode_interval(0, histogram.IMMEDIATE_SECONDS)] += immediate_count
    for stale_seconds, is_observed in probes:
        lag_intervals[histogram.encode_interval(stale_seconds, 2 * stale_seconds if is_observed else None)] += 1
    add_probe_metrics(builder, counters, "i", 0)
    *counts, total_count = MetricsPage.from_builder(builder).get_values("propagation_lag_seconds_bucket")
    assert total_count == len(probes) + immediate_count
    for bound, count in zip(LAG_BUCKET_BOUNDS, counts, strict=True):
        min_count = sum(2 * stale_seconds <= bound for stale_seconds, _ in probes)
        max_count = sum(0.97 * stale_seconds <= bound for stale_seconds, _ in probes)
        assert min_count <= count - immediate_count <= max_count


def test_the_exporter_waits_for_the_final_scrape(exporter, metadata, result, monkeypatch):
    # A long expected interval keeps the wait from timing out on a slow machine.
    monkeypatch.setattr("harness.prometheus.server._DEFAULT_SCRAPE_INTERVAL_SECONDS", 60)
    exporter.start_run(MetricsAggregator(), metadata, None)
    MetricsPage.from_url(exporter.url)
    exporter.finish_run(result)
    scrape_started = threading.Event()
    scraper = threading.Timer(0.2, lambda: (scrape_started.set(), MetricsPage.from_url(exporter.url)))
    scraper.start()
    exporter.wait_for_final_scrape()
    assert scrape_started.is_set()
    scraper.join()


def test_the_exporter_does_not_wait_without_a_recent_scrape(exporter, metadata, result, monkeypatch):
    wait_timeouts = []
    exporter.start_run(MetricsAggregator(), metadata, None)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Event, "wait", lambda _, seconds: wait_timeouts.append(seconds))
        exporter.wait_for_final_scrape()
    MetricsPage.from_url(exporter.url)
    exporter.finish_run(result)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Event, "wait", lambda _, seconds: wait_timeouts.append(seconds))
        patch.setattr(time, "monotonic", lambda: math.inf)
        exporter.wait_for_final_scrape()
    assert wait_timeouts == [0]


def test_invalid_ports_and_unknown_paths_are_rejected(exporter):
    for port in (urlsplit(exporter.url).port, 70000):
        with pytest.raises(ConfigurationError, match=rf"127.0.0.1:{port}: .*choose another --metrics-port$"):
            RunMetricsExporter.start("127.0.0.1", port)
    with pytest.raises(HTTPError, match="404"):
        MetricsPage.from_url(f"{exporter.url}/other")


def test_a_run_and_a_comparison_of_that_run_export_the_same_flow_metrics(tmp_path):
    emulator_settings = {"partition_write_units": 25, "index_buffer_units": 20}
    comparison = compare_designs(write_scenario_file(tmp_path, rate=50, emulator=emulator_settings), repeats=1, jobs=1)
    run_builder, comparison_builder = MetricsBuilder(""), MetricsBuilder("")
    add_result_metrics(run_builder, comparison.designs[0].result)
    add_comparison_metrics(comparison_builder, comparison)
    run_metrics, comparison_metrics = map(MetricsPage.from_builder, (run_builder, comparison_builder))
    for name in ("completed_ratio", "lost_flows", "flow_latency_p99_seconds", "load_cost_dollars"):
        assert run_metrics.get_value(name) == comparison_metrics.get_value(name) > 0


def test_saved_results_are_deduplicated_by_run_id(result, tmp_path):
    save_json(tmp_path / "result.json", result)
    metrics = MetricsPage(render_saved_metrics([tmp_path, tmp_path / "result.json"]))
    assert metrics.get_value("gsi_accepted_ratio") == result.writes.accepted_share
    save_json(tmp_path / "other.json", simulate_design(build_scenario(seconds=1)))
    with pytest.raises(ConfigurationError, match="differ, but both are run things-default-1"):
        render_saved_metrics([tmp_path, tmp_path / "other.json"])
