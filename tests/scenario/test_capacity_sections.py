"""Test the validation of `events` and `auto_scaling`, and their overrides in designs."""

import pytest

from harness import ScenarioError, load_scenario
from tests.support.events import build_add_index_event, build_drop_index_event, build_event
from tests.support.scenarios import build_capacity, build_index_spec, build_table_spec, write_scenario_file

POLICY = {"min_capacity": 5, "max_capacity": 50}
TABLE = build_table_spec(build_index_spec(**build_capacity(10)), **build_capacity(10))
AUTO_SCALING = {"table": {"write": POLICY}, "indexes": {"ByState": {"write": POLICY}}}
ADD_INDEX_EVENT = build_add_index_event(1, **build_capacity(10))


@pytest.mark.parametrize(
    ("sections", "expected_cause"),
    [
        ({"auto_scaling": {"table": {"write": POLICY | {"target_utilization": 70}}}}, "from 0.2 to 0.9, not 70"),
        ({"auto_scaling": {"table": {"write": POLICY | {"min_capacity": 51}}}}, "above max_capacity"),
        ({"auto_scaling": {"indexes": {"ByStat": {"write": POLICY}}}}, "did you mean 'ByState'"),
        ({"auto_scaling": AUTO_SCALING, "table": build_table_spec()}, "needs a provisioned table"),
        ({"events": [build_event(1)]}, "At least one of"),
        ({"events": [build_event(1, TableName="Production")]}, "unknown key 'TableName'"),
        ({"events": [build_event(1, **build_capacity(10))]}, "will not change"),
        ({"events": [build_event(2, **build_capacity(20))]}, "not within the load"),
        ({"events": [ADD_INDEX_EVENT, build_event(0, **build_capacity(20))]}, "in order of time"),
        ({"events": [build_event(1, **build_capacity(9 - step)) for step in range(5)]}, "too many decreases"),
        ({"events": [build_add_index_event(1)]}, "ProvisionedThroughput"),
        ({"events": [build_drop_index_event(1, "Missing")]}, "Index Missing"),
        ({"events": [build_event(1, WarmThroughput={"WriteUnitsPerSecond": 5})]}, "lower than current"),
        ({"events": [build_event(1, BillingMode="PAY_PER_REQUEST", **build_capacity(20))]}, "PAY_PER_REQUEST"),
        (
            {"events": [build_drop_index_event(0), build_add_index_event(1, "ByState", **build_capacity(10))]},
            "another name",
        ),
        (
            {
                "events": [ADD_INDEX_EVENT],
                "flows": {"find": {"steps": [{"query": {"index": "ByOwner", "key": {"owner": "x"}}}]}},
            },
            "a step cannot read ByOwner",
        ),
    ],
)
def test_an_invalid_section_is_rejected_with_its_line(tmp_path, sections, expected_cause):
    path = write_scenario_file(tmp_path, **{"table": TABLE, **sections})
    with pytest.raises(ScenarioError, match=rf"things.yaml:\d\d+: .*{expected_cause}"):
        load_scenario(path)


def test_designs_override_the_sections_and_drop_the_policies_of_what_they_remove(tmp_path):
    no_capacity = {"ProvisionedThroughput": None}
    designs = {
        "base": None,
        "plain": {"auto_scaling": None, "events": None, "thresholds": {"accepted_share": None}},
        "no-index": {"indexes": {"ByState": None}, "goals": {"accepted_share": 0.5}},
        "on-demand": {
            "table": {"BillingMode": "PAY_PER_REQUEST", **no_capacity},
            "indexes": {"ByState": no_capacity},
            "events": [],
        },
    }
    thresholds = {"accepted_share": 0.9, "served_share": 0.8}
    path = write_scenario_file(
        tmp_path,
        table=TABLE,
        auto_scaling=AUTO_SCALING,
        events=[ADD_INDEX_EVENT],
        thresholds=thresholds,
        designs=designs,
    )
    base, plain, no_index, on_demand = (load_scenario(path, design) for design in designs)

    assert (base.index_names, no_index.index_names) == (["ByState", "ByOwner"], ["ByOwner"])
    assert (plain.auto_scaling, plain.events, plain.thresholds.to_dict()) == (None, [], {"served_share": 0.8})
    assert [resource for resource, _, _ in no_index.auto_scaling.iter_policies()] == [""]
    assert no_index.goals.to_dict() == thresholds | {"accepted_share": 0.5}
    assert on_demand.auto_scaling is None
