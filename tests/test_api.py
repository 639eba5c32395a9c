"""The public API, used as docs/python.md describes it."""

import inspect
import json
import pickle
import re
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import harness
from harness.cli.main import main
from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.support.fault_proxy import FaultProxy
from tests.support.markdown import read_code_blocks
from tests.support.processes import wait_until
from tests.support.programs import ROOT
from tests.support.scenarios import build_table_spec, write_scenario_file

API_PAGE = ROOT / "docs/python.md"
DESIGNS = {"all": {}, "keys": {"indexes": {"ByState": {"Projection": {"ProjectionType": "KEYS_ONLY"}}}}}

SIDE_EFFECT_SCRIPT = """
import gc, logging, multiprocessing, os, random, signal, socket, subprocess, sys, threading, time
import psutil

def get_state():
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        "log levels": [logging.getLogger(name).level for name in ("", "urllib3", "botocore", "boto3")],
        "log handlers": list(logging.getLogger().handlers),
        "gc": (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()),
        "environment": dict(os.environ),
        "path": list(sys.path),
        "random": random.getstate(),
        "functions": (socket.socket, time.sleep, sys.stdout, sys.stderr, sys.getrecursionlimit()),
        "threads": threading.enumerate(),
        "children": [child.pid for child in psutil.Process().children(recursive=True) if child.status() != "zombie"],
        "files": sorted(os.listdir()),
        "gevent": "gevent" in sys.modules,
    }

print("main module ran")
logging.getLogger("urllib3").setLevel(logging.DEBUG)
multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True).start()
before = get_state()

import harness

scenario = harness.load_scenario("things.yaml")
harness.simulate_scenario(scenario)
harness.compare_designs("things.yaml", jobs=2, repeats=2)
harness.compare_designs("things.yaml", ["keys"], live=True, jobs=1)
after = get_state()
print("changed:", [name for name in before if before[name] != after[name]])
"""


@pytest.fixture
def scenario_path(tmp_path):
    return write_scenario_file(tmp_path, rate=20, seconds=1, designs=DESIGNS, emulator={"lag": "400ms"})


@pytest.fixture
def emulator():
    with EmulatorProcess(Settings(lag="400ms")) as process:
        yield process


def list_tables(emulator):
    return emulator.call("ListTables", {})["TableNames"]


def test_documented_example_passes(launcher):
    (example,) = read_code_blocks(API_PAGE)
    (launcher.directory / "test_example.py").write_text(example)
    assert "3 passed" in launcher.start_process("pytest", "test_example.py").assert_exit_code(0).output


def test_every_exported_name_and_parameter_is_documented():
    documented_words = set(re.findall(r"\w+", API_PAGE.read_text()))
    for name in harness.__all__:
        exported = getattr(harness, name)
        parameters = inspect.signature(exported).parameters if inspect.isfunction(exported) else ()
        assert {name, *parameters} - documented_words <= {"Scenario"}


def test_calls_have_no_side_effects(launcher, scenario_path):
    (launcher.directory / "script.py").write_text(SIDE_EFFECT_SCRIPT)
    output = launcher.start_process("python", "script.py").assert_exit_code(0).output
    assert output.splitlines() == ["main module ran", "changed: []"]


def test_importing_the_package_imports_nothing_else(launcher):
    code = "import sys; before = set(sys.modules); import harness; print(set(sys.modules) - before)"
    assert launcher.start_process("python", "-c", code).assert_exit_code(0).output.strip() == "{'harness'}"


def test_simulation_names_its_design_and_overrides(scenario_path):
    scenario = harness.load_scenario(scenario_path, design="keys")
    result = harness.simulate_scenario(scenario, seed=3, rate=50, duration="4s", lag="1s")
    assert (result.design, result.seed, result.arrivals.started) == ("keys", 3, 200)
    assert result.overrides == ["--rate 50", "--time 4s", "--lag 1s"]
    assert result.indexes["ByState"].lag_ms["p50"] == pytest.approx(1000, rel=0.02)
    assert result == harness.simulate_scenario(scenario, seed=3, rate=50, duration=4, lag="1s")
    assert harness.simulate_scenario(scenario).arrivals.started == 20


