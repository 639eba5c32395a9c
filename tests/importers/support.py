"""Imports sources and reads the auto scaling of the written scenario."""

from pathlib import Path

from harness.importers.detection import import_file
from harness.importers.scenario_writer import format_scenario
from tests.scenario.support import load_scenario_text

TABLES_DIRECTORY = Path(__file__).parent / "tables"


def get_policies(auto_scaling):
    """Return (minimum, maximum, target) by a label such as "table write" or "ByStatus read"."""
    return {
        f"{name or 'table'} {direction}": (policy.min_capacity, policy.max_capacity, policy.target_utilization)
        for name, direction, policy in (auto_scaling.iter_policies() if auto_scaling else ())
    }


def import_policies(directory, path, selector=None, variables=None):
    """Return the policies in the scenario imported from `path`, and the notes as one string."""
    imported_table = import_file(path, selector, variables or {})
    scenario = load_scenario_text(directory, format_scenario(imported_table), header="")
    return get_policies(scenario.auto_scaling), "\n".join(imported_table.notes)


def import_text(directory, name, text, selector=None, variables=None):
    (directory / name).write_text(text)
    return import_policies(directory, directory / name, selector, variables)
