"""Copy the locustfiles, scenarios and dashboards into a directory. Existing files are never overwritten.

example:
  gsi-harness init demo && cd demo
  locust -f locustfiles/flash_sale.py --headless
"""

import argparse
import shlex
from pathlib import Path

from harness import bundled
from harness.errors import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="created if it does not exist")


def run_command(arguments: argparse.Namespace) -> int:
    copied_count = 0
    for root in (bundled.LOCUSTFILES_DIRECTORY, bundled.DASHBOARDS_DIRECTORY):
        for source in sorted(root.rglob("*")):
            relative_path = source.relative_to(root.parent)
            if source.is_file() and "__pycache__" not in relative_path.parts:
                copied_count += _copy_if_missing(source, arguments.directory / relative_path)
    print(f"Copied {copied_count} files. Next:\n  cd {shlex.quote(str(arguments.directory))}")
    print("  locust -f locustfiles/flash_sale.py --headless")
    return ExitCode.OK


def _copy_if_missing(source: Path, destination: Path) -> bool:
    content = source.read_bytes()
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        with destination.open("xb") as file:
            file.write(content)
    except FileExistsError:
        if not destination.is_file() or destination.read_bytes() != content:
            print(f"Kept {destination}, which differs from the bundled file.")
        return False
    return True
