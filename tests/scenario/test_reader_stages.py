"""Tests readers whose rate follows stages, against the integral of that rate."""

import pytest

from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.scenario.model.scenario import Scenario
from harness.simulation.driver import SimulationDriver, run_simulation
from tests.scenario.support import get_load_error, load_scenario_text

STAGES = "[{for: 4s, rate: [0, 40]}, {for: 2s, rate: 0}, {for: 4s, rate: 30}]"
# The mean rate in each second of STAGES.
READS_BY_SECOND = [5, 15, 25, 35, 0, 0, 30, 30, 30, 30]


class QueryTimeRecorder(SimulationDriver):
    def __init__(self):
        super().__init__(Emulator(Settings(lag="0", create_seconds=0)))
        self.query_times = []

    def send(self, request, on_response):
        if request.operation == "Query":
            self.query_times.append(self.now)
        super().send(request, on_response)


def load_staged_scenario(directory, run_seconds):
    text = f"""
        flows: {{f: {{steps: [{{put: {{id: a}}}}]}}}}
        readers: {{r: {{load: {STAGES}, query: {{key: {{id: a}}}}}}}}
        load: [{{for: {run_seconds}s, rate: 1}}]
    """
    return load_scenario_text(directory, text)


@pytest.mark.parametrize("worker_count", [1, 3])
@pytest.mark.parametrize("run_seconds", [3, 5, 10, 14])
def test_reads_follow_the_stages_until_they_or_the_load_end(tmp_path, run_seconds, worker_count):
    scenario = load_staged_scenario(tmp_path, run_seconds)
    driver = QueryTimeRecorder()
    start_time = driver.now
    result = run_simulation(driver, scenario, 1, worker_count=worker_count)
    seconds = [int(time - start_time) for time in driver.query_times]
    expected_counts = (READS_BY_SECOND[:run_seconds] + [0] * 15)[:15]
    assert [seconds.count(second) for second in range(15)] == expected_counts
    assert result.readers["r"].completed == scenario.readers["r"].count_reads(run_seconds) == sum(expected_counts)


def test_scale_multiplies_every_stage(tmp_path):
    scenario = load_staged_scenario(tmp_path, 10)
    reader = scenario.readers["r"]
    assert run_simulation(QueryTimeRecorder(), scenario, 1, scale=0.2).readers["r"].completed == 40
    assert (reader.peak_rate, reader.with_scaled_rate(3).count_reads(10)) == (40, 600)


def test_stages_round_trip(tmp_path):
    reader = Scenario.model_validate(load_staged_scenario(tmp_path, 10).to_dict()).readers["r"]
    assert reader.get_load_profile(10).ramps == [(4, 0, 40), (2, 0, 0), (4, 30, 30)]


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        (f"load: {STAGES}, rate: 5", "7: readers.r: set exactly one of rate, every and load"),
        ("load: []", "7: readers.r.load: List should have at least 1 item"),
        ("load: [{rate: 5}]", "7: readers.r.load[0]: 'for' is missing"),
        ("load: [{for: 0, rate: 5}]", "7: readers.r.load[0].for: Input should be greater than 0"),
        (
            "load: [{for: 1s, rate: [5, -1]}]",
            "7: readers.r.load[0].rate[1]: Input should be greater than or equal to 0",
        ),
        ("load: [{for: 1s, rate: 1000001}]", "7: readers.r.load[0].rate[0]: Input should be less than or equal to"),
    ],
)
def test_invalid_stages_are_reported_at_their_line(tmp_path, members, expected_message):
    assert get_load_error(tmp_path, f"readers:\n  r: {{scan: {{}}, {members}}}").startswith(expected_message)
