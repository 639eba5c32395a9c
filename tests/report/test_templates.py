"""Check the names in every template branch, including the branches that no sample report renders."""

import inspect
from importlib.resources import files

import pytest
from jinja2 import Environment, nodes

from harness.dynamodb.prices import Prices
from harness.report import axes, cells, comparison_tables, formatting, heatmap, index_cells, run_tables, svg, tiles
from harness.report.statements import Statement, Verdict
from harness.results import comparison, run

TEMPLATES = {
    path.name: Environment().parse(path.read_text(encoding="utf-8"))
    for path in files("harness.report").joinpath("templates").iterdir()
    if path.name.endswith((".html", ".jinja"))
}
GLOBAL_MODULES = {
    "comparison_tables": comparison_tables,
    "formatting": formatting,
    "heatmap": heatmap,
    "index_cells": index_cells,
    "run_tables": run_tables,
}
LOOP_ATTRIBUTES = {"index0", "last"}


def list_record_attributes():
    """Return the attribute names of all the classes whose instances reach a template."""
    classes = [str, dict, Prices, Statement, Verdict]
    for module in (axes, cells, comparison_tables, heatmap, svg, tiles, comparison, run):
        classes += [member for _, member in inspect.getmembers(module, inspect.isclass)]
    return {name for member in classes for name in (*dir(member), *getattr(member, "__dataclass_fields__", ()))}


@pytest.mark.parametrize("template_name", sorted(TEMPLATES))
def test_every_attribute_that_a_template_uses_exists(template_name):
    macro_template = TEMPLATES["macros.html" if template_name.endswith(".html") else "macros.md.jinja"]
    attributes_by_variable = {name: dir(module) for name, module in GLOBAL_MODULES.items()}
    attributes_by_variable["macros"] = [macro.name for macro in macro_template.find_all(nodes.Macro)]
    attributes_by_variable["loop"] = LOOP_ATTRIBUTES
    attributes_by_variable["result"] = dir(run.Result)
    attributes_by_variable["comparison"] = dir(comparison.Comparison)
    attributes_by_variable["design"] = dir(comparison.DesignSummary)
    record_attributes = list_record_attributes()
    for node in TEMPLATES[template_name].find_all(nodes.Getattr):
        variable = node.node.name if isinstance(node.node, nodes.Name) else None
        assert node.attr in attributes_by_variable.get(variable, record_attributes), f"line {node.lineno}"
