"""Tests the distributions, formats and types of generated values."""

import zlib
from collections import Counter
from decimal import Decimal
from itertools import batched
from math import sqrt
from uuid import RFC_4122, UUID

import pytest

from harness.scenario.workload.rng import ArrivalNumbering, create_zipf_sampler
from tests.scenario.support import NOW, generate_items, generate_values

SAMPLE_COUNT = 10_000


def assert_frequencies(values, expected):
    counts = Counter(values)
    assert counts.keys() == expected.keys()
    for value, probability in expected.items():
        standard_error = sqrt(probability * (1 - probability) / len(values))
        assert abs(counts[value] / len(values) - probability) < 4 * standard_error


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("{uniform: [-1, 2]}", dict.fromkeys(["-1", "0", "1", "2"], 1 / 4)),
        ("{uniform: [0.98, 1.0]}", dict.fromkeys(["0.98", "0.99", "1.00"], 1 / 3)),
        ("{zipf: 3}", {"1": 6 / 11, "2": 3 / 11, "3": 2 / 11}),
        ("{zipf: 2, skew: 2}", {"1": 4 / 5, "2": 1 / 5}),
        ("{zipf: 2, skew: 0}", {"1": 1 / 2, "2": 1 / 2}),
        ("{choice: [a, b, never, 3], weights: [7, 2, 0, 1]}", {"a": 0.7, "b": 0.2, "3": 0.1}),
        ("{choice: [a, null]}", {"a": 0.5, None: 0.5}),
        ("{shard: 3}", dict.fromkeys("012", 1 / 3)),
        ("{pad: [0, 2]}", dict.fromkeys(["", "x", "xx"], 1 / 3)),
        ("{template: a, absent: 0.3}", {"a": 0.7, None: 0.3}),
        ("{choice: [a, b], absent: 0.5}", {"a": 0.25, "b": 0.25, None: 0.5}),
    ],
)
def test_values_follow_their_distribution(tmp_path, spec, expected):
    assert_frequencies(generate_values(tmp_path, spec, SAMPLE_COUNT), expected)


@pytest.mark.parametrize("skew", [0, 0.5, 1, 1.2, 3])
def test_zipf_tail_approximation_matches_the_exact_sum(skew):
    weights = [rank**-skew for rank in range(1, 50_001)]
    total = sum(weights)
    get_rank = create_zipf_sampler(50_000, skew)
    for quantile in (0.0, 0.3, 0.7, 0.9, 0.99, 1 - 2**-53):
        rank = get_rank(quantile)
        assert sum(weights[: rank - 1]) / total - 1e-6 <= quantile <= sum(weights[:rank]) / total + 1e-6


def test_values_are_independent_within_and_across_arrivals(tmp_path):
    generated_items = generate_items(tmp_path, "a: {shard: 3}, b: {shard: 3}", SAMPLE_COUNT)
    expected = dict.fromkeys([a + b for a in "012" for b in "012"], 1 / 9)
    assert_frequencies([item["a"]["N"] + item["b"]["N"] for item in generated_items], expected)
    item_pairs = batched(generated_items, 2, strict=True)
    assert_frequencies([first["a"]["N"] + second["a"]["N"] for first, second in item_pairs], expected)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("{sequence: 5}", "56789"),
        ("{sequence: 1, repeat: 2}", "11223"),
        ("{sequence: 1, cycle: 3}", "12312"),
        ("{sequence: 0, repeat: 2, cycle: 2}", "00110"),
    ],
)
def test_sequence_applies_repeat_and_cycle(tmp_path, spec, expected):
    assert generate_values(tmp_path, spec, 5) == list(expected)


def test_batches_leave_no_gaps_in_ordinals():
    numbering = ArrivalNumbering(preload_count=2, stride=4)
    assert [numbering.get_ordinal(number) for number in (0, 1, 2, 6, 10)] == [0, 1, 2, 3, 4]
    assert [numbering.get_ordinal(number) for number in (3, 4, 5, 7, 8, 9)] == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("version", [4, 7])
