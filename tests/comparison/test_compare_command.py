import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from harness.cli.main import main
from harness.comparison.candidates import ScenarioOverrides, build_candidates
from harness.comparison.locust_runner import allocate_cost_budget
from harness.comparison.saved_runs import load_runs
from harness.results.storage import save_json
from harness.simulation.runner import simulate_design
from tests.comparison.scenarios import FLASH_SALE, compare_designs, write_events_scenario
from tests.support.processes import is_overloaded, wait_until

COMPARE_COMMAND = [sys.executable, "-m", "harness", "compare"]


def read_comparison(directory):
    return json.loads((directory / "comparison.json").read_text())


def run_compare(*arguments):
    return main(["compare", "--jobs", "1", *map(str, arguments)])


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_compare_writes_reports_escapes_markup_and_never_overwrites(tmp_path, capsys):
    scenario_file = write_events_scenario(tmp_path, designs={"[bold]x[/]": None})
    output_directory = tmp_path / "out"
    assert run_compare(scenario_file.path, "--out", output_directory, "--repeats", 1) == 0
    assert "[bold]x[/] meets the goals" in capsys.readouterr().out
    assert {path.name for path in output_directory.iterdir()} == {"comparison.json", "report.html", "summary.md"}
    (design,) = read_comparison(output_directory)["designs"]
    assert (design["name"], design["accepted_share"], design["max_rate"]) == ("[bold]x[/]", 1, 1000)
    assert run_compare(scenario_file.path, "--out", output_directory) == 2
    assert "never overwritten" in capsys.readouterr().err


