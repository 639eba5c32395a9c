"""Start Prometheus and Grafana, found on PATH, with the dashboards and alert rules. Both listen on loopback.

Prometheus scrapes the default ports of a Locust run (9646), the collector (9647) and the emulator (8000).
The command fails if Grafana's data source cannot query Prometheus.

examples:
  gsi-harness dashboards
  gsi-harness dashboards --load comparison.json results/*
  gsi-harness dashboards --load comparison.json --load-only      beside the compose stack
  gsi-harness dashboards --scrape 127.0.0.1:9700 127.0.0.1:9701
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from harness.errors import ConfigurationError, ExitCode
from harness.files import get_state_directory
from harness.options import LOOPBACK_HOST, create_integer_parser
from harness.processes import interrupt_on_termination
lazy from harness.prometheus.dashboard_launcher import DashboardLauncher, find_program, validate_port_available
lazy from harness.prometheus.saved_results import render_saved_metrics
lazy from harness.prometheus.server import MetricsServer

_DEFAULT_SCRAPE_TARGETS = [f"{LOOPBACK_HOST}:{port}" for port in (9646, 9647, 8000)]
_FIXED_PORT = create_integer_parser(1, 65_535)


def _parse_scrape_target(text: str) -> str:
    if not (match := re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d+)", text)):
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT")
    _FIXED_PORT(match[1])
    return text


def add_arguments(parser: ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option(
        "--load", type=Path, nargs="+", action="extend", metavar="PATH", help="saved results or comparisons to show"
    )
    add_option("--load-only", action="store_true", help="serve what is loaded to a Prometheus that is already running")
    add_option(
        "--scrape",
        type=_parse_scrape_target,
        nargs="+",
        action="extend",
        metavar="HOST:PORT",
        help="in place of the defaults",
    )
    add_option("--no-grafana", action="store_true", help="start Prometheus alone")
    add_option("--prometheus-port", type=_FIXED_PORT, default=9090, metavar="N", help="(default: %(default)s)")
    add_option("--grafana-port", type=_FIXED_PORT, default=3000, metavar="N", help="(default: %(default)s)")
    add_option(
        "--metrics-port", type=_FIXED_PORT, default=9648, metavar="N", help="for what is loaded (default: %(default)s)"
    )
    add_option(
        "--data", type=Path, metavar="DIR", help="for their databases (default: ~/.local/state/gsi-harness/dashboards)"
    )


def _serve_dashboards(arguments: Namespace) -> None:

    metrics_text = render_saved_metrics(arguments.load or ())
    prometheus_path = None if arguments.load_only else find_program("prometheus")
    grafana_path = None if arguments.load_only or arguments.no_grafana else find_program("grafana")
    with DashboardLauncher(arguments.data or get_state_directory() / "dashboards") as stack:
        lines = []
        if arguments.load:
            server = MetricsServer.start(LOOPBACK_HOST, arguments.metrics_port, lambda: metrics_text)
            stack.callback(server.close)
            lines.append(f"Loaded results: {server.url}")
        if prometheus_path:
            validate_port_available(arguments.prometheus_port, "--prometheus-port")
            # Listed even when nothing is loaded, so that `--load-only` can add results later.
            targets = [*(arguments.scrape or _DEFAULT_SCRAPE_TARGETS), f"{LOOPBACK_HOST}:{arguments.metrics_port}"]
            prometheus_url = stack.start_prometheus(prometheus_path, arguments.prometheus_port, targets)
            lines.append(f"Prometheus: {prometheus_url}, scraping {', '.join(targets)}")
            if grafana_path:
                validate_port_available(arguments.grafana_port, "--grafana-port")
                grafana_url = stack.start_grafana(grafana_path, arguments.grafana_port, prometheus_url)
                lines.append(f"Grafana: {grafana_url}/d/{'gsi-designs' if arguments.load else 'gsi-live-run'}")
        print("\n".join([*lines, "Ctrl-C stops it."]), flush=True)
        stack.monitor_processes()


def run_command(arguments: Namespace) -> int:
    if arguments.load_only and not arguments.load:
        raise ConfigurationError("--load-only needs --load")
    with interrupt_on_termination(), suppress(KeyboardInterrupt):
        _serve_dashboards(arguments)
    return ExitCode.OK
