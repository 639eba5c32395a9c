"""Builds a small scenario, and its parts, for tests to vary."""

import json

from harness.scenario.model.scenario import Scenario


def build_key_schema(*names):
    return [
        {"AttributeName": name, "KeyType": key_type} for name, key_type in zip(names, ("HASH", "RANGE"), strict=False)
    ]


def build_index_spec(name="ByState", keys=("state", "at"), projection="ALL", **overrides):
    return {
        "IndexName": name,
        "KeySchema": build_key_schema(*keys),
        "Projection": {"ProjectionType": projection},
        **overrides,
    }


def build_table_spec(*indexes, **overrides):
    indexes = indexes or [build_index_spec()]
    names = dict.fromkeys(["id", *(element["AttributeName"] for index in indexes for element in index["KeySchema"])])
    return {
        "TableName": "Things",
        "KeySchema": build_key_schema("id"),
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in names],
        "GlobalSecondaryIndexes": list(indexes),
        **overrides,
    }


def build_capacity(write_units):
    return {"ProvisionedThroughput": {"ReadCapacityUnits": 1000, "WriteCapacityUnits": write_units}}


def build_put_step(**attributes):
    return {"put": {"id": {"uuid": "v4"}, "state": "NEW", "at": {"uuid": "v7"}, **attributes}}


def build_update_step(**attributes):
    return {"update": {"set": attributes}}


def build_scenario_document(*steps, rate=100, seconds=2, **sections):
    return {
        "format": 1,
        "name": "things",
        "table": build_table_spec(),
        "flows": {"thing": {"steps": list(steps or [build_put_step()])}},
        "load": [{"for": f"{seconds}s", "rate": rate}],
        "probes": {"share": 1},
        **sections,
    }


def build_scenario(*steps, **sections):
    return Scenario.model_validate(build_scenario_document(*steps, **sections))


def write_scenario_file(directory, *steps, **sections):
    path = directory / "things.yaml"
    path.write_text(json.dumps(build_scenario_document(*steps, **sections), indent=1))
    return path
