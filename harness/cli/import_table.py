"""Write a runnable scenario for an existing table definition.

SOURCE is describe-table output, create-table input, a CloudFormation, SAM or CDK template, serverless.yml,
a Terraform file or directory, `terraform show -json` output or a NoSQL Workbench model. With -H it is the name of a
live table, which is only described, together with its auto scaling.

examples:
  gsi-harness import template.yaml -o scenario.yaml
  gsi-harness import serverless.yml --table OrdersTable --var stage=prod -o scenario.yaml
  gsi-harness import infra/ --table orders -o scenario.yaml
  gsi-harness import Orders -H aws -o scenario.yaml
"""

import argparse
import os
import shlex
import sys
from pathlib import Path

from harness.errors import ConfigurationError, ExitCode
from harness.text import escape_control_characters
lazy from harness.aws.endpoint import resolve_endpoint
lazy from harness.aws.table_settings import describe_table_settings
lazy from harness.bundled import LOCUSTFILES_DIRECTORY
lazy from harness.importers.detection import import_description, import_file
lazy from harness.importers.scenario_writer import format_scenario


def _parse_variable(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a file, a Terraform directory, or with -H a table's name")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a new file (default: standard output)")
    parser.add_argument("--table", metavar="NAME", help="which of several: a name, logical id or Terraform label")
    parser.add_argument(
        "--var",
        type=_parse_variable,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter or variable of the source; may be repeated",
    )
    parser.add_argument("-H", "--host", "--endpoint-url", metavar="aws|URL", help="where the live table is")


def run_command(arguments: argparse.Namespace) -> int:

    if arguments.host:
        if arguments.table or arguments.var:
            raise ConfigurationError("--table and --var are for files; with -H, SOURCE is the table's name")
        settings = describe_table_settings(resolve_endpoint(arguments.host), arguments.source)
        import_result = import_description(
            settings.description, f"table {arguments.source}", settings.scaling, settings.errors
        )
    else:
        import_result = import_file(Path(arguments.source), arguments.table, dict(arguments.var))
    # PyYAML leaves bidirectional controls unescaped. They are in double-quoted scalars, where the escape is equivalent.
    lines = format_scenario(import_result, _find_local_schema(arguments.output)).split("\n")
    text = "\n".join(map(escape_control_characters, lines))
    if arguments.output is None:
        sys.stdout.buffer.write(text.encode())
        return ExitCode.OK
    try:
        with arguments.output.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigurationError(
            f"{arguments.output} already exists and was not overwritten; choose another --output"
        ) from None

    index_names = ", ".join(index.IndexName for index in import_result.table.GlobalSecondaryIndexes) or "none"
    quoted_path = shlex.quote(str(arguments.output))
    for line in (
        f"Wrote {quoted_path}: table {import_result.table.TableName}; global indexes: {index_names}.",
        *import_result.notes,
    ):
        print(escape_control_characters(line))
    print("The workload is a guess. Correct the values marked `guessed`, then:")
    print(f"  gsi-harness check {quoted_path}")
    if import_result.auto_scaling:
        print(f"  gsi-harness compare {quoted_path}")
    print(f"  locust -f {_get_locustfile_path()} --scenario {quoted_path} --headless")
    return ExitCode.OK


def _find_local_schema(output_path: Path | None) -> str | None:
    """Return the path of the schema that `init` copied, relative to `output_path` so that it is portable."""
    schema_path = Path("locustfiles/scenario.schema.json")
    return os.path.relpath(schema_path, output_path.parent if output_path else ".") if schema_path.exists() else None


def _get_locustfile_path() -> str:

    local_path = Path("locustfiles/scenario.py")
    return shlex.quote(str(local_path if local_path.exists() else LOCUSTFILES_DIRECTORY / local_path.name))
