"""Export a live table's metrics to Prometheus until stopped: throttles and capacity from CloudWatch, which is
read-only, and with --allow-writes the lag and stale reads of canary items, which are deleted after each probe.

examples:
  gsi-harness collect -H aws --table Orders
  gsi-harness collect -H aws --table Orders --allow-writes --canary-key order_state=PENDING
  gsi-harness collect -H http://127.0.0.1:8000 --table Orders --allow-writes
"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from harness.errors import ConfigurationError, ExitCode
from harness.options import LOOPBACK_HOST, PORT, create_duration_parser
lazy from harness.collector.service import CollectorOptions, run_collector


def add_arguments(parser: ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option("-H", "--host", "--endpoint-url", required=True, metavar="aws|URL", help="the table's endpoint")
    add_option("--table", required=True, metavar="NAME")
    add_option("--metrics-host", default=LOOPBACK_HOST, metavar="ADDRESS", help="listen address (default: %(default)s)")
    add_option(
        "--metrics-port",
        type=PORT,
        default=9647,
        metavar="N",
        help="listen port; 0 selects a free one (default: %(default)s)",
    )
    add_option(
        "--exit-with-stdin", action="store_true", help="exit when standard input closes, for use as a child process"
    )

    def add_duration(name: str, default: str, minimum: str, maximum: str, help_text: str) -> None:
        add_option(
            name,
            type=create_duration_parser(minimum, maximum),
            default=default,
            metavar="TIME",
            help=f"{help_text} (default: {default})",
        )

    add_option = parser.add_argument_group("CloudWatch").add_argument
    add_option("--no-cloudwatch", action="store_true", help="do not poll CloudWatch")
    add_option("--cloudwatch-url", metavar="URL", help="CloudWatch's endpoint, for a table that is not on AWS")
    add_duration("--cloudwatch-every", "1m", "100ms", "1h", "time between polls, each of which is billed")
    add_duration("--cloudwatch-delay", "2m", "0", "10m", "time after a minute's end at which its datapoint is complete")

    add_option = parser.add_argument_group("canaries").add_argument
    add_option("--allow-writes", action="store_true", help="write, probe and delete canary items")
    add_option("--allow-streams", action="store_true", help="write even if the table has a stream or replicas")
    add_option(
        "--canary-key",
        action="append",
        default=[],
        metavar="ATTRIBUTE=VALUE",
        help="a fixed value for a key attribute, to measure its partition; may be repeated (default: random values)",
    )
    add_duration("--canary-every", "2s", "20ms", "5m", "time between canaries; each probes the next index")
    add_duration("--canary-timeout", "60s", "100ms", "10m", "timeout of a canary's probe")


def run_command(arguments: Namespace) -> int:
    if arguments.canary_key and not arguments.allow_writes:
        raise ConfigurationError("--canary-key needs --allow-writes")
    options = CollectorOptions(**{field.name: getattr(arguments, field.name) for field in fields(CollectorOptions)})
    run_collector(options)
    return ExitCode.OK
