"""Small simulated runs and comparisons for the report tests. Each is cached, and every caller gets a deep copy."""

import json
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from harness.comparison.builder import ComparisonMetadata, compare_simulated
from harness.comparison.candidates import ScenarioOverrides, build_candidates
from harness.comparison.process_pool import ProcessPool
from harness.comparison.simulator import DesignSimulator
from harness.emulator.settings import Settings
from harness.measure.counters import IMMEDIATE_OUTCOMES
from harness.measure.findings import Finding
from harness.results.run import CapacityStats, IndexStats
from harness.scenario.loader import ScenarioFile
from harness.simulation.runner import simulate_design
from harness.units import QUANTILES

MARKUP = "<img src=x onerror=alert`1`></script>'\"&lt; **b** | _c_ ~e~ $f$ #1 @g www.h.io http://i.io"


def replace_index(record, name, **changes):
    """Return a copy of the result or design summary `record` with `changes` applied to the index `name`."""
    return replace(record, indexes=record.indexes | {name: replace(record.indexes[name], **changes)})


def replace_design(comparison, design_index, **changes):
    """Return a copy of `comparison` with `changes` applied to `comparison.designs[design_index]`."""
    designs = list(comparison.designs)
    designs[design_index] = replace(designs[design_index], **changes)
    return replace(comparison, designs=designs)


def _build_key_schema(*names):
    return [
        {"AttributeName": name, "KeyType": key_type} for name, key_type in zip(names, ("HASH", "RANGE"), strict=False)
    ]


def build_index(name, *key_names):
    return {"IndexName": name, "KeySchema": _build_key_schema(*key_names), "Projection": {"ProjectionType": "ALL"}}


def build_document(indexes=None, key="OPEN", reader="list open", **overrides):
    """Return a scenario of 100 writes a second for 4 s, all to one key of an index with a partition limit of 40 WCU."""
    indexes = [build_index("ByState", "state", "id"), build_index("ById", "id")] if indexes is None else indexes
    attributes = {key_element["AttributeName"] for index in indexes for key_element in index["KeySchema"]} | {"id"}
    table = {
        "TableName": "Tickets",
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": _build_key_schema("id"),
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in sorted(attributes)],
    }
    query = {"index": indexes[0]["IndexName"], "key": {"state": key}, "limit": 5} if indexes else None
    return {
        "format": 1,
        "name": "tickets",
        "table": table | ({"GlobalSecondaryIndexes": indexes} if indexes else {}),
        "values": {"id": {"uuid": "v4"}},
        "flows": {"open": {"steps": [{"put": {"id": "{id}", "state": key}}]}},
        "readers": {reader: {"rate": 10, "query": query}} if query else {},
        "load": [{"for": "4s", "rate": 100}],
        "probes": {"share": 0.5},
        "emulator": {"partition_write_units": 40, "index_buffer_units": 40, "lag": "20ms"},
    } | overrides


@contextmanager
def _create_scenario_file(scenario_document):
    with TemporaryDirectory() as directory:
        path = Path(directory, "scenario.yaml")
        path.write_text(json.dumps(scenario_document))
        yield ScenarioFile.read(path)


def simulate_document(scenario_document, send_probes=True, **settings):
    with _create_scenario_file(scenario_document) as scenario_file:
        scenario = scenario_file.resolve()
    return simulate_design(
        scenario, settings=Settings(seed=1).with_overrides(scenario.emulator | settings), send_probes=send_probes
    )


def _build_endpoint_result():
    result = get_sample_result("hot key")
    target = replace(result.target, kind="endpoint", endpoint="http://127.0.0.1:8000")
    return replace(result, target=target, emulator=None)


def _build_invalid_result():
    result = get_sample_result("failed threshold")
    return replace(result, valid=False, problems=["120 of 400 arrivals were dropped"], stopped_early="interrupted")


def _build_empty_result():
    result = simulate_document(build_document(load=[{"for": "1s", "rate": 0}], readers={}))
    return replace(result, timeline=[], seconds=0)


