from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.dynamodb.capacity import compute_read_units, compute_write_units
from harness.dynamodb.validation.items import normalize_item, validate_number
from harness.dynamodb.values import are_items_equal, get_item_size, get_number_size, get_value_size


@pytest.mark.parametrize(
    ("value", "expected_size"),
    [
        ({"S": "é😀a"}, 7),
        ({"B": "AAE="}, 2),
        ({"BOOL": False}, 1),
        ({"NULL": True}, 1),
        ({"N": "0"}, 1),
        ({"N": "1"}, 2),
        ({"N": "100"}, 2),
        ({"N": "1.5"}, 3),
        ({"N": "-1.5"}, 4),
        ({"N": "123456"}, 4),
        ({"N": "3.14159"}, 5),
        ({"N": "1E125"}, 2),
        ({"L": []}, 3),
        ({"L": [{"S": "ab"}, {"NULL": True}]}, 8),
        ({"M": {"key": {"S": "ab"}}}, 9),
        ({"SS": ["a", "bc"]}, 3),
        ({"NS": ["1", "1.5"]}, 5),
    ],
)
def test_value_size(value, expected_size):
    assert get_value_size(value) == expected_size
    assert normalize_item({"é": value})[1] == get_item_size({"é": value}) == expected_size + 2


@given(st.integers(-(10**37), 10**37), st.integers(-45, 45))
def test_number_normalization_preserves_value_and_size(digits, exponent):
    text = f"{digits}e{exponent}"
    canonical = validate_number(text)
    assert Decimal(canonical) == Decimal(text)
    assert validate_number(canonical) == canonical
    assert get_number_size(canonical) == get_number_size(text)


def test_equality_ignores_number_format_and_set_order():
    assert are_items_equal({"a": {"NS": ["1", "2.0"]}}, {"a": {"NS": ["2", "1"]}})
    assert not are_items_equal({"a": {"L": [{"N": "1"}]}}, {"a": {"L": [{"S": "1"}]}})


def test_capacity_units_round_up():
    assert [compute_write_units(size) for size in (0, 1024, 1025)] == [1, 1, 2]
    assert [compute_read_units(size, False) for size in (0, 4096, 4097, 16_000)] == [0.5, 0.5, 1, 2]
