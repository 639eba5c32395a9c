"""Load tests for DynamoDB's global secondary indexes. These names are the public API; see docs/python.md."""

lazy from harness.comparison.runner import compare_designs, compare_results
lazy from harness.errors import (
    CleanupError,
    ConfigurationError,
    CostLimitError,
    EndpointError,
    HarnessError,
    LimitError,
    RunError,
    ScenarioError,
)
lazy from harness.locust_plugin.launcher import run_load_test
lazy from harness.report.files import write_report
lazy from harness.results.comparison import Comparison
lazy from harness.results.run import Result
lazy from harness.results.storage import load_comparison, load_result
lazy from harness.scenario.loader import load_scenario
lazy from harness.scenario.model.scenario import Scenario
lazy from harness.simulation.runner import simulate_scenario

__version__ = "0.1.0"

__all__ = [
    "CleanupError",
    "Comparison",
    "ConfigurationError",
    "CostLimitError",
    "EndpointError",
    "HarnessError",
    "LimitError",
    "Result",
    "RunError",
    "Scenario",
    "ScenarioError",
    "compare_designs",
    "compare_results",
    "load_comparison",
    "load_result",
    "load_scenario",
    "run_load_test",
    "simulate_scenario",
    "write_report",
]
