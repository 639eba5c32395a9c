"""Generates seeded scenarios with varied cost drivers, and runs them with the cost taken from the emulator."""

from math import ceil
from random import Random
from typing import NamedTuple

from harness.aws.write_guard import RUN_ID_ATTRIBUTE, OwnershipGuard
from harness.dynamodb.errors import DynamoError
from harness.dynamodb.schema import TableSchema
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.errors import CostLimitError
from harness.measure.cost_tracker import CostTracker
from harness.probes.sampling import NO_PROBES
from harness.scenario.model.scenario import Scenario
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.probe_planning import plan_probes
from tests.support.scenarios import build_index_spec, build_scenario_document, build_table_spec

RUN_ID = "20270101-120000-00000000"


def generate_steps(rng, item_bytes, allows_batches):
    body = {"pad": item_bytes}
    item = {"id": "k{n}", "state": {"choice": ["A", "B", "C"]}, "at": {"uuid": "v7"}, "body": body}
    new_item = item | {"id": {"uuid": "v4"}}
    key = {"id": "k{n}"}
    state_change = {"set": {"state": {"choice": ["A", "B", "D"]}}}
    query = {"index": "Index0", "key": {"state": "A"}, "limit": rng.choice([5, 50])}
    choices = [
        [{"put": new_item}],
        [{"put": item}],
        [{"put": item, "condition": {"id": {"exists": False}}}],
        [{"put": {"id": "k{n}"}, "condition": {"id": {"exists": False}}}],
        [{"update": {"key": key, **state_change}}],
        [{"update": {"key": key, **state_change}, "condition": {"state": "A"}}],
        [{"update": {"key": key, "set": {"extra": body}}}],
        [{"put": new_item}, {"wait": rng.choice(["1s", "3m"])}, {"update": state_change}, {"delete": {}}],
        [{"delete": {"key": key}, "condition": {"id": {"exists": True}}}],
        [{"get": {"key": key, "consistent": True}, "missing": [{"put": item}]}],
        [{"put": new_item}, {"query": query}],
        [
            {
                "transaction": [
                    {"update": {"key": key, "add": {"total": 1}}},
                    {"put": new_item | {"id": "g{n}"}, "condition": {"id": {"exists": False}}},
                ]
            }
        ],
        *([[{"batch": rng.choice([2, 10]), "put": new_item}]] if allows_batches else []),
    ]
    return rng.choice(choices)


def generate_scenario(seed, arrival_count, is_existing_table=False):
    rng = Random(seed)
    item_bytes = rng.choice([100, 900, [100, 6000], 20_000])
    key_count = max(2, round(arrival_count * rng.choice([0.002, 0.05, 0.5, 3])))
    key_range = rng.choice([{"uniform": [1, key_count]}, {"zipf": key_count}, {"sequence": 1, "cycle": key_count}])
    projections = rng.choices(["ALL", "KEYS_ONLY"], k=rng.randint(1, 3))
    indexes = [
        build_index_spec(f"Index{number}", projection=projection) for number, projection in enumerate(projections)
    ]
    flows = {
        f"flow{number}": {
            "weight": rng.choice([1, 10]),
            "steps": generate_steps(rng, item_bytes, not is_existing_table),
        }
        for number in range(rng.randint(1, 3))
    }
    seconds = rng.choice([2, 20])
    sections = {"table": build_table_spec(*indexes), "values": {"n": key_range}, "flows": flows, "probes": {}}
    if rng.random() < 0.6:
        item = {"id": "k{p}", "state": "A", "at": {"uuid": "v7"}, "body": {"pad": rng.choice([item_bytes, 12_000])}}
        sections["values"]["p"] = {"sequence": 1}
        sections["preload"] = {"count": ceil(min(key_count, arrival_count) * rng.choice([0.3, 1])), "put": item}
    if rng.random() < 0.3:
        read = rng.choice([{"query": {"index": "Index0", "key": {"state": "A"}}}, {"scan": {"limit": 20}}])
        sections["readers"] = {"reader": {"rate": rng.choice([10, 40]) / seconds, **read}}
    if not is_existing_table and rng.random() < 0.2:
        sections["duplicates"] = {"repeated_states": "state"}
    if not is_existing_table and rng.random() < 0.2:
        sections["table"]["WarmThroughput"] = {"WriteUnitsPerSecond": 4000 + rng.randint(1, 5)}
    return Scenario.model_validate(build_scenario_document(rate=arrival_count / seconds, seconds=seconds, **sections))


