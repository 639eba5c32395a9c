"""A known lag is measured for every kind of key name, key type, key schema and write operation."""

import json

import pytest

from harness.emulator.settings import Settings
from harness.simulation.runner import simulate_design
from tests.probes.support import get_outcomes
from tests.scenario.support import load_scenario_text

LAG_MS, ARRIVAL_COUNT = 80, 40

# The types by attribute, the table's key, and the index's partition and sort keys.
TABLES = {
    "reserved words": ({"name": "S", "status": "S", "timestamp": "N"}, ["name"], ["status"], ["timestamp"]),
    "punctuation": (
        {"#pk": "S", "a.b[0]": "S", "GSI1-PK": "S", ":s k#": "S"},
        ["#pk", "a.b[0]"],
        ["GSI1-PK"],
        [":s k#"],
    ),
    "numbers": ({"id": "N", "price": "N", "rank": "N"}, ["id"], ["price"], ["rank"]),
    "binary": ({"id": "B", "part": "B", "hash": "B", "order": "B"}, ["id", "part"], ["hash"], ["order"]),
    "no sort key": ({"id": "S", "größe": "S"}, ["id"], ["größe"], []),
    "multi-attribute": (dict(zip("iabcdefgh", "SSNBSNBSN", strict=True)), ["i"], list("abcd"), list("efgh")),
    "table key in the index": ({"id": "S", "owner": "S"}, ["id"], ["owner"], ["id"]),
}


def build_key_schema(partition_key, sort_key):
    key_groups = [(partition_key, "HASH"), (sort_key, "RANGE")]
    return [{"AttributeName": name, "KeyType": key_type} for names, key_type in key_groups for name in names]


def build_write_cases(attribute_types, key, partition_key):
    """Return, by write type, the flow's steps and the stale first reads that one arrival must cause."""
    # Several arrivals share each index key, and DynamoDB returns a number without its trailing zero.
    item = {name: "{n}" if name in key else "{group}.50" for name in attribute_types} | {"note": "first"}
    put, item_key, new_index_key = {"put": item}, dict.fromkeys(key, "{n}"), {partition_key[-1]: "-{group}.10"}

    def append_after_put(step):
        return [put, {"wait": "500ms"}, step]

    return {
        "put": ([put], {"missing": 1}),
        "overwrite": (append_after_put({"put": item | {"note": "second"}}), {"missing": 1, "outdated": 1}),
        "change": (append_after_put({"update": {"add": {"count": 1}}}), {"missing": 1, "outdated": 1}),
        "move": (append_after_put({"update": {"set": new_index_key}}), {"missing": 2, "ghost": 1}),
        "remove": (append_after_put({"update": {"remove": partition_key[:1]}}), {"missing": 1, "ghost": 1}),
        "delete": (append_after_put({"delete": {}}), {"missing": 1, "ghost": 1}),
        "batch": ([{"batch": 3, "put": item}], {"missing": 3}),
        "transaction": (
            append_after_put({"transaction": [{"delete": {"key": item_key}}, {"put": item | {key[0]: "-{n}"}}]}),
            {"missing": 2, "ghost": 1},
        ),
        "moving transaction": (
            append_after_put({"transaction": [{"update": {"set": new_index_key}}]}),
            {"missing": 2, "ghost": 1},
        ),
    }


@pytest.mark.parametrize("write_case", build_write_cases({}, ["id"], ["key"]))
@pytest.mark.parametrize("table_case", TABLES)
def test_a_known_lag_is_measured(tmp_path, table_case, write_case):
    attribute_types, key, partition_key, sort_key = TABLES[table_case]
    steps, expected_outcomes = build_write_cases(attribute_types, key, partition_key)[write_case]
    index = {"IndexName": "By-it.1", "KeySchema": build_key_schema(partition_key, sort_key)}
    document = {
        "format": 1,
        "name": "awkward",
        "table": {
            "TableName": "Awkward",
            "AttributeDefinitions": [
                {"AttributeName": name, "AttributeType": attribute_type}
                for name, attribute_type in attribute_types.items()
            ],
            "KeySchema": build_key_schema(key[:1], key[1:]),
            "GlobalSecondaryIndexes": [index | {"Projection": {"ProjectionType": "ALL"}}],
        },
        "values": {"n": {"sequence": 1}, "group": {"uniform": [1, 10]}},
        "flows": {"write": {"steps": steps}},
        "load": [{"for": "1s", "rate": ARRIVAL_COUNT}],
    }
    result = simulate_design(
        load_scenario_text(tmp_path, json.dumps(document), header=""),
        settings=Settings(lag=f"{LAG_MS}ms"),
        send_probes=True,
    )
    index_stats = result.indexes["By-it.1"]
    assert result.valid
    assert get_outcomes(index_stats) == {outcome: count * ARRIVAL_COUNT for outcome, count in expected_outcomes.items()}
    assert index_stats.lag_samples == ARRIVAL_COUNT * sum(expected_outcomes.values())
    assert index_stats.lag_ms["p50"] == pytest.approx(LAG_MS, rel=0.1)


def test_batch_deletes_count_as_ghost_reads(tmp_path):
    text = """
        values: {n: {sequence: 0, cycle: 100}}
        preload: {count: 100, put: {id: "{n}", tag: "{n}"}}
        flows: {purge: {steps: [{batch: 5, delete: {id: "{n}"}}]}}
        load: [{for: 1s, rate: 20}]
    """
    result = simulate_design(load_scenario_text(tmp_path, text), settings=Settings(lag=f"{LAG_MS}ms"), send_probes=True)
    index_stats = result.indexes["ByTag"]
    assert (index_stats.immediate["ghost"], index_stats.stale_read_rate) == (100, 1)
    assert index_stats.lag_ms["p50"] == pytest.approx(LAG_MS, rel=0.1)