@pytest.mark.parametrize(("section", "exit_code"), [("goals", 0), ("thresholds", 1)])
def test_only_thresholds_set_the_exit_code(tmp_path, section, exit_code):
    scenario_file = write_events_scenario(tmp_path, **{section: {"cost_per_million": 0.01}})
    assert run_compare(scenario_file.path, "--out", tmp_path / "out", "--repeats", 1) == exit_code


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--design shraded", "did you mean 'sharded'"),
        ("--design status --shard-rate 900", "needs a design that has a shard"),
        ("--emulator buffer=1", "no setting 'buffer'"),
        ("--lag soon", "is not a lag"),
        ("--max-cost 3", "--max-cost is for live runs"),
        ("--live --scale 0.1", "--scale is for simulated runs"),
        ("-H http://127.0.0.1:1 --lag 1s", "which -H replaces"),
        ("--live --design no-index --max-cost 5 --repeats 2", "of all runs together"),
        ("a b --rate 5", "does not apply to saved results"),
        ("absent.yaml", "absent.yaml"),
    ],
)
def test_invalid_input_is_rejected_and_creates_no_files(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert run_compare(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", ["--rate nan", "--rate 0", "-t 0", "--repeats 0", "--scale 2", "--shards 1001"])
def test_out_of_range_numbers_are_rejected(arguments):
    with pytest.raises(SystemExit, match="2"):
        run_compare(*arguments.split())


def test_time_without_a_unit_is_in_seconds(tmp_path):
    scenario_file = write_events_scenario(tmp_path)
    assert run_compare(scenario_file.path, "-t", 60, "--rate", 2, "--repeats", 1, "--out", tmp_path / "out") == 0
    assert read_comparison(tmp_path / "out")["seconds"] == 60


def test_per_run_cost_limits_sum_to_max_cost():
    candidates = build_candidates(FLASH_SALE, ["no-index", "status"], ScenarioOverrides())
    cost_limits = allocate_cost_budget(candidates, 2, None, 100)
    assert 2 * sum(cost_limits) == pytest.approx(100)
    assert cost_limits[0] < cost_limits[1]


def test_saved_results_are_compared_if_their_loads_match(tmp_path, capsys):
    scenario_file = write_events_scenario(
        tmp_path,
        designs={"small": None, "large": {"values": {"id": "{id2}{pad}", "id2": {"uuid": "v4"}, "pad": {"pad": 1000}}}},
    )

    def save_run(design, seed=1, rate=50):
        directory = tmp_path / f"{design}-{seed}-{rate}"
        directory.mkdir()
        scenario = scenario_file.resolve(design).with_load((rate, 10))
        save_json(directory / "result.json", simulate_design(scenario, seed=seed))
        return directory

    small_run = save_run("small")
    repeated_run = save_run("small", seed=2)
    large_run = save_run("large")
    runs, _ = load_runs([large_run, small_run])
    assert [candidate.scenario.design for candidate, _ in runs] == ["large", "small"]
    assert run_compare(large_run, small_run, repeated_run, "--out", tmp_path / "both") == 0
    designs = read_comparison(tmp_path / "both")["designs"]
    rows = [(design["name"], design["runs"], design["rank"]) for design in designs]
    assert rows == [("small", 2, 1), ("large", 1, 2)]
    assert run_compare(small_run, repeated_run, "--out", tmp_path / "itself") == 0
    assert read_comparison(tmp_path / "itself")["winners"] == ["small", "small (2)"]
    assert run_compare(small_run, save_run("small", rate=20), "--out", tmp_path / "unequal") == 2
    assert "different loads" in capsys.readouterr().err


def test_sample_rows_are_not_saved_and_saved_runs_compare_without_them(tmp_path, capsys):
    (tmp_path / "users.csv").write_text("email,topic\nprivate@example.com,news\n")
    scenario_file = write_events_scenario(tmp_path, "{user.topic}", values={"user": {"rows": "users.csv"}})
    assert run_compare(scenario_file.path, "--out", tmp_path / "simulated", "--repeats", 1) == 0
    assert read_comparison(tmp_path / "simulated")["designs"][0]["max_rate"] == 1000
    assert not [path.name for path in (tmp_path / "simulated").iterdir() if "private@" in path.read_text()]

    save_json(tmp_path / "result.json", simulate_design(scenario_file.resolve()))
    assert run_compare(tmp_path, "--out", tmp_path / "again") == 0
    assert read_comparison(tmp_path / "again")["designs"][0]["max_rate"] is None
    assert "do not keep the sample rows of users.csv" in capsys.readouterr().out


@pytest.mark.parametrize("termination", ["Ctrl-C", "kill"])
def test_workers_exit_with_the_parent_process(tmp_path, termination):
    arguments = ["--design", "status", "--scale", "1", "-t", "10m", "--jobs", "2"]
    with subprocess.Popen(
        [*COMPARE_COMMAND, *arguments], cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            while b"Running designs" not in (line := process.stderr.readline()):
                assert line
            wait_until(lambda: len(psutil.Process(process.pid).children()) >= 2)
            workers = psutil.Process(process.pid).children()
            if termination == "Ctrl-C":
                os.killpg(process.pid, signal.SIGINT)
                assert process.wait(60) == 130
                assert not list(tmp_path.glob("results/*"))
        finally:
            process.kill()
        # The pipe closes only when every process that shares it has exited.
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: all(map(has_exited, workers)))


def test_process_pool_gives_the_same_metrics_as_one_process(tmp_path):
    scenario_file = write_events_scenario(tmp_path)
    subprocess.run(
        [*COMPARE_COMMAND, scenario_file.path, "--jobs", "2", "--repeats", "2", "--out", tmp_path / "two"], check=True
    )
    assert run_compare(scenario_file.path, "--repeats", 2, "--out", tmp_path / "one") == 0
    assert read_comparison(tmp_path / "one")["designs"] == read_comparison(tmp_path / "two")["designs"]


@pytest.mark.live
def test_live_run_matches_the_simulation(tmp_path):
    limits = {"partition_write_units": 60, "index_buffer_units": 120}
    options = [f"--emulator={name}={value}" for name, value in limits.items()]
    scenario_file = write_events_scenario(tmp_path, emulator={"lag": "50ms"}, probes={"share": 0.5})
    exit_code = run_compare(scenario_file.path, "--live", "--rate", 140, "-t", 5, *options, "--out", tmp_path / "out")
    (live_design,) = read_comparison(tmp_path / "out")["designs"]
    assert exit_code == (0 if live_design["valid"] else 3)
    (simulated_design,) = compare_designs(scenario_file, seeds=[1], rate=140, seconds=5, emulator=limits).designs
    assert read_comparison(tmp_path / "out")["target"] == "emulator"
    assert simulated_design.accepted_share < 0.75
    if is_overloaded(live_design["findings"]):
        pytest.skip("the machine was overloaded, so the live run is invalid and its metrics cannot be compared")
    assert live_design["accepted_share"] == pytest.approx(simulated_design.accepted_share, abs=0.03)
    assert live_design["lag_p99_ms"] == pytest.approx(simulated_design.lag_p99_ms, rel=0.15)
