"""Tests reading sample data from CSV and JSON Lines files, and sampling its rows."""

from collections import Counter

import pytest

from harness.errors import ScenarioError
from harness.scenario import sample_data
from tests.scenario.support import generate_items, get_load_error

EXPECTED_ROWS = [{"name": {"S": "Zoë, Jr"}, "zip": {"S": "00123"}}, {"name": {"S": "Al"}}]


def write_and_read_rows(directory, content, file_name="people.csv"):
    (directory / file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return sample_data.read_rows(directory / file_name)


@pytest.mark.parametrize(
    "text",
    [
        'name,zip\n"Zoë, Jr",00123\nAl,\n',
        '\ufeffname,zip\r\n"Zoë, Jr",00123\r\nAl,',
        'name,zip\r"Zoë, Jr",00123\rAl,\r',
        "name;zip\nZoë, Jr;00123\nAl;\n",
        "sep=;\nname;zip\nZoë, Jr;00123\nAl;\n",
        "name\tzip\nZoë, Jr\t00123\nAl\t\n",
        "name|zip\nZoë, Jr|00123\nAl|\n",
        ' name , zip \n "Zoë, Jr", 00123 \nAl ,\n',
        '\n\nname,zip\n\n"Zoë, Jr",00123\n,\nAl,\n\n',
        'Our people\n\nname,zip\n"Zoë, Jr",00123\nAl,\n',
        'Our people,\n,\nname,zip\n"Zoë, Jr",00123\nAl,\n',
        ',name,zip,\n0,"Zoë, Jr",00123,\n1,Al,,\n',
        'name,zip\n"Zoë, Jr",00123\nname,zip\nAl,\n',
    ],
)
def test_csv_dialects_parse_to_the_same_rows(tmp_path, text):
    assert write_and_read_rows(tmp_path, text) == EXPECTED_ROWS


def test_single_column_cells_may_contain_delimiters(tmp_path):
    assert write_and_read_rows(tmp_path, "tags\na;b\nc\n") == [{"tags": {"S": "a;b"}}, {"tags": {"S": "c"}}]


def test_json_lines_preserve_types_and_precision(tmp_path):
    text = '{"n": 0.10000000000000000001, "s": "\u2028", "absent": null, "m": {"l": [true, null]}}\r\n\n'
    nested = {"M": {"l": {"L": [{"BOOL": True}, {"NULL": True}]}}}
    assert write_and_read_rows(tmp_path, text, "a.jsonl") == [
        {"n": {"N": "0.10000000000000000001"}, "s": {"S": "\u2028"}, "m": nested}
    ]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_pattern"),
    [
        ("a.csv", "a,b\n", "a.csv: the file has no data rows"),
        ("a.csv", "a,b\nx,2\nTotal,2\n", "a.csv:3: the last row looks like a total"),
        ("a.csv", "a,b,a\n1,2,3\n", "a.csv:1: two columns are named 'a'"),
        ("a.csv", "a,b\n1,2\n3\n", "a.csv:3: the row has 1 cells"),
        ("a.csv", "a,b\n1,2\n3,4,5\n", "a.csv:3: the row has more cells"),
        ("a.csv", 'a,b\n1,2\n3,"4\n', "a.csv:3: unexpected end of data"),
        ("a.csv", "a,b\n1," + "x" * 200_000, "a.csv:2: field larger"),
        ("a.csv", "a,b\né,1".encode("cp1252"), "save the file as UTF-8"),
        ("a.jsonl", '{"a": 1}\n[1]', "a.jsonl:2: each line must be one JSON object"),
        ("a.jsonl", '{"a": 1, "a": 2}', "'a' is given twice"),
        ("a.jsonl", '{"a": NaN}', "cannot store nan"),
        ("a.jsonl", '{"a": 1e999999}', "at most 38 digits"),
        ("a.jsonl", '{"a": "\\ud800"}', "surrogates"),
        ("a.jsonl", '{"a":' + "[" * 100_000, "a.jsonl:1: "),
    ],
    ids=lambda parameter: str(parameter)[:20],
)
def test_invalid_file_is_rejected(tmp_path, file_name, content, expected_pattern):
    with pytest.raises(ScenarioError, match=expected_pattern):
        write_and_read_rows(tmp_path, content, file_name)


def test_file_over_the_cell_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_data, "MAX_CELLS", 3)
    with pytest.raises(ScenarioError, match="more than 3 cells"):
        write_and_read_rows(tmp_path, "a,b\n1,2\n3,4\n")


def test_entire_rows_are_sampled_uniformly(tmp_path):
    write_and_read_rows(tmp_path, "name,age\nAl,30\nBo,\n")
    generated_items = generate_items(
        tmp_path, "n: 'N#{p.name}', a: {template: '{p.age}', as: N}", 2000, "{p: {rows: people.csv}}"
    )
    counts = Counter((item["n"]["S"], item.get("a", {}).get("N")) for item in generated_items)
    assert counts.keys() == {("N#Al", "30"), ("N#Bo", None)}
    assert counts["N#Bo", None] == pytest.approx(1000, abs=90)


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [("'{p.agee}'", "did you mean 'age'?"), ("{template: '{p.age}', as: N}", "'1,5' is not a number")],
)
def test_every_cell_of_a_column_is_validated_on_load(tmp_path, spec, expected_message):
    write_and_read_rows(tmp_path, "name;age\n" + "Al;30\n" * 5000 + "Bo;1,5\n")
    assert expected_message in get_load_error(tmp_path, f"values: {{p: {{rows: people.csv}}, v: {spec}}}")
