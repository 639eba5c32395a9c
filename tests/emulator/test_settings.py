import pytest
from pytest import approx

from harness.emulator.lag_distribution import parse_lag
from harness.emulator.model.histogram import LagHistogram
from harness.emulator.settings import Settings, describe_settings
from harness.errors import ConfigurationError
from tests.support.programs import ROOT


@pytest.mark.parametrize(
    ("text", "quantiles"),
    [
        ("0", {0: 0, 0.999: 0}),
        ("1.5s", {0: 1.5, 0.999: 1.5}),
        ("uniform:10ms,50ms", {0: 0.01, 0.5: 0.03}),
        ("lognormal:median=20ms,sigma=1", {0.5: 0.02, 0.841345: 0.02 * 2.71828}),
        ("lognormal:median=20ms, p99=300ms", {0.5: 0.02, 0.99: 0.3}),
        ("quantiles:p50=10ms,p99=1s", {0.25: 0.005, 0.5: 0.01, 0.99: 1, 0.9999: 1}),
        ("quantiles:p50=0,p90=0", {0.95: 0}),
        ("90% 5ms + 10% uniform:1s,2s", {0.899: 0.005, 0.95: 1.5}),
        ("0% 1s + 100% 2s + 0% 3s", {0: 2, 0.999: 2}),
    ],
)
def test_lag_distributions(text, quantiles):
    assert {level: parse_lag(text)(level) for level in quantiles} == approx(quantiles, rel=1e-4)


def test_overrides_take_text_or_typed_values():
    settings = Settings().with_overrides(
        {"lag": 0, "throttle": "false", "scale": "0.1", "burst_seconds": "2m", "seed": 7}
    )
    assert settings == Settings(lag="0", throttle=False, scale=0.1, burst_seconds=120, seed=7)


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("burst_second", 1, "did you mean 'burst_seconds'"),
        ("scale", 0, "scale"),
        ("scale", "nan", "scale"),
        ("throttle", "maybe", "bool"),
        ("lag", "200", "give a unit"),
        ("lag", "", "is not a lag"),
        ("lag", "auto", "is not a lag"),
        ("lag", "lognormal:median=1s", "sigma or p99"),
        ("lag", "quantiles:p90=1s,p50=2s", "ascending order"),
        ("table_lag", "50% 1s + 10% 2s", "add up to 100%"),
    ],
)
def test_invalid_settings_are_rejected(name, value, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message):
        Settings().with_overrides({name: value})


def test_an_overridden_setting_has_status_assumed():
    assert {row["name"]: row["status"] for row in describe_settings(Settings(lag="1s"))}["lag"] == "assumed"


def test_the_documentation_has_the_default_and_status_of_every_setting():
    lines = (ROOT / "docs/emulator.md").read_text().splitlines()
    documented_rows = [[cell.strip(" `") for cell in line.split("|")[1:4]] for line in lines]
    for row in describe_settings(Settings()):
        assert [row["name"], str(row["value"]).lower(), row["status"]] in documented_rows


def test_histogram_quantiles_are_within_half_a_percent():
    histogram = LagHistogram()
    assert histogram.compute_quantiles([0.5]) == [None]
    for number in range(1000):
        histogram.add(number**2 / 1000)
    assert histogram.compute_quantiles([0.001, 0.5, 0.99]) == approx([0, 499**2 / 1000, 989**2 / 1000], rel=0.005)
    assert histogram.get_cumulative_counts([0.0005, 0.1, 1e6]) == [1, 11, 1000]
