"""Tests the line numbers and messages of scenario errors, and the limits on a scenario's size."""

import pytest

from harness.errors import ScenarioError
from harness.scenario.loader import ScenarioFile
from tests.scenario.support import SCENARIO_HEADER, get_load_error, load_scenario_text

PUT_FLOW = "flows:\n  f:\n    steps:\n      - put: {id: a}\n"


def format_step(text):
    """Return a flow in which the step `text` is on line 10."""
    return f"{PUT_FLOW}      - {text}\n"


def format_value(text):
    """Return a `values` section in which the value `text` is on line 7."""
    return f"values:\n  v: {text}\n"


@pytest.mark.parametrize(
    ("text", "line_number", "expected_message"),
    [
        ("flow: {}", 6, "unknown key 'flow'; did you mean 'flows'?"),
        ("probes:\n  share: 0.1\n  timout: 1s", 8, "probes: unknown key 'timout'; did you mean 'timeout'?"),
        ("probes:\n  share: 10", 7, "probes.share: Input should be less than or equal to 1"),
        ("load:\n  - {for: 1s, rate: 1}\n  - {for: 30, rate: 1}", 8, "'30' is not a duration: give a unit"),
        ("load:\n  - {rate: 1}", 7, "'for' is missing"),
        ("load:\n  - {for: 1s, rate: 2000000}", 7, "less than or equal to 1000000"),
        ("load:\n  - {for: 1s, rate: .inf}", 7, "load[0].rate"),
        ("name: again", 6, "'name' is given twice; it is also on line 2"),
        ("values: {a: [}", 6, "not valid YAML"),
        ("---\nformat: 1", 7, "a second YAML document"),
        ("rows: {a.csv: []}", 6, "rows belongs under values"),
        (format_value("!!python/object:os.system x"), 7, "is not supported"),
        (format_value("*nowhere"), 7, "*nowhere is undefined or recursive"),
        (format_value("&loop [*loop]"), 7, "*loop is undefined or recursive"),
        (format_value("#PROFILE"), 7, "'v' has no value; put text that starts with # in quotes"),
        (format_value("{other}"), 7, 'put the template in quotes: "{other}"'),
        (format_value("{unifrom: [1, 2]}"), 7, "did you mean 'uniform'?"),
        (format_value("{uniform: [2, 1]}"), 7, "lower bound of uniform must come first"),
        (format_value("{choice: [a, b], weights: [1]}"), 7, "2 choices but 1 weights"),
        (format_value("{choice: [a], weights: [0]}"), 7, "the weights are all 0"),
        (format_value("1" * 39), 7, "at most 38 digits"),
        (format_value("'{v}'"), 7, "defined in terms of itself"),
        (format_value("'{v'"), 7, "unmatched brace"),
        (format_value("1") + "  w: '{v!r:>9}'", 8, "only zero padding"),
        (format_value("1") + "  w: '{v.__class__}'", 8, "is not a row, map or item"),
        (format_value("{template: ten, as: N}"), 7, "'ten' is not a number"),
        (format_value("{template: '1e999', as: N}"), 7, "at most 38 digits"),
        (format_value("{set: [1, a]}"), 7, "all strings, all numbers or all binary"),
        (format_value("{bucket: 500ms}"), 7, "whole number of seconds"),
        ("values: {customer: 1}\n" + PUT_FLOW.replace("a}", "'{custmer}'}"), 10, "did you mean 'customer'?"),
        ("values: {v: null}\n" + PUT_FLOW.replace("a}", "'{v}'}"), 10, "key attribute 'id' is absent"),
        (format_step("put: {tag: a}"), 10, "key attribute 'id' is missing"),
        (format_step("put:\n          id: a\n          tag:"), 12, "'tag' has no value"),
        (format_step("updat: {}"), 10, "did you mean 'update'?"),
        (format_step("update: {set: {id: b}}"), 10, "an update cannot change"),
        (format_step("update: {set: {a: 1}, remove: [a]}"), 10, "'a' appears more than once"),
        (format_step("update: {add: {a: null}}"), 10, "added to 'a' is absent"),
        (format_step("{delete: {}, condition: {a: {begin_with: b}}}"), 10, "did you mean 'begins_with'?"),
        (format_step("query: {index: ByTags, key: {tag: a}}"), 10, "did you mean 'ByTag'?"),
        (format_step("query: {index: ByTag, key: {tag: {gt: a}}}"), 10, "an equality condition on 'tag'"),
        (format_step("query: {index: ByTag, key: {tag: a}, consistent: true}"), 10, "not support consistent reads"),
        (format_step("{batch: 26, put: {id: a}}"), 10, "less than or equal to 25"),
        (format_step("do: again") + "routines:\n  again: [{do: again}]", 12, "calls itself"),
        (PUT_FLOW.replace("put: {id: a}", "delete: {}"), 9, "so it needs a key"),
        (format_step("put: {id: a, email: b}") + "duplicates: {d: e-mail}", 11, "did you mean 'email'?"),
        ("thresholds:\n  indexes:\n    ByTug: {}", 8, "did you mean 'ByTag'?"),
        (format_step("count: lost") + "thresholds:\n  counters: {lots: 0}", 12, "did you mean 'lost'?"),
        ("designs:\n  a:\n    indexes: {ByTog: null}", 8, "did you mean 'ByTag'?"),
        ("designs:\n  a: {extends: [a]}", 7, "extends itself"),
        ("designs:\n  a: {extends: [2026]}\n  2027: {}", 7, "did you mean '2027'?"),
        (PUT_FLOW + "designs:\n  a:\n    flows: {g: null}", 12, "flows has no 'g' to remove"),
        (
            "values: {state: a, key: '{state}'}\ndesigns:\n  b:\n    values: {stat: b}",
            9,
            "nothing uses 'stat'; did you mean 'state'? (design b)",
        ),
        ("designs:\n  a:\n    indexes:\n      ByTag: {Projection: {ProjectionType: SOME}}", 9, "(design a)"),
    ],
)
def test_error_reports_line_number_and_cause(tmp_path, text, line_number, expected_message):
    message = get_load_error(tmp_path, text)
    assert message.startswith(f"{line_number}: ")
    assert expected_message in message