def test_emulator_scale_multiplies_the_limits_and_not_the_load(scenario_path):
    """One key takes 400 WCU per second, and its partition serves 100."""
    settings = {"scale": np.float64(0.1), "index_buffer_units": 1000, "lag": 0}
    result = harness.simulate_scenario(scenario_path, rate=400, duration=10, emulator=settings)
    assert (result.target.scale, result.writes.attempted) == (1, 4000)
    # The partition's rate for 10 s, its initial bucket and the buffer.
    assert result.writes.accepted == pytest.approx(1000 + 100 + 100, rel=0.02)


@pytest.mark.parametrize("function", [harness.simulate_scenario, harness.run_load_test])
def test_table_that_cannot_be_created_is_a_scenario_error(tmp_path, function):
    table = build_table_spec(WarmThroughput={"WriteUnitsPerSecond": 100})
    with pytest.raises(harness.ScenarioError, match=r"things\.yaml:\d+: CreateTable would reject"):
        function(write_scenario_file(tmp_path, table=table))


def test_home_directory_is_expanded(scenario_path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    result = harness.simulate_scenario("~/things.yaml")
    assert harness.write_report(result, "~/out") == tmp_path / "out/report.html"
    assert harness.load_result("~/out") == result


def test_records_survive_pickling_and_saving(scenario_path, tmp_path):
    result = harness.simulate_scenario(scenario_path)
    comparison = harness.compare_designs(scenario_path, jobs=1)
    for record, load, name in ((result, harness.load_result, "a"), (comparison, harness.load_comparison, "b")):
        assert pickle.loads(pickle.dumps(record)) == record
        report_path = harness.write_report(record, str(tmp_path / name))
        assert load(str(tmp_path / name)) == record
        report_path.unlink()
        assert harness.write_report(record, tmp_path / name).exists()
    with pytest.raises(harness.ConfigurationError, match="load_comparison"):
        harness.load_result(tmp_path / "b/comparison.json")
    with pytest.raises(harness.ConfigurationError, match="load_comparison"):
        harness.load_result(tmp_path / "b")


def test_write_report_never_overwrites_another_result(scenario_path, tmp_path):
    result = harness.simulate_scenario(scenario_path)
    harness.write_report(result, tmp_path / "out")
    for other in harness.simulate_scenario(scenario_path, lag="1s"), harness.compare_designs(scenario_path, jobs=1):
        with pytest.raises(harness.ConfigurationError, match="never overwritten"):
            harness.write_report(other, tmp_path / "out")
    assert harness.load_result(tmp_path / "out") == result


def test_comparison_equals_that_of_the_command_line(scenario_path, tmp_path):
    comparison = harness.compare_designs(scenario_path, rate=30, duration=2, seed=5, jobs=2)
    assert main(["compare", str(scenario_path), "--rate=30", "-t2", "--seed=5", "--jobs=1", f"--out={tmp_path}/a"]) == 0
    saved = harness.load_comparison(tmp_path / "a")
    assert (saved.designs, saved.overrides) == (comparison.designs, comparison.overrides)


def test_comparison_starts_before_its_designs_run(scenario_path):
    progress_times = []
    comparison = harness.compare_designs(
        scenario_path, jobs=1, on_progress=lambda *_: progress_times.append(datetime.now(UTC))
    )
    assert datetime.fromisoformat(comparison.started_at) <= progress_times[0]


@pytest.mark.parametrize(
    ("function", "arguments", "expected_message"),
    [
        (harness.simulate_scenario, {"rate": 0}, "rate: expected a number above 0"),
        (harness.simulate_scenario, {"seed": 1.5}, "seed: expected an integer"),
        (harness.simulate_scenario, {"duration": "soon"}, "duration: expected a duration"),
        (harness.simulate_scenario, {"emulator": {"lagg": 1}}, "did you mean 'lag'"),
        (harness.simulate_scenario, {"emulator": ["lag=1s"]}, "emulator: expected a mapping"),
        (harness.simulate_scenario, {"seed": None}, "seed: expected an integer"),
        (harness.simulate_scenario, {"rate": 40_000, "duration": "30m"}, "72,000,000 arrivals exceed the limit"),
        (harness.load_scenario, {"design": ["keys"]}, "design: expected the name"),
        (harness.write_report, {"output_directory": "out"}, "result: expected a Result"),
        (harness.compare_results, {}, "paths: expected a list"),
        (harness.compare_designs, {"live": "false"}, "live: expected True or False"),
        (harness.compare_designs, {"run_id": 5}, "run_id: expected a string"),
        (harness.compare_designs, {"calibrate": 5}, "calibrate: expected a path"),
        (harness.compare_designs, {"designs": "keys"}, "designs: expected a list"),
        (harness.compare_designs, {"designs": ["key"]}, "did you mean 'keys'"),
        (harness.compare_designs, {"max_cost": 1}, "--max-cost is for live runs"),
        (harness.compare_designs, {"jobs": 0}, "jobs: expected an integer"),
        (harness.run_load_test, {"max_cost": float("nan")}, "max_cost: expected a number"),
        (harness.run_load_test, {"allow_writes": "false"}, "allow_writes: expected True or False"),
        (harness.run_load_test, {"host": ""}, "host: expected"),
        (harness.run_load_test, {"table": ""}, "table: expected"),
        (harness.run_load_test, {"table": "Things", "host": "http://127.0.0.1:9"}, "needs --allow-writes"),
    ],
)
def test_invalid_argument_is_named(scenario_path, function, arguments, expected_message):
    with pytest.raises(harness.ConfigurationError, match=expected_message):
        function(scenario_path, **arguments)


def test_invalid_scenario_names_its_line(tmp_path):
    (tmp_path / "bad.yaml").write_text("format: 1\nnmae: x\n")
    with pytest.raises(harness.ScenarioError, match=r"bad\.yaml:2: .*did you mean 'name'"):
        harness.load_scenario(tmp_path / "bad.yaml")


def test_load_test_runs_the_loaded_scenario_whatever_the_files_say(scenario_path, tmp_path, monkeypatch):
    scenario = harness.load_scenario(scenario_path, design="keys")
    scenario_path.unlink()
    (tmp_path / "locust.conf").write_text("rate = 7\nclient = boto3\nprobe-share = 0\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCUST_RUN_TIME", "nonsense")
    with ThreadPoolExecutor() as executor:
        result = executor.submit(harness.run_load_test, scenario, processes=2, output_directory="out").result()
    assert (result.design, result.writes.accepted, result.target.workers, result.overrides) == ("keys", 20, 2, [])
    assert harness.load_result("out") == result
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("result.json", "report.html", "summary.md", "locust.log")
    }


