"""Runs the same engine and emulator as a live run in virtual time, with no waiting and no I/O."""

from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from math import inf

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.messages import Request, Response
from harness.emulator.service import Emulator
from harness.emulator.settings import describe_settings
from harness.engine.driver import Driver
from harness.engine.engine import Engine, EngineConfig
from harness.engine.events import EventRunner
from harness.engine.phases import run_duplicate_scan, run_preload
from harness.engine.run_id import get_versions
from harness.engine.session import WriteGuard
from harness.errors import ConfigurationError
from harness.measure.aggregator import MetricsAggregator
from harness.measure.cost_tracker import CostTracker
from harness.measure.counters import IntervalSnapshot
from harness.probes.sampling import NO_PROBES, SamplingPlan
from harness.results.builder import RunMetadata, build_result
from harness.results.calibration import EMULATOR_ROUND_TRIP_SECONDS
from harness.results.run import Result, TargetInfo
from harness.scenario.model.scenario import Scenario
from harness.scheduler import Scheduler
from harness.simulation.model_lag import ModelLagRecorder
from harness.simulation.start_request import StartDemand, build_start_request

MAX_SIMULATED_ARRIVALS = 5_000_000
"""The limit for one run, which takes some minutes at that size."""

_START_TIME = datetime(2027, 1, 1, 12, tzinfo=UTC)
_START_TIMESTAMP = _START_TIME.timestamp()
_DRAIN_STEP_RATIO = 0.002


class SimulationDriver(Driver):
    def __init__(self, emulator: Emulator, round_trip: float = EMULATOR_ROUND_TRIP_SECONDS) -> None:
        self.emulator = emulator
        self.now = 0.0
        self.round_trip = round_trip
        self._pending_responses: deque[tuple[Response, Callable[[Response], None]]] = deque()
        self._timers: dict[Scheduler, float] = {}

    def get_time(self) -> float:
        return self.now

    def get_wall_time(self) -> float:
        return _START_TIMESTAMP + self.now

    def create_scheduler(self) -> Scheduler:
        def set_timer(deadline: float) -> None:
            self._timers[scheduler] = deadline

        scheduler = Scheduler(lambda: self.now, self.send, set_timer)
        return scheduler

    def send(self, request: Request, on_response: Callable[[Response], None]) -> None:
        sent_at = self.now
        received_at = sent_at + self.round_trip
        try:
            body = self.emulator.handle_request(request.operation, request.body, self.server_time)
            response = Response(
                200, "", body, sent_at, received_at + self.emulator.get_response_delay(request.operation)
            )
        except DynamoError as error:
            response = Response(error.status, error.code, error.to_response_body(), sent_at, received_at)
        responses = self._pending_responses
        if responses and responses[-1][0].received_at > response.received_at:
            insort(responses, (response, on_response), key=lambda pending: pending[0].received_at)
        else:
            responses.append((response, on_response))

    @property
    def server_time(self) -> float:
        """The emulator's time for a request that is sent now."""
        return self.now + self.round_trip / 2

    def get_next_event_time(self) -> float:
        """Return the time of the next timer or response, or infinity if there is none."""
        response_at = self._pending_responses[0][0].received_at if self._pending_responses else inf
        return min([response_at, *self._timers.values()])

    def sleep(self, seconds: float) -> None:
        deadline = self.now + seconds
        responses = self._pending_responses
        timers = self._timers
        while True:
            timer_at = min(timers.values(), default=inf)
            response_at = responses[0][0].received_at if responses else inf
            if response_at <= timer_at and response_at <= deadline:
                self.now = response_at
                response, on_response = responses.popleft()
                on_response(response)
            elif timer_at <= deadline:
                self.now = timer_at
                scheduler = min(timers, key=timers.__getitem__)
                del timers[scheduler]
                scheduler.run_due_timers()
            else:
                self.now = deadline
                return

    def drain_indexes(self) -> None:
        """Advance the time until the indexes have applied every write. The step grows, to cover a backlog of days."""
        started_at = self.now
        while any(table.has_pending_updates for table in self.emulator.get_tables(self.server_time)):
            self.sleep(max(1.0, _DRAIN_STEP_RATIO * (self.now - started_at)))


