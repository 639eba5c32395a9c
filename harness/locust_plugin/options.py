"""Define and validate the options that the harness adds to `locust`."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from harness import options as parsers
from harness.engine.engine import MAX_IN_FLIGHT
from harness.errors import ConfigurationError
from harness.locust_plugin import locust_internals
from harness.options import LOOPBACK_HOST, format_flag
from harness.scenario.model.scenario import DEFAULT_FLAT_LOAD_SECONDS
from harness.simulation.cost_estimate import DEFAULT_MAX_COST


class RunOptions(msgspec.Struct, kw_only=True, frozen=True):
    host: str | None = None
    """The DynamoDB endpoint: a URL, "aws", or None for the embedded emulator."""
    host_option: Literal["-H", "--endpoint-url"] = "-H"
    """The option that sets `host` in this run, for messages."""
    run_time: int | None = None
    scenario: str | None = None
    design: str | None = None
    rate: float | None = None
    seed: int = 1
    probe_share: float | None = None
    client: Literal["wire", "boto3"] = "wire"
    max_in_flight: int = MAX_IN_FLIGHT
    lag: str | None = None
    emulator: list[str] = []
    calibrate: str | None = None
    out: str | None = None
    metrics_host: str = LOOPBACK_HOST
    metrics_port: int = 9646
    cloudwatch: bool = False
    cloudwatch_port: int = 9647
    table: str | None = None
    allow_writes: bool = False
    allow_streams: bool = False
    max_throttles: int = 10
    max_cost: float | None = None


_DEFAULTS = RunOptions()
_PARSERS: dict[str, parsers.OptionParser[Any]] = {
    "run_time": parsers.create_integer_parser(1, parsers.MAX_DURATION_SECONDS),
    "rate": parsers.RATE,
    "seed": parsers.SEED,
    "probe_share": parsers.RATIO,
    "max_in_flight": parsers.create_integer_parser(1, 9000),
    "metrics_port": parsers.PORT,
    "cloudwatch_port": parsers.PORT,
    "max_throttles": parsers.COUNT,
    "max_cost": parsers.DOLLARS,
}
FORM_OPTIONS = {
    "scenario": ("FILE", "a scenario file, or the name of a bundled one"),
    "design": ("NAME", "one of the scenario's designs (default: its first)"),
    "rate": (
        "N",
        f"replace the scenario's load with N arrivals per second for -t (default {DEFAULT_FLAT_LOAD_SECONDS} s)",
    ),
    "seed": ("N", "the random seed; the same seed gives the same arrivals"),
    "probe_share": ("X", "share of writes that are probed, 0 to 1"),
    "lag": ("LAG", "the embedded emulator's index lag, such as 200ms"),
}
_COMMAND_LINE_OPTIONS = {
    "endpoint_url": ("URL|aws", "the DynamoDB endpoint, which leaves -H to HTTP users (default: an embedded emulator)"),
    "client": ("wire|boto3", "the client that sends the requests"),
    "max_in_flight": ("N", "the number of requests in flight, per process, above which arrivals are dropped"),
    "emulator": ("NAME=VALUE", "a setting of the embedded emulator; may be repeated"),
    "calibrate": ("RESULT", "take the embedded emulator's healthy lag from a saved result"),
    "out": ("DIR", "the directory for result.json and report.html (default: results/<run id>); never overwritten"),
    "metrics_host": ("IP", "the address on which Prometheus metrics are served"),
    "metrics_port": ("N", "the port for Prometheus metrics; 0 picks a free one"),
    "cloudwatch": ("", "run `gsi-harness collect` during the run"),
    "cloudwatch_port": ("N", "the collector's metrics port"),
    "table": ("NAME", "an existing table to use instead of a disposable one; needs --allow-writes"),
    "allow_writes": ("", "allow writing test items to --table"),
    "allow_streams": ("", "allow test items to reach the streams and replicas of --table"),
    "max_throttles": ("N", "stop when an existing table has throttled more requests than this"),
    "max_cost": ("USD", f"the maximum cost of a run (default {DEFAULT_MAX_COST:g} on a paid endpoint)"),
}


def add_options(parser: Any) -> None:
    parser.set_defaults(web_host=LOOPBACK_HOST, master_bind_host=LOOPBACK_HOST)
    group = parser.add_argument_group("gsi-harness options")
    for name, (metavar, help_text) in (FORM_OPTIONS | _COMMAND_LINE_OPTIONS).items():
        default = getattr(_DEFAULTS, name, None)
        if isinstance(default, bool):
            argument_kwargs: dict[str, Any] = {"action": "store_true"}
        elif isinstance(default, list):
            argument_kwargs = {"action": "append", "metavar": metavar}
        else:
            # Kept as text, as the web form sends it, so that `parse_options` validates both.
            argument_kwargs = {"default": "" if default is None else str(default), "metavar": metavar}
            help_text += "" if default is None else f" (default {default})"
        action = group.add_argument(format_flag(name), help=help_text, **argument_kwargs)
        locust_internals.set_web_form_visibility(action, name in FORM_OPTIONS)


def parse_options(raw_values: Mapping[str, Any]) -> RunOptions:
    """Convert and validate `raw_values`, keyed by field name. None or "" selects a field's default."""
    values = {}
    for name in RunOptions.__struct_fields__:
        raw_value = raw_values.get(name)
        if raw_value not in (None, ""):
            values[name] = _PARSERS[name].parse(format_flag(name), raw_value) if name in _PARSERS else raw_value
    return _validate_options(RunOptions(**values))


def _validate_options(options: RunOptions) -> RunOptions:
    if options.client not in ("wire", "boto3"):
        raise ConfigurationError(f"--client: expected wire or boto3, got {options.client!r}")
    if options.table and not options.allow_writes:
        raise ConfigurationError(
            f"--table {options.table} needs --allow-writes: the run puts test items in it, and may throttle it"
        )
    for name in ("table", "cloudwatch"):
        if getattr(options, name) and not options.host:
            raise ConfigurationError(
                f"{format_flag(name)} needs {options.host_option}; without it the run uses an embedded emulator"
            )
    for name in ("lag", "emulator", "calibrate"):
        if getattr(options, name) and options.host:
            raise ConfigurationError(
                f"{format_flag(name)} configures the embedded emulator, which {options.host_option} replaces"
            )
    return options