def test_load_test_raises_the_error_of_its_subprocess(scenario_path):
    with pytest.raises(harness.CostLimitError, match="nothing was written"):
        harness.run_load_test(scenario_path, max_cost=1e-9)


def test_table_that_is_left_behind_raises_with_the_result(scenario_path, emulator):
    denial = (400, {"__type": "AccessDeniedException", "message": "no"})
    with FaultProxy(emulator) as proxy:
        proxy.intercept = lambda operation, *_: denial if operation == "DeleteTable" else None
        with pytest.raises(harness.CleanupError) as caught:
            harness.run_load_test(scenario_path, proxy.url)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.result.writes.accepted == 20
    assert list_tables(emulator) == [error.result.target.table]
    assert error.result.target.table in str(error)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_table_is_deleted_when_the_caller_is_stopped(launcher, scenario_path, emulator, signal_number):
    code = f"""
        import harness, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            harness.run_load_test("things.yaml", {json.dumps(emulator.url)}, duration=600)
        except KeyboardInterrupt:
            print("interrupted")
    """
    temporary_directory = launcher.directory / "tmp"
    temporary_directory.mkdir()
    caller = launcher.start_process("python", "-c", textwrap.dedent(code), environment={"TMPDIR": temporary_directory})
    wait_until(lambda: any(table["writes_accepted"] for table in emulator.stats()["tables"].values()))
    caller.popen.send_signal(signal_number)
    caller.assert_exit_code(0 if signal_number == signal.SIGINT else -signal.SIGKILL)
    assert list_tables(emulator) == []
    assert list(temporary_directory.iterdir()) == []
