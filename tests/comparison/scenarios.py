"""Small scenarios whose metrics can be calculated by hand."""

import json

from msgspec import structs

from harness.comparison.builder import ComparisonMetadata, compare_simulated
from harness.comparison.candidates import ScenarioOverrides, build_candidates
from harness.comparison.process_pool import ProcessPool
from harness.comparison.simulator import DesignSimulator
from harness.results.comparison import DesignMetrics
from harness.scenario.loader import ScenarioFile, find_scenario
from tests.support.scenarios import build_key_schema

FLASH_SALE = ScenarioFile.read(find_scenario("flash_sale"))


def write_events_scenario(directory, topic="news", *, size=10, table=None, index=None, steps=(), **sections):
    """Write and load a scenario in which each arrival puts one item, which the index ByTopic holds under `topic`."""
    topic_index = {
        "IndexName": "ByTopic",
        "KeySchema": build_key_schema("topic", "at"),
        "Projection": {"ProjectionType": "ALL"},
    }
    item = {"id": "{id}", "topic": topic, "at": {"timestamp": "iso"}, "body": {"pad": size}}
    document = {
        "format": 1,
        "name": "events",
        "table": {
            "TableName": "Events",
            "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in ("id", "topic", "at")],
            "KeySchema": build_key_schema("id"),
            "GlobalSecondaryIndexes": [topic_index | (index or {})],
            **(table or {}),
        },
        "values": {"id": {"uuid": "v4"}} | sections.pop("values", {}),
        "flows": {"publish": {"steps": [{"put": item}, *steps]}},
        "load": [{"for": "10s", "rate": 50}],
        **sections,
    }
    path = directory / "events.yaml"
    path.write_text(json.dumps(document))
    return ScenarioFile.read(path)


def build_provisioned(write_units, read_units=1000):
    return {"ProvisionedThroughput": {"ReadCapacityUnits": read_units, "WriteCapacityUnits": write_units}}


def build_load(*stages):
    """Return a load of `stages`, each given as (seconds, rate)."""
    return [{"for": f"{seconds}s", "rate": rate} for seconds, rate in stages]


def to_design_metrics(summary, **overrides):
    """Return the input of `rank_designs` that corresponds to `summary`, with `overrides` applied."""
    fields = {field.name: getattr(summary, field.name) for field in structs.fields(DesignMetrics)}
    return DesignMetrics(**fields | overrides)


def compare_designs(scenario_file, *designs, seeds=(1, 2), scale=None, shard_rate=None, **overrides):
    candidates = build_candidates(scenario_file, designs, ScenarioOverrides(**overrides))
    return compare_simulated(
        candidates,
        DesignSimulator(ProcessPool(), seeds, scale),
        ComparisonMetadata("20270104-120000-1a2b3c4d", "2027-01-04T12:00:00+00:00", []),
        shard_rate,
    )
