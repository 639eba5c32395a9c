"""Run a scenario's key designs side by side: which survives the peak, up to what rate, and at what price.

Designs run in virtual time unless -H or --live is given. Saved results are compared as they are.
It writes comparison.json, report.html and summary.md. Exit status: 0 it has a verdict; 1 the designs were checked
against the scenario's thresholds and none passed; 2 invalid input; 3 a run is not valid.

examples:
  gsi-harness compare                                     the flash sale's ten designs
  gsi-harness compare signup --lag 200ms
  gsi-harness compare scenario.yaml --design status --design sharded
  gsi-harness compare --design combined --shard-rate 1200
  gsi-harness compare --design sharded --rate 40000 --time 30m
  gsi-harness compare --calibrate results/real-run
  gsi-harness compare scenario.yaml -H aws --max-cost 5
  gsi-harness compare results/before results/after
"""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import harness
from harness import options
from harness.errors import ExitCode
from harness.processes import interrupt_on_termination
from harness.text import escape_control_characters
lazy from harness.engine.run_id import generate_run_id
lazy from harness.report.files import is_saved
lazy from harness.report.terminal_comparison import open_progress_bar, print_comparison
lazy from harness.results.storage import REPORT_FILENAME, RESULT_FILENAME, get_default_output_directory
lazy from harness.simulation.emulator_settings import parse_assignments

_SCENARIO_OPTIONS = (
    *("scale", "shards", "shard_rate", "lag", "emulator", "calibrate", "design"),
    *("rate", "time", "seed", "repeats", "host", "live", "max_cost"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="*", metavar="SCENARIO | RESULT", help="a scenario (default: flash_sale), or saved results")
    add("--out", type=Path, metavar="DIR", help="default: results/<run id>; never overwritten")
    add("--design", action="append", metavar="NAME", help="only this design; may repeat. The first is the baseline")
    add("--rate", type=options.RATE, metavar="N", help="N arrivals a second, flat, in place of the scenario's load")
    add("-t", "--time", type=options.DURATION, help="duration of a flat load (at the peak, or --rate)")
    add("--seed", type=options.SEED, metavar="N", help="the first seed (default: 1)")
    add("--repeats", type=options.REPEAT_COUNT, metavar="N", help="seeds (default: 3; 2 for a long load, 1 if live)")

    add = parser.add_argument_group("in virtual time").add_argument
    add("--scale", type=options.SCALE, metavar="X", help="multiply load and limits by X (default: automatic)")
    add("--shards", type=options.SHARD_COUNT, metavar="N", help="this shard count in every design that has one")
    add("--shard-rate", type=options.RATE, metavar="N", help="search for the fewest shards at this flat rate")
    add("--jobs", type=options.PROCESS_COUNT, metavar="N", help="processes (default: one for each core, up to 8)")

    add = parser.add_argument_group("the emulator's model").add_argument
    add("--lag", help="index lag when there is no backlog, such as 200ms")
    add("--calibrate", type=Path, metavar="RESULT", help="take that lag from a saved, healthy run")
    add("--emulator", action="append", metavar="NAME=VALUE", help="any of its settings; may repeat")

    add = parser.add_argument_group("live, through Locust").add_argument
    add("-H", "--host", metavar="URL|aws", help="run on this endpoint, each design in a disposable table")
    add("--live", action="store_true", default=None, help="run on the embedded emulator")
    add("--max-cost", type=options.DOLLARS, metavar="USD", help="for all runs together (default: 1 if billable)")


def run_command(arguments: Namespace) -> int:
    run_id = generate_run_id()
    output_directory = arguments.out or get_default_output_directory(run_id)
    # A live run must delete its table before this process exits.
    is_live = arguments.live or arguments.host is not None
    with interrupt_on_termination() if is_live else nullcontext(), open_progress_bar() as on_progress:
        comparison = _compare_sources(
            arguments, jobs=arguments.jobs, output_directory=output_directory, run_id=run_id, on_progress=on_progress
        )
    print_comparison(comparison)
    if is_saved(comparison):
        print(f"\nReport: {escape_control_characters(str(output_directory / REPORT_FILENAME))}")
    return _get_exit_code(comparison)


def _compare_sources(arguments: Namespace, **common_options: Any) -> harness.Comparison:
    if _are_saved_results(arguments.sources):
        scenario_options = {name: getattr(arguments, name) for name in _SCENARIO_OPTIONS}
        options.reject_options("does not apply to saved results", **scenario_options)
        return harness.compare_results(arguments.sources, **common_options)
    return harness.compare_designs(
        arguments.sources[0] if arguments.sources else "flash_sale",
        arguments.design,
        rate=arguments.rate,
        duration=arguments.time,
        seed=1 if arguments.seed is None else arguments.seed,
        repeats=arguments.repeats,
        scale=arguments.scale,
        shards=arguments.shards,
        shard_rate=arguments.shard_rate,
        lag=arguments.lag,
        calibrate=arguments.calibrate,
        emulator=parse_assignments(arguments.emulator or ()),
        host=arguments.host,
        live=bool(arguments.live),
        max_cost=arguments.max_cost,
        **common_options,
    )


def _are_saved_results(sources: list[str]) -> bool:
    return len(sources) > 1 or any(
        Path(source).name == RESULT_FILENAME or Path(source, RESULT_FILENAME).exists() for source in sources
    )


def _get_exit_code(comparison: harness.Comparison) -> ExitCode:
    if not all(design.valid for design in comparison.designs):
        return ExitCode.INVALID_RUN
    if comparison.goals_from == "thresholds" and not comparison.winners:
        return ExitCode.THRESHOLD_FAILED
    return ExitCode.OK