class MeteredRun(NamedTuple):
    result: object
    """None if the preload reached `max_cost`."""
    dollars: float
    """From the emulator's consumed units, plus the calculated cost of provisioned hours and warm throughput."""


def compute_cost(emulator, scenario, now):
    statistics = emulator.get_stats(now)["tables"]["Things"]
    resources = [statistics["table"], *statistics["indexes"].values()]
    definition = scenario.table.to_definition()
    capacity = definition.get("ProvisionedThroughput")
    warm_units = definition.get("WarmThroughput", {}).get("WriteUnitsPerSecond")
    dollars = (warm_units - (capacity["WriteCapacityUnits"] if capacity else 4000)) * 0.00065 if warm_units else 0
    if capacity:
        capacities = [
            resource["ProvisionedThroughput"] for resource in (definition, *definition["GlobalSecondaryIndexes"])
        ]
        hourly_dollars = sum(
            units["WriteCapacityUnits"] * 0.00065 + units["ReadCapacityUnits"] * 0.00013 for units in capacities
        )
        return dollars + hourly_dollars * ceil(now / 3600)
    return dollars + sum(
        resource_stats["consumed"]["write"] * 0.625e-6 + resource_stats["consumed"]["read"] * 0.125e-6
        for resource_stats in resources
    )


def delete_item(driver, request):
    while True:
        try:
            return driver.emulator.handle_request("DeleteItem", request, driver.server_time)
        except DynamoError as error:
            if error.code == "ConditionalCheckFailedException":
                return None
            assert error.code == "ThrottlingException"
            driver.sleep(1)


def run_metered_scenario(
    scenario,
    max_cost=None,
    *,
    is_existing_table=False,
    worker_count=1,
    max_item_units=1,
    throttle=False,
    round_trip=0.005,
    send_probes=False,
    foreign_numbers=(),
):
    """Run `scenario` from the table's creation to its cleanup, without checking the estimate against `max_cost`.

    An existing table starts with a large item that the run does not own for each of `foreign_numbers`.
    """
    emulator = Emulator(Settings(throttle=throttle))
    driver = SimulationDriver(emulator, round_trip)
    journal = {}
    guard = None
    initial_dollars = 0
    if is_existing_table:
        schema = TableSchema.parse(scenario.table.to_definition())
        guard = OwnershipGuard(schema, RUN_ID, lambda key: journal.setdefault(repr(key), key))
        emulator.handle_request("CreateTable", scenario.table.to_definition(), 0)
        for number in foreign_numbers:
            item = {"id": {"S": f"k{number}"}, "body": {"S": "x" * 300_000}}
            emulator.handle_request("PutItem", {"TableName": "Things", "Item": item}, 0)
        initial_dollars = compute_cost(emulator, scenario, 0)
    cost_tracker = CostTracker(
        scenario, driver.get_time, max_cost, is_existing_table=is_existing_table, max_item_units=max_item_units
    )
    sampling = plan_probes(scenario, 0.2) if send_probes else NO_PROBES
    try:
        result = run_simulation(
            driver, scenario, 1, sampling, worker_count=worker_count, cost_tracker=cost_tracker, guard=guard
        )
    except CostLimitError as error:
        assert "--max-cost" in str(error)
        result = None
    condition = {
        "ConditionExpression": f"{RUN_ID_ATTRIBUTE} = :run",
        "ExpressionAttributeValues": {":run": {"S": RUN_ID}},
    }
    for key in journal.values():
        delete_item(driver, {"TableName": "Things", "Key": key, **condition})
    if "ProvisionedThroughput" not in scenario.table.to_definition():
        driver.drain_indexes()
    return MeteredRun(result, compute_cost(emulator, scenario, driver.server_time) - initial_dollars)
