import pytest

from harness.dynamodb.throughput import get_provisioned_units
from harness.errors import CostLimitError
from harness.measure.billing_plan import TEARDOWN_SECONDS
from harness.measure.cost import SECONDS_PER_HOUR
from harness.measure.cost_tracker import CostTracker
from tests.support.scenarios import build_capacity, build_index_spec, build_scenario, build_table_spec


def test_another_provisioned_hour_beyond_max_cost_raises_cost_limit_error():
    table = build_table_spec(build_index_spec(**build_capacity(100)), **build_capacity(100))
    scenario_model = build_scenario(table=table)
    hourly_dollars = scenario_model.effective_prices.get_hourly_cost(
        get_provisioned_units(scenario_model.table.to_definition())
    )
    now = 0
    tracker = CostTracker(scenario_model, lambda: now, max_cost=1.5 * hourly_dollars)

    now = SECONDS_PER_HOUR - TEARDOWN_SECONDS
    tracker.check_deadline()
    now += 1
    with pytest.raises(CostLimitError, match="--max-cost"):
        tracker.check_deadline()
