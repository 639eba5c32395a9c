import pytest

from harness import options
from harness.errors import ConfigurationError


@pytest.mark.parametrize(
    ("parser", "value", "expected"),
    [
        (options.RATE, ".5", 0.5),
        (options.RATE, "1e3", 1000),
        (options.RATE, 7, 7),
        (options.DURATION, "60", 60),
        (options.DURATION, "1m30s", 90),
        (options.DURATION, 2.5, 2.5),
        (options.SEED, "10.0", 10),
        (options.SEED, 2**63 - 2, 2**63 - 2),
        (options.PORT, "0", 0),
        (options.RATIO, None, None),
    ],
)
def test_valid_value_is_converted(parser, value, expected):
    assert parser.parse("--option", value) == expected


@pytest.mark.parametrize("parser", [options.RATE, options.DURATION, options.SEED, options.RATIO, options.DOLLARS])
@pytest.mark.parametrize("value", ["", "nan", "inf", "-1", "1e999999999", "1,5", "5 parsecs", True, [1]])
def test_invalid_value_is_rejected_with_the_option_name(parser, value):
    with pytest.raises(ConfigurationError, match=r"^--option: expected .*, got "):
        parser.parse("--option", value)
