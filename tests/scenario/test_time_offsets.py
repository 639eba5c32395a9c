"""Tests the `offset` of timestamps and time buckets."""

import json
from datetime import UTC, datetime, timedelta
from statistics import fmean

import pytest
from jsonschema import Draft202012Validator

from harness.scenario.model.scenario import Scenario
from harness.scenario.schema import format_schema
from harness.scenario.shrinking import shrink_scenario
from harness.scenario.yaml_parser import read_yaml
from tests.scenario.support import (
    NOW,
    generate_items,
    generate_values,
    get_load_error,
    load_scenario_text,
    simulate_yaml,
    write_scenario,
)

NOW_UTC = datetime.fromtimestamp(NOW, UTC)


@pytest.mark.parametrize(
    ("offset", "delta"),
    [
        ("15m", timedelta(minutes=15)),
        ("+5m", timedelta(minutes=5)),
        ("-1h30m", -timedelta(hours=1, minutes=30)),
        ("'-250ms'", -timedelta(milliseconds=250)),
        ("3660d", timedelta(days=3660)),
        ("0", timedelta()),
    ],
)
def test_offset_is_added_to_the_current_time(tmp_path, offset, delta):
    attributes = ", ".join(f"{unit}: {{timestamp: {unit}, offset: {offset}}}" for unit in ("iso", "seconds", "millis"))
    (item,) = generate_items(tmp_path, attributes)
    expected_time = NOW_UTC + delta
    assert abs(datetime.fromisoformat(item["iso"]["S"]) - expected_time) <= timedelta(microseconds=1)
    assert item["seconds"] == {"N": str(int(expected_time.timestamp()))}
    assert item["millis"] == {"N": str(int(expected_time.timestamp() * 1000))}


@pytest.mark.parametrize(
    ("spec", "expected_bucket"),
    [
        # NOW is 2027-01-15T08:02:03Z.
        ("bucket: 1d, format: '%Y-%m-%d', offset: -1d", "2027-01-14"),
        ("bucket: 1h, offset: -2m", "2027-01-15T08:00:00"),
        ("bucket: 1h, offset: -3m", "2027-01-15T07:00:00"),
        ("bucket: 1h, offset: 58m", "2027-01-15T09:00:00"),
    ],
)
def test_bucket_contains_the_offset_time(tmp_path, spec, expected_bucket):
    assert generate_values(tmp_path, f"{{{spec}}}") == [expected_bucket]


@pytest.mark.parametrize("bounds", ["[-1m, 3m]", "[3m, -1m]"])
def test_offset_range_is_uniform_and_independent_of_other_values(tmp_path, bounds):
    spec = f"{{timestamp: millis, offset: {bounds}}}"
    items = generate_items(tmp_path, f"a: {spec}, b: {spec}", 2000)
    offsets = [int(item["a"]["N"]) / 1000 - NOW for item in items]
    assert (min(offsets), max(offsets)) == (pytest.approx(-59.5, abs=0.501), pytest.approx(179.5, abs=0.501))
    # The standard error of the mean is 240 / sqrt(12 * 2000) = 1.5 s.
    assert fmean(offsets) == pytest.approx(60, abs=6)
    assert fmean(int(item["a"]["N"]) < int(item["b"]["N"]) for item in items) == pytest.approx(0.5, abs=0.05)


def test_bucket_range_covers_each_bucket(tmp_path):
    days = generate_values(tmp_path, "{bucket: 1d, format: '%d', offset: [-3d, 0]}", 200)
    assert set(days) == {"12", "13", "14", "15"}


@pytest.mark.parametrize(("wait", "is_expired"), [("19m", False), ("21m", True)])
def test_offsets_apply_in_items_filters_and_conditions(tmp_path, wait, is_expired):
    text = f"""
        values: {{id: {{uuid: v4}}}}
        flows:
          f:
            steps:
              - put: {{id: '{{id}}', expires_at: {{timestamp: seconds, offset: 15m}}}}
              - wait: {wait}
              - query:
                  key: {{id: '{{id}}'}}
                  filter: &old {{expires_at: {{lt: {{timestamp: seconds, offset: -5m}}}}}}
                found: [{{count: found}}]
              - {{delete: {{}}, condition: *old}}
    """
    result = simulate_yaml(tmp_path, text, rate=5)
    assert (result.counters["found"], result.flows["f"].completed) == (5 * is_expired, 5 * is_expired)


@pytest.mark.parametrize(
    ("spec", "expected_cause"),
    [
        ("timestamp: iso, offset: -5", "'-5' is not a time offset: give a duration with a unit, as in 15m or -1h30m"),
        ("timestamp: iso, offset: --5m", "'--5m' is not a time offset"),
        ("timestamp: iso, offset: 1h-5m", "'1h-5m' is not a time offset"),
        ("timestamp: iso, offset: null", "is not a time offset"),
        ("bucket: 1h, offset: -3661d", "a time offset can be at most 3,660 days in either direction"),
        ("bucket: 1h, offset: [1s, 2s, 3s]", "at most 2 items"),
        ("uuid: v7, offset: 1s", "unknown key 'offset'"),
    ],
)
def test_invalid_offset_is_reported_at_its_line(tmp_path, spec, expected_cause):
    message = get_load_error(tmp_path, f"values:\n  a: 1\n  at: {{{spec}}}")
    assert message.startswith("8: values.at")
    assert expected_cause in message


def test_offsets_match_the_schema_and_round_trip(tmp_path):
    text = """
        values:
          a: {timestamp: iso, offset: -1h30m}
          b: {timestamp: micros, offset: [-1us, +3660d]}
          c: {bucket: 1d, offset: [-0s, 0]}
          d: {timestamp: iso}
    """
    validator = Draft202012Validator(json.loads(format_schema()))
    scenario = load_scenario_text(tmp_path, text)
    data = scenario.to_dict()
    assert validator.is_valid(read_yaml(write_scenario(tmp_path, text)))
    assert validator.is_valid(data)
    assert not validator.is_valid(data | {"values": {"a": {"timestamp": "iso", "offset": "-5"}}})
    assert data["values"]["d"] == {"timestamp": "iso"}
    offsets = [spec.offset for spec in Scenario.model_validate(data).values.values()]
    assert offsets == [(-5400, -5400), (-1e-6, 3660 * 86400), (0, 0), (0, 0)]


@pytest.mark.parametrize(("offset", "expected_seconds"), [("15m", 3600), ("0", 600)])
def test_scaled_sample_keeps_its_duration_if_a_value_has_an_offset(tmp_path, offset, expected_seconds):
    text = f"""
        flows: {{f: {{steps: [{{put: {{id: {{uuid: v4}}, expires_at: {{timestamp: seconds, offset: {offset}}}}}}}]}}}}
        load: [{{for: 1h, rate: 100}}]
    """
    profile = shrink_scenario(load_scenario_text(tmp_path, text), 0.01, 0.01).scenario.load_profile
    assert (profile.seconds, profile.arrival_count) == pytest.approx((expected_seconds, 3600))
