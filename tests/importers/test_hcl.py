"""Tests the evaluation of Terraform expressions."""

import pytest

from harness.importers.context import ImportContext
from harness.importers.hcl import HclEvaluator
from harness.importers.hcl_syntax import parse_body
from harness.importers.unresolved import UnresolvedValueError


def evaluate_body(text):
    return HclEvaluator(ImportContext("main.tf", {})).evaluate_body(parse_body("main.tf", text), {})


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-(1 + 2) * 2", -6),
        ("!(1 == 2) && 1 != 2", True),
        ("true || data.a.b", True),
        ('join("-", toset(["b", "a", "b"]))', "a-b"),
        ("distinct(flatten([[1, [2]], 1]))", [1, 2]),
        ("{for key, value in {a = 1, b = 2} : upper(key) => value if value > 1}", {"B": 2}),
        ('[for name in ["a", "b"] : "x-${name}"][1]', "x-b"),
        ('try({a = 1}.b, "fallback")', "fallback"),
    ],
)
def test_expression_value(expression, expected):
    assert evaluate_body(f"value = {expression}")["value"] == expected


@pytest.mark.parametrize("expression", ["data.a.b", 'try(data.a.b, "fallback")', 'md5("a")'])
def test_unsupported_expression_is_unresolved(expression):
    assert isinstance(evaluate_body(f"value = {expression}")["value"], UnresolvedValueError)


@pytest.mark.parametrize("is_dynamic_first", [False, True])
def test_unresolved_dynamic_block_makes_all_blocks_of_its_type_unresolved(is_dynamic_first):
    blocks = ['attribute { name = "id" }', 'dynamic "attribute" {\n for_each = data.a.b\n content {}\n}']
    if is_dynamic_first:
        blocks.reverse()
    assert isinstance(evaluate_body("\n".join(blocks))["attribute"], UnresolvedValueError)
