"""Regenerate report.html and summary.md from a saved run or comparison.

Both are written beside the saved file, replacing any that gsi-harness generated before.

examples:
  gsi-harness report results/20270104-120000-1a2b3c4d
  gsi-harness report comparison.json --out site/
"""

import argparse
from pathlib import Path

from harness.errors import ExitCode
from harness.text import escape_control_characters
lazy from harness.report.files import regenerate_reports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", type=Path, metavar="PATH", help="result.json, comparison.json, or their directory")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write the two files here instead")


def run_command(arguments: argparse.Namespace) -> int:
    for report_path in regenerate_reports(arguments.saved, arguments.out):
        print(escape_control_characters(str(report_path)))
    return ExitCode.OK
