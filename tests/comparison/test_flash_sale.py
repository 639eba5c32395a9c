import msgspec
import pytest

from harness.simulation.emulator_settings import build_emulator_settings
from harness.simulation.runner import simulate_design
from tests.comparison.scenarios import FLASH_SALE, compare_designs


@pytest.fixture(scope="module")
def comparison():
    return compare_designs(
        FLASH_SALE, "status", "sharded", "dated", "keys-only", "more-capacity", "no-index", "combined", seeds=[3]
    )


@pytest.fixture(scope="module")
def designs(comparison):
    return {design.name: design for design in comparison.designs}


def test_there_are_ten_designs_with_the_same_reader():
    assert [list(FLASH_SALE.resolve(design).readers) for design in FLASH_SALE.designs] == [["list pending orders"]] * 10


def test_combined_design_wins_and_hot_key_designs_fail(comparison, designs):
    assert comparison.winners == ["combined"]
    assert {name for name, design in designs.items() if design.passed} == {"combined", "sharded", "no-index"}
    assert [design.rank for design in comparison.designs] == sorted(design.rank for design in designs.values())
    assert comparison.verdict.startswith("combined is the best of the 3 designs")


def test_each_run_records_the_name_of_its_design(designs):
    assert [design.result.design for design in designs.values()] == list(designs)


def test_max_rates_match_calculated_values(designs):
    # PENDING gets a put and a delete for each order. The table gets 2.85 writes of 2 units, on 8 partitions.
    full_projection_rate = 1000 / (2 * 2)
    keys_only_rate = 1000 / 2
    table_rate = 8000 / (2.85 * 2)
    expected = dict.fromkeys(("status", "dated", "more-capacity"), full_projection_rate)
    expected |= {"keys-only": keys_only_rate, "no-index": table_rate, "combined": table_rate}
    assert {name: designs[name].max_rate for name in expected} == pytest.approx(expected, rel=0.02)


def test_write_amplification_and_cost_match_calculated_values(designs):
    table_units = 2.85 * 2
    order_units = 2.85
    for name, state_units in {"sharded": 4.7 * 2, "keys-only": 4.7, "combined": 2}.items():
        total_units = table_units + order_units + state_units
        assert designs[name].write_amplification == pytest.approx(total_units / table_units, rel=0.02)
        assert designs[name].cost_per_million == pytest.approx(total_units * 0.625, rel=0.02)


def test_design_metrics_include_read_fan_out_and_read_units(designs):
    assert [designs[name].read_fan_out for name in ("status", "keys-only", "combined", "sharded")] == [1, 2, 4, 8]
    # Eight full pages of 25 orders, although the scaled table could not fill them.
    assert designs["sharded"].read_units == pytest.approx(8 * 4.5, rel=0.1)
    assert designs["no-index"].read_units > 1000
    assert designs["no-index"].cost_per_million < designs["combined"].cost_per_million


def test_advice_reports_dated_and_more_capacity_designs_as_ineffective(comparison):
    (advice,) = [sentence for sentence in comparison.advice if "no better than status" in sentence]
    assert "dated sends" in advice
    assert "more-capacity sends" in advice
    assert any("needs 2,400 write units a second, and has 1,000" in sentence for sentence in comparison.advice)


def test_scaled_and_unscaled_runs_agree(comparison, designs):
    unscaled = simulate_design(FLASH_SALE.resolve("status"), seed=3)
    scaled = designs["status"]
    assert comparison.scale == 0.1
    assert scaled.accepted_share == pytest.approx(unscaled.writes.accepted_share, abs=0.03)
    assert scaled.lag_p99_ms == pytest.approx(unscaled.indexes["ByState"].lag_ms["p99"], rel=0.15)
    assert scaled.cost_per_million == pytest.approx(unscaled.cost.per_million_arrivals, rel=0.03)
    assert scaled.first_throttle_s == pytest.approx(unscaled.first_throttle_s, abs=1)
    assert max(period.requests for period in unscaled.timeline) < 4300


# With seed 7 two states share a partition.
@pytest.mark.parametrize("seed", [1, 2, 7])
def test_default_design_is_throttled_only_by_its_hot_index(seed):
    scenario = FLASH_SALE.resolve()
    settings = msgspec.structs.replace(build_emulator_settings(scenario, seed), scale=0.1)
    result = simulate_design(scenario, seed=seed, settings=settings)
    assert result.indexes["ByState"].lag_ms["p99"] > 3000
    assert 0.5 < result.writes.accepted_share < 0.9
    assert not result.table.throttled
    assert not result.indexes["ByOrder"].throttled
    assert scenario.thresholds is None