def _run_load(
    driver: SimulationDriver, engines: list[Engine], lag_recorder: ModelLagRecorder | None
) -> MetricsAggregator:
    """Run `engines` until they have finished, and aggregate a snapshot of each second that is not idle."""
    aggregator = MetricsAggregator()
    started_at = driver.now
    config = engines[0].config

    def sample_emulator() -> None:
        table_stats = driver.emulator.get_stats(driver.server_time)["tables"][config.table_name]
        aggregator.add_emulator_sample(driver.now - started_at, table_stats)

    def set_index_active(name: str, is_active: bool) -> None:
        for engine in engines:
            engine.set_index_active(name, is_active)
        if is_active and lag_recorder:
            lag_recorder.add_index(name)
        elif is_active:
            request = {"TableName": config.table_name, "IndexName": name}
            driver.emulator.handle_request("StartLagRecording", request, driver.server_time)

    sample_emulator()
    event_scheduler = driver.create_scheduler()
    EventRunner(config.scenario, config.table_name, event_scheduler, aggregator, set_index_active).start(started_at)
    for engine in engines:
        engine.start_flows()
        engine.start_readers()
    second = 0
    timeline_end = inf
    while True:
        driver.sleep(started_at + second + 1 - driver.now)
        sample_emulator()
        for engine in engines:
            engine.recorder.snapshot.second = second
            snapshot = engine.take_snapshot()
            if lag_recorder and engine is engines[0]:
                lag_recorder.add_to_snapshot(snapshot, driver.server_time)
            aggregator.add_snapshot(snapshot)
        second += 1
        if aggregator.problems:
            for engine in engines:
                engine.scheduler.halt()
        has_pending_writes = lag_recorder is not None and lag_recorder.has_pending_writes
        if all(engine.is_finished for engine in engines):
            # The timeline follows a backlog for as long as probes would.
            timeline_end = min(timeline_end, second + config.scenario.probes.timeout)
            if second >= timeline_end or not has_pending_writes:
                break
        elif not has_pending_writes and (idle_until := int(driver.get_next_event_time() - started_at)) > second:
            second = idle_until - 1
    event_scheduler.halt()
    if lag_recorder and has_pending_writes:
        driver.drain_indexes()
        sample_emulator()
        snapshot = IntervalSnapshot(second - 1, budget_usage=engines[0].get_budget_usage())
        lag_recorder.add_to_snapshot(snapshot, driver.server_time)
        aggregator.add_snapshot(snapshot)
    return aggregator


def run_simulation(
    driver: SimulationDriver,
    scenario: Scenario,
    seed: int,
    sampling: SamplingPlan | None = None,
    scale: float = 1.0,
    worker_count: int = 1,
    *,
    start_demand: StartDemand | None = None,
    cost_tracker: CostTracker | None = None,
    guard: WriteGuard | None = None,
) -> Result:
    """Run `scenario` from the creation of its table, with the load multiplied by `scale`.

    Without `sampling` no probe is sent, and lag and staleness are taken from the model. A table that the emulator
    already has is used as it is. The table starts in the steady state of `start_demand`, or else as a new one.
    """
    emulator = driver.emulator
    table_name = scenario.table.TableName
    cost_tracker = cost_tracker or CostTracker(scenario, driver.get_time)
    if not emulator.get_tables(driver.now):
        try:
            emulator.handle_request("CreateTable", scenario.table.to_definition(), driver.now)
        except DynamoError as error:
            raise ConfigurationError(f"the table {table_name} cannot be created: {error.message}") from None
        driver.sleep(emulator.settings.create_seconds)
    config = EngineConfig(scenario, table_name, seed, sampling or NO_PROBES, worker_count=worker_count, scale=scale)
    sends_probes = config.sampling.probe_share > 0
    start_request = build_start_request(scenario, table_name, start_demand, scale)
    if scenario.preload and scenario.has_auto_scaling:
        # The declared capacity may be far below what auto scaling gives the table.
        emulator.handle_request("StartRun", start_request, driver.now)
    run_preload(driver, config, cost_tracker, guard, send_probes=sends_probes)
    if sends_probes:
        emulator.handle_request("StartLagRecording", {"TableName": table_name}, driver.server_time)
    else:
        driver.drain_indexes()
    emulator.handle_request("StartRun", start_request, driver.server_time)
    cost_tracker.start_load()
    lag_recorder = None
    if sampling is None:
        lag_recorder = ModelLagRecorder(emulator.get_tables(driver.server_time)[0], driver.round_trip, driver.now)

    limits = cost_tracker.get_limits(worker_count)
    config = replace(config, limits=limits, mean_preloaded_units=cost_tracker.mean_preloaded_units)
    engines = [
        Engine(replace(config, worker_index=worker_index), driver.create_scheduler(), driver.get_wall_time, guard)
        for worker_index in range(worker_count)
    ]
    aggregator = _run_load(driver, engines, lag_recorder)
    cost_tracker.add_load(aggregator)
    lag_recording = emulator.handle_request("DescribeLagRecording", {"TableName": table_name}, driver.server_time)
    if scenario.duplicates:
        run_duplicate_scan(driver, config, cost_tracker, aggregator)

    metadata = RunMetadata(
        run_id=f"{scenario.name}-{scenario.design}-{seed}",
        started_at=_START_TIME.isoformat(),
        scenario=scenario,
        seed=seed,
        target=TargetInfo(kind="simulation", table=table_name, scale=scale, workers=worker_count),
        probe_share=config.sampling.probe_share,
        versions=get_versions(),
        assumptions=describe_settings(emulator.settings),
        index_probe_shares=config.sampling.index_shares,
        exact_lags=lag_recorder.get_lags() if lag_recorder else None,
        true_lags=lag_recording["Indexes"],
        cost=cost_tracker.get_cost() if scale == 1 else None,
    )
    return build_result(aggregator, metadata)
