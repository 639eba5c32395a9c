"""Compares the measured lag with the emulator's true lag, in real processes, at increasing load."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from statistics import median

from benchmarks.generator import AUDIT_LOG, measure_throughput
from benchmarks.peers.put_request import build_put_request
from benchmarks.processes import CLIENT_CORE, SinkServer, build_harness_command, start_process, start_sink
from harness.scenario.loader import ScenarioFile, find_scenario

LOAD_FRACTIONS = (0.1, 0.5, 0.8)
# An overloaded worker biases the shortest lag first, so that lag is also tested above the maximum rate.
LOAD_FRACTIONS_BY_MEDIAN_LAG = {
    "5ms": (*LOAD_FRACTIONS, 0.95, 1.2),
    "30ms": LOAD_FRACTIONS,
    "300ms": LOAD_FRACTIONS,
    "5s": LOAD_FRACTIONS,
}
# With 15,000 probes the sampling error of p99 is about 1%, so a bias of 5% is detectable.
DURATION_SECONDS = 60
PROBES_PER_SECOND = 250
POLL_INTERVAL_SECONDS = 0.05


def fetch_true_lag_ms(server: SinkServer) -> dict | None:
    table = next(iter(server.fetch_stats()["tables"].values()), None)
    return table and table["indexes"]["ByActor"]["true_lag_ms"]


def measure_polling_error(server: SinkServer) -> float:
    """Return the relative error of the median lag when the index is polled every POLL_INTERVAL_SECONDS."""

    def send_request(connection: HTTPConnection, operation: str, body: dict) -> dict:
        connection.request("POST", "/", json.dumps(body), {"X-Amz-Target": f"DynamoDB_20120810.{operation}"})
        return json.load(connection.getresponse())

    def measure_write_lag(write_index: int) -> float:
        time.sleep(write_index * 0.01)
        connection = HTTPConnection(server.url.removeprefix("http://"))
        # With ReturnValues, the sink forwards the put to the emulator.
        put_request = build_put_request() | {"ReturnValues": "NONE"}
        put_request["Item"]["actor"] = actor = {"S": f"polled-{write_index}"}
        query = {
            "IndexName": "ByActor",
            "KeyConditionExpression": "actor = :a",
            "ExpressionAttributeValues": {":a": actor},
        }
        send_request(connection, "PutItem", put_request)
        start_time = time.monotonic()
        while not send_request(connection, "Query", {"TableName": "AuditLog", **query})["Items"]:
            time.sleep(POLL_INTERVAL_SECONDS)
        return (time.monotonic() - start_time) * 1000

    table = ScenarioFile.read(find_scenario("audit_log")).resolve().table.to_definition()
    send_request(HTTPConnection(server.url.removeprefix("http://")), "CreateTable", table)
    with ThreadPoolExecutor(100) as pool:
        return median(pool.map(measure_write_lag, range(100))) / fetch_true_lag_ms(server)["p50"] - 1


def run_load_test(server: SinkServer, rate: float) -> tuple[dict, dict]:
    """Run the audit log at `rate`. Return the result, and the emulator's true lag for the probed writes."""
    load_options = "--rate", rate, "-t", DURATION_SECONDS, "--probe-share", PROBES_PER_SECOND / rate
    command = build_harness_command(AUDIT_LOG, "-H", server.url, *load_options, "--out", "out")
    true_lag_ms: dict = {}
    with start_process(command, CLIENT_CORE, server.directory) as process:
        # The table and its statistics are deleted when the run ends.
        while process.poll() is None:
            true_lag_ms = fetch_true_lag_ms(server) or true_lag_ms
            time.sleep(0.5)
    return json.loads((server.directory / "out/result.json").read_text()), true_lag_ms


def run_benchmark() -> list[dict[str, str]]:
    max_rate = measure_throughput("harness, PutItem")
    rows = []
    for median_lag, load_fractions in LOAD_FRACTIONS_BY_MEDIAN_LAG.items():
        lag = f"lognormal:median={median_lag},sigma=0.25"
        with start_sink(lag=lag) as server:
            polling_error = measure_polling_error(server)
        for load_fraction in load_fractions:
            with start_sink(lag=lag) as server:
                result, true_lag_ms = run_load_test(server, round(max_rate * load_fraction))
            measured_lag_ms = result["indexes"]["ByActor"]["lag_ms"]
            row = {
                "true median": median_lag,
                "arrivals a second": f"{max_rate * load_fraction:,.0f} ({load_fraction:.0%})",
            }
            for quantile in ("p50", "p99"):
                error = (measured_lag_ms[quantile] or 0) - true_lag_ms[quantile]
                row[f"{quantile} error"] = f"{error:+.1f} ms ({error / true_lag_ms[quantile]:+.1%})"
            row["valid"] = "yes" if result["valid"] else "no"
            rows.append(row | {"p50 error of 50 ms polling, idle": f"{polling_error:+.0%}"})
    return rows
