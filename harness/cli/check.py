"""Validate a scenario and show what it would write. Nothing is sent anywhere.

Write costs and hot keys come from a short simulation of each design, with no limits and no lag.

examples:
  gsi-harness check scenario.yaml
  gsi-harness check flash_sale --design sharded
"""

import argparse

lazy from rich.console import Console

from harness.errors import ExitCode
from harness.text import escape_control_characters
lazy from harness.cli.check_output import render_previews
lazy from harness.scenario.loader import ScenarioFile, find_scenario
lazy from harness.simulation.preview import build_preview


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scenario", metavar="FILE", help="a scenario file, or the name of a bundled one")
    parser.add_argument("--design", metavar="NAME", help="only this design (default: all)")


def run_command(arguments: argparse.Namespace) -> int:
    scenario_file = ScenarioFile.read(find_scenario(arguments.scenario))
    designs = [scenario_file.resolve_design_name(arguments.design)] if arguments.design else scenario_file.designs
    previews = [build_preview(scenario_file, design) for design in designs]
    scenarios = [scenario_file.resolve_for_creation(design) for design in designs]
    console = Console(markup=False, highlight=False, emoji=False)
    for renderable in render_previews(scenario_file.path, previews, scenarios):
        if isinstance(renderable, str):
            console.print(escape_control_characters(renderable), soft_wrap=True)
        else:
            console.print(renderable)
    return ExitCode.OK
