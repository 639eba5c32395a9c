"""Parse the command line and dispatch to the module of one command.

A command's module has `add_arguments(parser)` and `run_command(arguments) -> int`; its docstring is its help.
Only the chosen module is imported, which keeps `--help` quick.
"""

import argparse
import io
import sys
from importlib import import_module
from typing import NoReturn, override

from harness import __version__
from harness.aws.sdk_logging import suppress_sdk_logs
from harness.errors import ExitCode, HarnessError
from harness.text import escape_control_characters

COMMANDS = {
    "init": ("init", "copy the locustfiles, scenarios and dashboards into a directory"),
    "import": ("import_table", "write a scenario for a table definition that you already have"),
    "check": ("check", "validate a scenario and show what it would write"),
    "compare": ("compare", "run a scenario's key designs side by side"),
    "report": ("report", "regenerate the reports of a saved result or comparison"),
    "emulator": ("emulator", "serve an emulated DynamoDB with index lag and throttling"),
    "collect": ("collect", "export a live table's CloudWatch metrics and canary lag to Prometheus"),
    "dashboards": ("dashboards", "start Prometheus and Grafana with the dashboards"),
    "cleanup": ("cleanup", "list or remove what a killed run left behind"),
}

USAGE_EXAMPLES = """examples:
  gsi-harness init demo && cd demo
  locust -f locustfiles/flash_sale.py --headless
  gsi-harness compare
  gsi-harness import template.yaml -o scenario.yaml
  locust -f locustfiles/scenario.py --scenario scenario.yaml --headless
"""


class _ArgumentParser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        super().error(escape_control_characters(message))


def _print_error(message: str) -> None:
    print(f"gsi-harness: {escape_control_characters(message)}", file=sys.stderr)


def _build_parser(command_name: str | None) -> argparse.ArgumentParser:
    formatter_class = argparse.RawDescriptionHelpFormatter
    parser = _ArgumentParser(
        prog="gsi-harness",
        description="Measure lag, stale reads and throttling of DynamoDB global secondary indexes.",
        epilog=USAGE_EXAMPLES,
        formatter_class=formatter_class,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, formatter_class=formatter_class)
        if name == command_name:
            module = import_module(f"harness.cli.{module_name}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = _build_parser(argv[0] if argv else None).parse_args(argv or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    suppress_sdk_logs()
    try:
        return int(arguments.run_command(arguments))
    except HarnessError as harness_error:
        _print_error(str(harness_error))
    except OSError as error:
        _print_error(f"{error.filename or argv[0]}: {error.strerror or error}")
    except KeyboardInterrupt:
        return 130
    return ExitCode.USAGE_ERROR