def _build_markup_result():
    result = simulate_document(
        build_document(key=MARKUP, reader=MARKUP, name=MARKUP, description=MARKUP, duplicates={MARKUP: "state"})
    )
    return replace(
        result,
        design=MARKUP,
        run=MARKUP,
        stopped_early=MARKUP,
        notes=[*result.notes, MARKUP, f"{MARKUP}!"],
        findings=[*result.findings, Finding("markup", "note", MARKUP), Finding("markup", "warning", f"{MARKUP}!")],
    )


def _build_unknown_index_result():
    """Return a result with an index that is not in the scenario: it has throttles, but no samples or timeline."""
    result = get_sample_result("hot key")
    result.indexes["Added"] = IndexStats(
        throttled={"IndexWriteProvisionedThroughputExceeded": 7},
        refused_writes=7,
        consumed=CapacityStats(0, 0),
        probe_consumed=CapacityStats(0, 0),
        immediate=dict.fromkeys(IMMEDIATE_OUTCOMES, 0),
        stale_read_rate=None,
        lag_ms=dict.fromkeys(QUANTILES),
        lag_samples=0,
        probes={},
        hot_keys=[],
    )
    result.timeline[1].throttled["Added"] = 7
    return result


def _build_twenty_index_result():
    indexes = [build_index(f"Index{number}", "state", "id") for number in range(20)]
    return simulate_document(build_document(indexes, load=[{"for": "2s", "rate": 70}], probes={"share": 0.1}))


def _build_long_name_result():
    return simulate_document(
        build_document([build_index("I" * 255, "state", "id")], key="k" * 200, reader="r" * 100, name="n" * 100)
    )


RESULT_FACTORIES = {
    "hot key": lambda: simulate_document(build_document()),
    "model": lambda: simulate_document(build_document(), send_probes=False),
    "long drain": lambda: simulate_document(
        build_document(), send_probes=False, partition_write_units=10, index_buffer_units=10_000
    ),
    "new index": _build_unknown_index_result,
    "healthy": lambda: simulate_document(build_document(thresholds={"accepted_share": 0.99}), throttle=False),
    "failed threshold": lambda: simulate_document(
        build_document(thresholds={"accepted_share": 0.99, "cost_per_million": 100})
    ),
    "invalid": _build_invalid_result,
    "probe timeout": lambda: simulate_document(build_document(probes={"share": 0.5, "timeout": "300ms"}), lag="2s"),
    "no probes": lambda: simulate_document(build_document(probes={"share": 0})),
    "no index": lambda: simulate_document(build_document(indexes=[])),
    "no request": _build_empty_result,
    "twenty indexes": _build_twenty_index_result,
    "an hour": lambda: simulate_document(build_document(load=[{"for": "1h", "rate": [0.02, 0.2]}], readers={})),
    "scaled": lambda: simulate_document(build_document(), scale=0.25),
    "endpoint": _build_endpoint_result,
    "long names": _build_long_name_result,
    "markup": _build_markup_result,
}


@cache
def _get_cached_result(name):
    return RESULT_FACTORIES[name]()


def get_sample_result(name):
    return deepcopy(_get_cached_result(name))


def compare_document(scenario_document, seeds=(1,)):
    with _create_scenario_file(scenario_document) as scenario_file:
        return compare_simulated(
            build_candidates(scenario_file, [], ScenarioOverrides()),
            DesignSimulator(ProcessPool(), seeds),
            ComparisonMetadata("20270104-120000-1a2b3c4d", "2027-01-04T12:00:00+00:00", []),
        )


@cache
def _get_cached_comparison():
    designs = {
        MARKUP: {"description": MARKUP},
        "sharded": {
            "values": {"part": {"shard": 16}},
            "flows": {"open": {"steps": [{"put": {"id": "{id}", "state": "OPEN#{part}"}}]}},
        },
        "no-index": {"indexes": {"ByState": None, "ById": None}, "readers": {"list open": None}},
    }
    load = [{"for": "3s", "rate": 80}]
    return compare_document(build_document(designs=designs, load=load, description=MARKUP), seeds=[1, 2])


def get_sample_comparison():
    """Return a comparison of three designs: a hot key (named MARKUP), the same with write sharding, and no index."""
    return deepcopy(_get_cached_comparison())