@pytest.mark.parametrize(
    ("parent_table", "expected_message"),
    [
        ("{GlobalSecondaryIndexes: 3}", "7: table.GlobalSecondaryIndexes must be a list of mappings"),
        ("{GlobalSecondaryIndexes: [{KeySchema: []}]}", "7: table.GlobalSecondaryIndexes must be a list of mappings"),
        ("{AttributeDefinitions: [id]}", "7: table.AttributeDefinitions must be a list of mappings"),
        ("{AttributeDefinitions: null}", "8: DynamoDB would reject this table"),
    ],
)
def test_invalid_table_override_of_a_parent_design_is_rejected(tmp_path, parent_table, expected_message):
    text = f"""
        designs:
          parent: {{table: {parent_table}}}
          child: {{extends: [parent], table: {{AttributeDefinitions: []}}, indexes: {{ByTag: null}}}}
    """
    assert get_load_error(tmp_path, text, "child").startswith(expected_message)


def test_invalid_table_definition_is_rejected(tmp_path):
    header = SCENARIO_HEADER.replace("{AttributeName: tag, AttributeType: S}", "")
    assert "3: DynamoDB would reject this table: " in get_load_error(tmp_path, "", header=header)


@pytest.mark.parametrize(
    ("content", "expected_pattern"),
    [
        (b"", "the file is empty"),
        (b"[1, 2]", "not a scenario"),
        (b"Resources: {}", "gsi-harness import"),
        (b"format: 2", "reads only `format: 1`"),
        (b"a:\n\tb: 1", "2: not valid YAML: .*indent with spaces"),
        (b"name: caf\xe9\n", "save the file as UTF-8"),
        (b"\x00\x01\x02", "is not text"),
    ],
)
def test_non_scenario_file_is_rejected(tmp_path, content, expected_pattern):
    path = tmp_path / "file.yaml"
    path.write_bytes(content)
    with pytest.raises(ScenarioError, match=expected_pattern):
        ScenarioFile.read(path)


def format_exponential_entries(base_value, template, levels=40):
    """Return YAML entries n0 (`base_value`) to n<levels>, each `template` with the previous entry's name for @."""
    lines = [f"  n0: {base_value}\n"]
    for level in range(levels):
        value = template.replace("@", f"n{level}")
        lines.append(f"  n{level + 1}: {value}\n")
    return "".join(lines)


EXPONENTIAL_ALIASES = "values:\n  a0: &a0 [x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)
)
DEEP_ALIASES = "values:\n  a0: &a0 x\n" + "".join(f"  a{n + 1}: &a{n + 1} [[[[*a{n}]]]]\n" for n in range(100))
WIDE_PUT = "[{put: {id: a, " + ", ".join(f"a{n}: 1" for n in range(100)) + "}}]"
LIMIT_CASES = {
    "size": ("#" * 2_000_001, "limit of 2 MB"),
    "aliases": (EXPONENTIAL_ALIASES, "more than 200,000 values"),
    "aliased text": (format_value("&t " + "x" * 400_000) + "  w: [" + "*t, " * 1000 + "]", "more than 200,000 values"),
    "nesting": (format_value("[" * 100), "nested more than 64 levels"),
    "nesting by aliases": (DEEP_ALIASES, "nested more than 64 levels"),
    "templates": ("values:\n" + format_exponential_entries("x", "'{@}{@}'"), "limit of 409,600 bytes"),
    "lists": ("values:\n" + format_exponential_entries("x", "['{@}', '{@}']"), "limit of 409,600 bytes"),
    "padding": (
        format_value("{pad: 400000}") + format_step("put: {id: a, b: '{v}', c: '{v}'}"),
        "limit of 409,600 bytes",
    ),
    "many pads": ("values:\n" + "".join(f"  p{n}: {{pad: 400000}}\n" for n in range(300)), "more than 100,000 values"),
    "routines": (
        format_step("do: n30") + "routines:\n" + format_exponential_entries("[]", "[{do: @}, {do: @}]", 30),
        "more than 10,000 steps",
    ),
    "wide routines": (
        format_step("do: n11") + "routines:\n" + format_exponential_entries(WIDE_PUT, "[{do: @}, {do: @}]", 11),
        "more than 100,000 values",
    ),
    "references": ("values:\n" + "".join(f"  n{n}: '{{n{n + 1}}}'\n" for n in range(99)), "more than 32 deep"),
    "nested references": (
        "values:\n" + "".join(f"  n{n}: {'[' * 25}'{{n{n + 1}}}'{']' * 25}\n" for n in range(30)) + "  n30: x",
        "nested too deeply",
    ),
}


@pytest.mark.parametrize("case_name", LIMIT_CASES)
def test_input_over_a_limit_is_rejected(tmp_path, case_name):
    text, expected_message = LIMIT_CASES[case_name]
    assert expected_message in get_load_error(tmp_path, text)


def test_emulator_settings_keep_their_types(tmp_path):
    settings = load_scenario_text(tmp_path, "emulator: {scale: 1.0, replicas: 1, throttle: false, lag: 5ms}").emulator
    assert [repr(setting) for setting in settings.values()] == ["1.0", "1", "False", "'5ms'"]
