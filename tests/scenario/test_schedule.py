"""Tests the open-loop arrival schedule."""

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.scenario.model.load import LoadProfile, Ramp
from harness.scenario.workload.schedule import iter_arrivals

rates = st.one_of(st.just(0.0), st.floats(0.01, 100))
profiles = st.lists(st.builds(Ramp, st.floats(0.01, 3), rates, rates), min_size=1, max_size=4)
salts = st.integers(0, 2**64 - 1)


def compute_cumulative_arrivals(ramps, time):
    total = 0
    for seconds, start_rate, end_rate in ramps:
        elapsed = max(0, min(time, seconds))
        total += start_rate * elapsed + (end_rate - start_rate) / seconds * elapsed**2 / 2
        time -= seconds
    return total


@settings(max_examples=60, deadline=None)
@given(profiles, salts)
def test_arrival_k_is_due_while_the_profile_accumulates_its_kth_arrival(ramps, salt):
    profile = LoadProfile(ramps)
    times = list(iter_arrivals(profile, salt))
    assert [number for _, number in times] == list(range(len(times)))
    assert times == sorted(times)
    assert abs(len(times) - profile.arrival_count) <= 1
    for time, number in times:
        assert 0 <= time <= profile.seconds + 1e-9
        assert number - 1e-6 <= compute_cumulative_arrivals(ramps, time) <= number + 1 + 1e-6


@settings(max_examples=60, deadline=None)
@given(profiles, salts, st.integers(2, 7))
def test_workers_partition_the_arrivals(ramps, salt, worker_count):
    profile = LoadProfile(ramps)
    worker_schedules = [
        list(iter_arrivals(profile, salt, worker_index, worker_count)) for worker_index in range(worker_count)
    ]
    merged_schedule = sorted(arrival for worker_schedule in worker_schedules for arrival in worker_schedule)
    assert merged_schedule == list(iter_arrivals(profile, salt))
    assert max(map(len, worker_schedules)) - min(map(len, worker_schedules)) <= 1


def test_integer_counts_are_exact_and_zero_rate_has_no_arrivals():
    profile = LoadProfile([Ramp(2, 100, 100), Ramp(1, 0, 0), Ramp(2, 0, 200)])
    times = [time for time, _ in iter_arrivals(profile, salt=7)]
    assert [sum(second <= time < second + 1 for time in times) for second in range(5)] == [100, 100, 0, 50, 150]
