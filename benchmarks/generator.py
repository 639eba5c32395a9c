"""Measures a worker's throughput against other load generators, and the master's CPU time per worker."""

import json
import shutil
import sys
import time
from collections.abc import Callable
from statistics import median

from benchmarks.processes import (
    ROOT,
    SinkServer,
    build_harness_command,
    build_locust_command,
    measure_requests_per_cpu_second,
    start_sink,
)
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.engine.engine import Engine, EngineConfig
from harness.locust_plugin import messages
from harness.measure.aggregator import MetricsAggregator
from harness.scenario.loader import ScenarioFile, find_scenario
from harness.simulation.driver import SimulationDriver
from harness.simulation.probe_planning import plan_probes

type CommandFactory = Callable[[SinkServer], list]
AUDIT_LOG = "locustfiles/audit_log.py"


def build_saturating_command(locustfile: str, rate: int, *options: object) -> CommandFactory:
    """Return a command whose `rate` saturates one core. The CPU time of the dropped arrivals is included."""
    return lambda server: build_harness_command(
        locustfile, "-H", server.url, "--rate", rate, "-t", 60, "--max-in-flight", 64, *options
    )


def build_k6_command(_: SinkServer) -> list:
    return ["k6", "run", "--quiet", "--address=", ROOT / "benchmarks/peers/k6_put.js"]


def build_variant_command(rate: int, build_steps: Callable[[dict], list], index_count: int = 1) -> CommandFactory:
    """Return a command for the audit log with `index_count` indexes and its put replaced by `build_steps(put)`."""

    def build_command(server: SinkServer) -> list:
        scenario = ScenarioFile.read(find_scenario("audit_log")).resolve().to_dict()
        scenario["flows"]["append"]["steps"] = build_steps(scenario["flows"]["append"]["steps"][0])
        (index,) = scenario["table"]["GlobalSecondaryIndexes"]
        scenario["table"]["GlobalSecondaryIndexes"] += [
            index | {"IndexName": f"Copy{n}"} for n in range(1, index_count)
        ]
        (server.directory / "variant.json").write_text(json.dumps(scenario))
        return build_saturating_command("locustfiles/scenario.py", rate, "--scenario", "variant.json")(server)

    return build_command


def _add_attributes(put: dict, **attributes: object) -> dict:
    return {"put": put["put"] | attributes}


_USER_OPTIONS = "-u", 32, "-r", 32
# Name: (build_command, use_tls, warm_up_seconds). The flash sale's warm-up lasts until its later steps have begun.
CASES: dict[str, tuple[CommandFactory, bool, float]] = {
    "k6, PutItem": (build_k6_command, False, 1),
    "harness, PutItem": (build_saturating_command(AUDIT_LOG, 50_000), False, 1),
    "harness, PutItem under a cost cap": (build_saturating_command(AUDIT_LOG, 50_000, "--max-cost", 1000), False, 1),
    "Locust + boto3, PutItem": (
        lambda server: build_locust_command("benchmarks/peers/locust_boto3.py", "-H", server.url, *_USER_OPTIONS),
        False,
        1,
    ),
    "aioboto3, PutItem": (lambda server: [sys.executable, "-m", "benchmarks.peers.aioboto3_put", server.url], False, 1),
    "k6, PutItem over TLS": (build_k6_command, True, 1),
    "harness, PutItem over TLS": (build_saturating_command(AUDIT_LOG, 50_000), True, 1),
    "harness, whole flash sale": (build_saturating_command("locustfiles/flash_sale.py", 6000), False, 10),
    "harness, one worker and master": (build_saturating_command(AUDIT_LOG, 50_000, "--processes", 1), False, 1),
    "harness, two workers and master": (build_saturating_command(AUDIT_LOG, 50_000, "--processes", 2), False, 1),
    "harness, --client boto3": (build_saturating_command(AUDIT_LOG, 3000, "--client", "boto3"), False, 1),
    "harness, Python user": (
        lambda server: build_harness_command("benchmarks/peers/python_user.py", "-H", server.url, *_USER_OPTIONS),
        False,
        1,
    ),
    "harness, batches of 25": (build_variant_command(4000, lambda put: [put | {"batch": 25}]), False, 1),
    "harness, transactions of 2": (
        build_variant_command(20_000, lambda put: [{"transaction": [put, _add_attributes(put, event="x{serial}")]}]),
        False,
        1,
    ),
    "harness, 100 KB items": (
        build_variant_command(8000, lambda put: [_add_attributes(put, details={"pad": 100_000})]),
        False,
        1,
    ),
    "harness, 20 indexes": (build_variant_command(50_000, lambda put: [put], index_count=20), False, 1),
}


def measure_throughput(name: str) -> float:
    build_command, use_tls, warm_up_seconds = CASES[name]
    with start_sink(use_tls) as server:
        return measure_requests_per_cpu_second(build_command(server), server, warm_up_seconds, seconds=2.5)


def measure_master_seconds_per_snapshot() -> float:
    """Return the CPU seconds to decode and aggregate one snapshot of the flash sale's spike, with 100 workers."""
    scenario = ScenarioFile.read(find_scenario("flash_sale")).resolve()
    driver = SimulationDriver(Emulator(Settings()))
    driver.emulator.handle_request("CreateTable", scenario.table.to_definition(), 0)
    config = EngineConfig(scenario.with_load((600, 20)), "Orders", 1, plan_probes(scenario, 0.2))
    engine = Engine(config, driver.create_scheduler(), driver.get_wall_time)
    engine.start_flows()
    snapshots = list(driver.iter_snapshots(engine))[10:20]
    payloads = [messages.encode_message(messages.MetricsUpdate("run", snapshot)) for snapshot in snapshots]
    aggregator = MetricsAggregator()
    start_time = time.process_time()
    for payload in payloads:
        for _ in range(100):
            aggregator.add_snapshot(messages.decode_reply(payload).snapshot)
    return (time.process_time() - start_time) / (100 * len(payloads))


def run_benchmark(round_count: int = 3) -> list[dict[str, str]]:
    names = [name for name in CASES if shutil.which("k6") or not name.startswith("k6")]
    samples = [{name: measure_throughput(name) for name in names} for _ in range(round_count)]
    rates = {name: median(sample[name] for sample in samples) for name in names}

    def format_speedup(name: str, peer: str) -> str:
        return f"{rates[name] / rates[peer]:.2f}" if peer in rates else "no k6"

    rows = [
        {
            "generator": name,
            "requests per CPU second": f"{rate:,.0f}",
            "times k6": format_speedup(name, "k6, PutItem over TLS" if "TLS" in name else "k6, PutItem"),
            "times Locust + boto3": format_speedup(name, "Locust + boto3, PutItem"),
        }
        for name, rate in rates.items()
    ]
    master_seconds = measure_master_seconds_per_snapshot()
    two_worker_speedup = format_speedup("harness, two workers and master", "harness, one worker and master")
    print(f"Two workers against one: {two_worker_speedup}")
    print(
        f"The master spends {master_seconds * 1000:.2f} ms per worker snapshot: "
        f"100 workers take {master_seconds * 100:.0%} of a core"
    )
    return rows
