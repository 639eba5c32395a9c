"""Test how the settings of a run describe auto scaling, events, retries and staged readers."""

import pytest
from msgspec.structs import replace

from harness.report.scenario_text import describe_table_update
from harness.scenario.model.capacity import TableUpdate
from tests.report.samples import build_index, get_sample_comparison, get_sample_result, replace_design

UNITS = {"ReadCapacityUnits": 10, "WriteCapacityUnits": 7200}
WRITE_SCALING = {"write": {"min_capacity": 5, "max_capacity": 4000}}
SECTIONS = {
    "auto_scaling": {"table": WRITE_SCALING, "indexes": {"ById": WRITE_SCALING}},
    "events": [{"at": "5m", "update_table": {"BillingMode": "PAY_PER_REQUEST"}}],
    "retry": {"preset": "standard", "deadline": "3s"},
    "readers": {"list open": {"load": [{"for": "1m", "rate": [2, 50]}], "scan": {}}},
}


def add_sections(result):
    return replace(result, resolved_scenario=result.resolved_scenario | SECTIONS)


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (
            {"BillingMode": "PROVISIONED", "ProvisionedThroughput": UNITS},
            "switch to provisioned capacity, set the table to 7,200 WCU and 10 RCU",
        ),
        ({"WarmThroughput": {"WriteUnitsPerSecond": 8000}}, "warm the table to 8,000 WCU"),
        ({"OnDemandThroughput": {"MaxReadRequestUnits": -1}}, "set the maximum of the table to unlimited RCU"),
        ({"GlobalSecondaryIndexUpdates": [{"Create": build_index("New", "id")}]}, "add index New"),
        (
            {
                "GlobalSecondaryIndexUpdates": [
                    {"Update": {"IndexName": name, "WarmThroughput": {"ReadUnitsPerSecond": 9}}} for name in "ABCDE"
                ]
            },
            "warm A to 9 RCU, warm B to 9 RCU, warm C to 9 RCU, and 2 more",
        ),
    ],
)
def test_describe_table_update(update, expected):
    assert describe_table_update(TableUpdate.model_validate(update)) == expected


def test_every_view_of_a_run_shows_the_settings_that_it_uses(render_run):
    result = get_sample_result("healthy")
    assert "for 4 s. Lag setting:" in render_run(result)
    assert (
        "Auto scaling: 5 to 4,000 WCU at 70% (the table, ById). Events: at 5 min, switch to on demand. "
        "Retries: standard preset, up to 4 attempts, deadline 3 s. Staged readers: list open, 2 to 50 reads a second."
    ) in render_run(add_sections(result))


def test_a_setting_that_differs_is_listed_by_design(render_comparison):
    comparison = get_sample_comparison()
    design = comparison.designs[0]
    text = render_comparison(replace_design(comparison, 0, result=add_sections(design.result)))
    assert f"Events: at 5 min, switch to on demand for {design.name}; none for " in text
