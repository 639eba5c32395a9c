"""Serve an emulated DynamoDB whose global secondary indexes lag, throttle and push back on their table.

Any AWS SDK and the AWS CLI can use it, with any credentials. Data is kept in memory only.

examples:
  gsi-harness emulator
  gsi-harness emulator --lag 200ms --no-throttle
  gsi-harness emulator --lag lognormal:median=20ms,p99=300ms
  gsi-harness emulator --set index_buffer_units=500 --set split_after_seconds=30s
  gsi-harness emulator --list-settings

lags:
  published                                the default: fits the one published measurement
  200ms, 0                                 always the same
  uniform:10ms,50ms
  lognormal:median=20ms,sigma=0.8          or p99=200ms in place of sigma
  quantiles:p50=5ms,p90=20ms,p99=200ms     straight lines between the points
  '90% 10ms + 10% uniform:1s,2s'           a mixture
"""

import argparse
import os
from pathlib import Path

from harness.errors import ConfigurationError, ExitCode
from harness.options import LOOPBACK_HOST, PORT
lazy from harness.emulator.server.http import create_listener, run_server
lazy from harness.emulator.settings import Settings, describe_settings
lazy from harness.simulation.emulator_settings import merge_setting_overrides, parse_assignments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=PORT, default=8000, help="0 picks a free one (default: 8000)")
    parser.add_argument("--host", default=LOOPBACK_HOST, help="address to listen on (default: 127.0.0.1)")
    lag_group = parser.add_mutually_exclusive_group()
    lag_group.add_argument("--lag", help="index lag when there is no backlog: a time or a distribution")
    lag_group.add_argument("--calibrate", type=Path, metavar="RESULT", help="take that lag from a saved, healthy run")
    parser.add_argument("--no-throttle", action="store_true", help="lift every rate limit")
    parser.add_argument("--seed", type=int, help="for key placement and every random draw (default: 0)")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="any setting; may repeat")
    parser.add_argument("--list-settings", action="store_true", help="show the settings and exit")


def run_command(arguments: argparse.Namespace) -> int:

    flag_overrides = {"seed": arguments.seed, "throttle": False if arguments.no_throttle else None}
    settings = Settings().with_overrides(
        merge_setting_overrides(parse_assignments(arguments.set), arguments.lag, arguments.calibrate)
        | {name: value for name, value in flag_overrides.items() if value is not None}
    )
    if arguments.list_settings:
        for row in describe_settings(settings):
            print("{name:<26}{value!s:<11} {status:<11}{meaning}".format_map(row))
        return ExitCode.OK
    try:
        listener = create_listener(arguments.host, arguments.port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise ConfigurationError(f"cannot listen on {arguments.host} port {arguments.port}: {cause}") from None
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    print(f"DynamoDB emulator on {url} (lag {settings.lag}, throttling {'on' if settings.throttle else 'off'})")
    print(
        f"Point an SDK at it with AWS_ENDPOINT_URL_DYNAMODB={url}. Metrics: {url}/metrics. Ctrl-C stops it.", flush=True
    )
    run_server(settings, listener)
    return ExitCode.OK
