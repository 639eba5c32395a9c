"""Tests the installed pytest plugin in projects that may have their own module named `harness`."""

import json
import os
import subprocess
import sys

import pytest

from tests.emulator.support import make_index, make_table, to_wire

FIXTURE_TESTS = f"""
import sys, boto3, pytest

def count_orders():
    return boto3.client("dynamodb").scan(TableName="orders", IndexName="ByState")["Count"]

def test_hold(gsi_emulator):
    assert "locust" not in sys.modules
    dynamodb = boto3.client("dynamodb")
    assert dynamodb.meta.endpoint_url == gsi_emulator.url
    dynamodb.create_table(**{json.dumps(make_table("pk", make_index("ByState", "st")))})
    with gsi_emulator.held("orders", "ByState"):
        dynamodb.put_item(TableName="orders", Item={to_wire(pk="a", st="NEW")})
        assert count_orders() == 0
    assert count_orders() == 1
    assert gsi_emulator.stats()["tables"]["orders"]["writes_accepted"] == 1
    # Error paths must not depend on a lazy import of a shadowed package either.
    with pytest.raises(Exception, match="Table: missing not found"):
        gsi_emulator.hold("missing", "ByState")
    with pytest.raises(Exception, match="did you mean 'throttle'"):
        gsi_emulator.settings.with_overrides(dict(throtle=True))

@pytest.mark.gsi_emulator(lag="1h", split_after_seconds="30s")
def test_settings(gsi_emulator):
    assert (gsi_emulator.settings.lag, gsi_emulator.settings.split_after_seconds) == ("1h", 30)
    assert boto3.client("dynamodb").meta.endpoint_url == gsi_emulator.url
    assert gsi_emulator.client().list_tables()["TableNames"] == []
"""
NO_IMPORT_TEST = """
import sys

def test_nothing_is_imported(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("gsi_emulator")
    assert not {"harness", "boto3", "msgspec"} & sys.modules.keys()
"""
PACKAGE_TEST = """
def test_the_package_is_imported_once(gsi_emulator):
    from harness.emulator.testing import EmulatorEndpoint
    assert isinstance(gsi_emulator, EmulatorEndpoint)
"""
LATE_IMPORT_TEST = """
def test_the_project_imports_its_own_module(gsi_emulator):
    import harness
    assert harness.OWNER == "project"
"""
EARLY_IMPORT_TEST = """
import harness.errors as errors_at_collection

def test_the_project_keeps_its_own_modules(gsi_emulator):
    from harness import errors
    assert errors is errors_at_collection is sys.modules["harness.errors"]
    assert errors.OWNER == "project"
"""


def run_pytest(project_directory, test_source, module_paths):
    """Run `test_source` with our entry point as the only plugin, and return pytest's output."""
    for module_path in module_paths:
        (project_directory / module_path).parent.mkdir(exist_ok=True)
        (project_directory / module_path).write_text('OWNER = "project"')
    (project_directory / "test_project.py").write_text(test_source)
    command = [sys.executable, "-m", "pytest", "-p", "gsi_emulator", "--strict-markers"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(project_directory)}
    process = subprocess.run(command, cwd=project_directory, env=environment, capture_output=True, text=True)
    return process.stdout + process.stderr


@pytest.mark.parametrize("module_paths", [[], ["harness.py"], ["harness/__init__.py"]])
def test_the_plugin_imports_nothing_until_the_fixture_is_used(tmp_path, module_paths):
    output = run_pytest(tmp_path, NO_IMPORT_TEST, module_paths)
    assert "1 passed in" in output, output


@pytest.mark.parametrize(
    ("module_paths", "import_test"),
    [
        ([], PACKAGE_TEST),
        (["harness.py"], LATE_IMPORT_TEST),
        (["harness/__init__.py", "harness/errors.py"], EARLY_IMPORT_TEST),
    ],
    ids=["not shadowed", "shadowed by a module", "shadowed by a package"],
)
def test_the_fixture_works_with_and_without_package_shadowing(tmp_path, module_paths, import_test):
    output = run_pytest(tmp_path, FIXTURE_TESTS + import_test, module_paths)
    assert "= 3 passed" in output, output
