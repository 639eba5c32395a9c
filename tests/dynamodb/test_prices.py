import pytest

from harness.dynamodb.prices import Prices
from tests.emulator.support import make_index, make_provisioned, make_table

DEFAULT_WARM_THROUGHPUT = {"WarmThroughput": {"ReadUnitsPerSecond": 12_000, "WriteUnitsPerSecond": 4000}}


@pytest.mark.parametrize(
    ("definition", "expected_dollars"),
    [
        (make_table(**DEFAULT_WARM_THROUGHPUT), 0),
        (make_table(**make_provisioned(100, 100), **DEFAULT_WARM_THROUGHPUT), 4.082),
        (make_table(**make_provisioned(20_000, 9000), WarmThroughput={"WriteUnitsPerSecond": 9000}), 0),
        (make_table("pk", make_index("ByState", "st", WarmThroughput={"WriteUnitsPerSecond": 5000})), 0.65),
        (
            make_table(
                "pk",
                make_index("ByState", "st", **make_provisioned(2000, 4000), **DEFAULT_WARM_THROUGHPUT),
                **make_provisioned(1, 1),
            ),
            1.3,
        ),
        (make_table(WarmThroughput={"ReadUnitsPerSecond": 1, "WriteUnitsPerSecond": 5000}), 0.65),
    ],
)
def test_warm_throughput_is_charged_above_initial_value(definition, expected_dollars):
    assert Prices().get_warm_throughput_cost(definition) == pytest.approx(expected_dollars)