def test_uuids_are_well_formed_and_distinct(tmp_path, version):
    uuids = [UUID(text) for text in generate_values(tmp_path, f"{{uuid: v{version}}}", SAMPLE_COUNT)]
    assert len(set(uuids)) == SAMPLE_COUNT
    assert {(uuid.version, uuid.variant) for uuid in uuids} == {(version, RFC_4122)}
    assert version == 4 or {uuid.int >> 80 for uuid in uuids} == {int(NOW * 1000)}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("{timestamp: iso}", {"S": "2027-01-15T08:02:03.456789Z"}),
        ("{timestamp: seconds}", {"N": "1800000123"}),
        ("{timestamp: millis}", {"N": "1800000123456"}),
        ("{timestamp: micros}", {"N": "1800000123456789"}),
        ("{bucket: 1m}", {"S": "2027-01-15T08:02:00"}),
        ("{bucket: 1d, format: '%Y%m%d', as: N}", {"N": "20270115"}),
        ("{pad: 3}", {"S": "xxx"}),
        ("{template: hé, as: B}", {"B": "aMOp"}),
        ("{number: 12, as: S}", {"S": "12"}),
        ("{const: null}", {"NULL": True}),
        ("'{n}'", {"N": "42"}),
        ("'A#{n:05}%s{{}}'", {"S": "A#00042%s{}"}),
        ("'{n}{n}%'", {"S": "4242%"}),
        ("'{m.inner}'", {"BOOL": True}),
        ("[1, a, null]", {"L": [{"N": "1"}, {"S": "a"}]}),
        ("{map: {a: 1, b: null}}", {"M": {"a": {"N": "1"}}}),
        ("{set: [1, 1.0, 2]}", {"NS": ["1.0", "2"]}),
        ("{shard: 10, of: 'order-{n}'}", {"N": str(zlib.crc32(b"order-42") % 10)}),
        ("'a{nothing}'", None),
    ],
)
def test_deterministic_spec_generates_expected_value(tmp_path, spec, expected):
    (item,) = generate_items(tmp_path, f"v: {spec}", values="{n: 42, m: {map: {inner: true}}, nothing: null}")
    assert item.get("v") == expected


def test_a_named_value_is_generated_once_per_arrival(tmp_path):
    generated_items = generate_items(tmp_path, "a: '{n}', b: 'x{n}'", 50, values="{n: {uniform: [1, 1000000]}}")
    assert all(item["b"]["S"] == "x" + item["a"]["N"] for item in generated_items)
    assert len({item["a"]["N"] for item in generated_items}) == 50


def test_a_key_attribute_takes_its_defined_type(tmp_path):
    assert generate_items(tmp_path, "tag: 1.50")[0]["tag"] == {"S": "1.50"}


def test_uniform_stays_within_38_digit_bounds(tmp_path):
    low, high = 10**37, 10**37 + 9
    values = generate_values(tmp_path, f"{{uniform: [{low}, {high}]}}", 200)
    assert {Decimal(text) for text in values} == set(range(low, high + 1))


@pytest.mark.parametrize(
    ("scalar", "expected"),
    [
        *((text, {"S": text}) for text in ("no", "NO", "yes", "on", "off", "y", "2027-01-04", "12:30", "007", "0x1F")),
        *((text, {"S": text}) for text in ("1e3", "1_000", ".inf", ".nan", "+1", "-0", "1.2.3", "tRue", "=")),
        *((text, {"N": text}) for text in ("1.10", "0.1", "-5", "12345678901234567890123456789012345678")),
        ("0.12345678901234567890123", {"N": "0.12345678901234567890123"}),
        ("'12'", {"S": "12"}),
        ("!!str 12", {"S": "12"}),
        ("'null'", {"S": "null"}),
        ("true", {"BOOL": True}),
    ],
)
def test_yaml_scalars_are_not_coerced(tmp_path, scalar, expected):
    assert generate_items(tmp_path, f"v: {scalar} ")[0]["v"] == expected
