"""Generates one worker's share of the load, open loop, and provides a snapshot of its counters every second."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from random import Random

from harness.dynamodb.messages import Request, Response
from harness.dynamodb.throttles import is_throttled
from harness.engine.budget import RequestBudget
from harness.engine.events import PROBE_GRACE_SECONDS
from harness.engine.retry import RetryController
from harness.engine.session import MeasuredSession, WriteGuard
from harness.errors import CostLimitError, HarnessError, LimitError
from harness.measure import histogram
from harness.measure.cost_tracker import HOUR_LIMIT_MESSAGE
from harness.measure.counters import IntervalSnapshot
from harness.measure.findings import Finding
from harness.measure.limits import BudgetUsage, EngineLimits
from harness.measure.recorder import MetricsRecorder
from harness.probes.context import ProbeConfig, ProbeContext
from harness.probes.manager import ProbeManager
from harness.probes.sampling import NO_PROBES, SamplingPlan
from harness.results.validity import LATE_THRESHOLD_SECONDS
from harness.scenario.model.base import ScenarioLineError, find_nodes
from harness.scenario.model.load import LoadProfile
from harness.scenario.model.retry import RetryPolicy
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import TransactionStep
from harness.scenario.workload.compiler import CompiledStep, Workload
from harness.scenario.workload.rng import FlowContext, derive_stream_id
from harness.scenario.workload.schedule import iter_arrivals
from harness.scenario.workload.session import FlowOutcome
from harness.scheduler import Scheduler, Task

MAX_IN_FLIGHT = 1000
MAX_ACTIVE_FLOWS = 500_000
_MAX_PIPELINED_RATIO = 0.3
_MAX_ARRIVAL_DELAY_SECONDS = 1.0
# Ending just before a full second does not add an empty one to the timeline.
_LOAD_END_MARGIN_SECONDS = 0.1
# A worker that is behind schedule must still read responses, or it would overstate their latency.
_MAX_ARRIVALS_PER_YIELD = 32


@dataclass(frozen=True)
class EngineConfig:
    """The scenario, sampling plan and limits of one worker's engine."""

    scenario: Scenario
    table_name: str
    seed: int
    sampling: SamplingPlan = NO_PROBES
    worker_index: int = 0
    worker_count: int = 1
    scale: float = 1.0
    max_in_flight: int = MAX_IN_FLIGHT
    limits: EngineLimits = field(default_factory=EngineLimits)
    mean_preloaded_units: float = 1.0


class Engine:
    """Runs a scenario's flows, readers and probes on `scheduler`.

    `config.limits` apply from construction, so that no caller can send a request without them.
    """

    def __init__(
        self,
        config: EngineConfig,
        scheduler: Scheduler,
        wall_clock: Callable[[], float],
        guard: WriteGuard | None = None,
    ) -> None:
        self.config = config
        self.scheduler = scheduler
        self.wall_clock = wall_clock
        self.workload = Workload(config.scenario, config.table_name)
        self.start_time = scheduler.clock()
        self.recorder = MetricsRecorder(self.workload.schema, self.start_time, config.mean_preloaded_units)
        self._rng = Random(derive_stream_id(config.seed, config.worker_index))
        self._retries = self._create_retry_controller(config.scenario.retry)
        self._load_profile = LoadProfile.from_stages(config.scenario.load, config.scale)
        probe_settings = config.scenario.probes
        sampling = config.sampling
        probe_config = ProbeConfig(
            timeout=probe_settings.timeout,
            max_page_size=probe_settings.read_budget,
            worker_count=config.worker_count,
            read_units_per_second=sampling.read_units_per_second,
            load_seconds=self._load_profile.seconds,
            max_pipelined_lookups=int(_MAX_PIPELINED_RATIO * config.max_in_flight),
        )
        probe_context = ProbeContext(
            self.workload.schema, probe_config, self.recorder, scheduler.clock, scheduler.spawn, self._rng
        )
        self.probes = ProbeManager(probe_context, sampling.index_shares, sampling.inspected_share)
        self._unreadable_indexes = {index.IndexName for index in config.scenario.added_indexes}
        for name in self._unreadable_indexes:
            probe_context.indexes[name].is_active = False
        self.recorder.counters.counters.update(dict.fromkeys(sorted(self.workload.counter_names), 0))
        self._active_flow_count = 0
        self._active_schedule_count = 0
        scheduler.response_listeners.append(self.recorder.record_response)
        scheduler.on_error = self._handle_error
        self.abort_error: Exception | None = None
        """The exception that aborted the engine, if one did."""
        self.guard = guard
        self.budget: RequestBudget | None = None
        self._enforce_limits(config.limits)

    @property
    def is_finished(self) -> bool:
        is_idle = self.scheduler.is_halted or not (
            self._active_schedule_count or self._active_flow_count or self.probes.active_probe_count
        )
        return is_idle and not self.scheduler.in_flight_count

    def create_session(self, label: str, retry: RetryPolicy | None = None) -> MeasuredSession:
        retries = self._create_retry_controller(retry) if retry else self._retries
        return MeasuredSession(label, self.config.table_name, self.recorder, self.probes, retries, self.guard)

    def _create_retry_controller(self, policy: RetryPolicy) -> RetryController:
        return RetryController(policy, self._rng, self.scheduler.clock, self.config.scale / self.config.worker_count)

    def start_flows(self) -> None:
        workload = self.workload
        scenario = self.config.scenario
        if (choose_flow := workload.choose_flow) is None:
            return
        flows = [(step, self.create_session(name)) for name, step in workload.flows.items()]
        salt = derive_stream_id(self.config.seed)
        stride = workload.numbers_per_arrival
        wall_clock = self.wall_clock
        first_arrival_number = scenario.preload.count if scenario.preload else 0

        def create_task(arrival_number: int) -> Task[None]:
            flow_context = FlowContext(salt, first_arrival_number + arrival_number * stride, wall_clock)
            step, session = flows[choose_flow(flow_context)] if len(flows) > 1 else flows[0]
            return self._run_flow(step, flow_context, session)

        # Transaction conflicts depend on how often two arrivals nearly coincide.
        has_transactions = any(find_nodes([scenario.flows, scenario.routines], TransactionStep))
        arrival_times = self._iter_arrival_times(self._load_profile, "arrivals", is_independent=has_transactions)
        self.scheduler.spawn(self._schedule_arrivals(arrival_times, create_task))
        if scenario.events or scenario.has_auto_scaling:
            self.scheduler.spawn(self._wait_for_load_end())

    def start_readers(self, seconds: float | None = None) -> None:
        for name, step in self.workload.readers.items():
            self._start_reader(name, step, seconds or self._load_profile.seconds)

    def set_index_active(self, name: str, is_active: bool) -> None:
        """Start or stop the probes and the readers of the index `name`, which an event has added or will drop."""
        self.probes.context.indexes[name].is_active = is_active
        if is_active:
            self._unreadable_indexes.discard(name)
        else:
            self.scheduler.spawn(self._stop_reading_index(name))

    def take_snapshot(self) -> IntervalSnapshot:
        """Return the counters recorded since the previous call. Call this once a second."""
        is_load_active = self._active_schedule_count or self._active_flow_count
        self.probes.context.is_load_finished = bool(self._load_profile.seconds) and not is_load_active
        snapshot = self.recorder.take_snapshot()
        snapshot.max_stale_ages = self.probes.get_max_stale_ages()
        snapshot.worker_index = self.config.worker_index
        snapshot.budget_usage = self.get_budget_usage()
        return snapshot

    def get_budget_usage(self) -> BudgetUsage:
        return self.budget.get_usage() if self.budget else BudgetUsage()

    def abort(self, code: str, message: str) -> None:
        """Halt the scheduler, and record a problem with `code` and `message` unless it was already halted."""
        if not self.scheduler.is_halted:
            self.recorder.snapshot.problems.append(Finding(code, "problem", message))
        self.scheduler.halt()

    def _enforce_limits(self, limits: EngineLimits) -> None:
        scheduler = self.scheduler
        guard = self.guard
        throttle_count = 0
        if limits.seconds < inf:
            scheduler.spawn(self._stop_after(limits.seconds))
        if limits.dollars == inf and not limits.is_existing_table:
            return
        self.budget = budget = RequestBudget(limits, self.config.scenario.effective_prices, self.workload.schema)

        def settle_response(request: Request, response: Response) -> None:
            nonlocal throttle_count
            budget.settle_request(request, response)
            throttle_count += bool(response.error) and is_throttled(response)
            if limits.throttle_count is not None and throttle_count > limits.throttle_count:
                self._handle_error(LimitError("the existing table throttled more requests than --max-throttles allows"))

        def guard_write(request: Request) -> Request:
            assert guard is not None
            try:
                budget.reserve_cleanup(request)
                return guard(request)
            except HarnessError as error:
                # A Python user's write is guarded in a task whose errors go to that user, and would not stop the run.
                self._handle_error(error)
                raise

        scheduler.on_request = budget.reserve_request
        scheduler.response_listeners.append(settle_response)
        self.guard = guard and guard_write

    def _stop_reading_index(self, name: str) -> Task[None]:
        yield PROBE_GRACE_SECONDS
        self._unreadable_indexes.add(name)
        self.probes.cancel_probes(name)

    def _wait_for_load_end(self) -> Task[None]:
        """Keep the run going through a last stage that has few or no arrivals, in which the table may still change."""
        self._active_schedule_count += 1
        yield max(0.0, self.start_time + self._load_profile.seconds - self.scheduler.clock() - _LOAD_END_MARGIN_SECONDS)
        self._active_schedule_count -= 1

    def _stop_after(self, seconds: float) -> Task[None]:
        if seconds > 0:
            yield seconds
        self._handle_error(CostLimitError(HOUR_LIMIT_MESSAGE))

    def _handle_error(self, error: Exception) -> None:
        if not self.scheduler.is_halted:
            self.abort_error = error
        if isinstance(error, LimitError):
            self.abort("limit_reached", f"the run was aborted: {error}")
        elif isinstance(error, ScenarioLineError):
            location = f" at line {error.line}" if error.line else ""
            self.abort("scenario_error", f"the scenario stopped the run{location}: {error}")
        elif isinstance(error, HarnessError):
            self.abort("task_error", str(error))
        else:
            self.abort("task_error", f"a flow or probe raised {error!r}")

    def _iter_arrival_times(
        self, profile: LoadProfile, stream_label: str, is_independent: bool = False
    ) -> Iterator[tuple[float, int]]:
        return iter_arrivals(
            profile,
            derive_stream_id(self.config.seed, "times", stream_label),
            self.config.worker_index,
            self.config.worker_count,
            is_independent=is_independent,
        )

    def _start_reader(self, name: str, step: CompiledStep, seconds: float) -> None:
        reader = self.config.scenario.readers[name]
        session = self.create_session(name)
        # The cost of a full scan scales with the table, so scaling its rate too would apply the scale twice.
        is_full_scan = reader.scan is not None and reader.scan.pages == "all"
        load_profile = reader.get_load_profile(seconds, 1 if is_full_scan else self.config.scale)
        # A name cannot contain parentheses, so they separate a reader's random stream from the preload's and flows'.
        stream_label = f"({name})" if name in ("preload", "arrivals") else name
        salt = derive_stream_id(self.config.seed, stream_label)

        def create_task(arrival_number: int) -> Task[None]:
            if reader.read.index not in self._unreadable_indexes:
                yield from self._run_flow(step, FlowContext(salt, arrival_number, self.wall_clock), session)

        arrival_times = self._iter_arrival_times(load_profile, stream_label)
        self.scheduler.spawn(self._schedule_arrivals(arrival_times, create_task, name))

    def _schedule_arrivals(
        self,
        arrival_times: Iterator[tuple[float, int]],
        create_task: Callable[[int], Task[None]],
        reader_name: str | None = None,
    ) -> Task[None]:
        """Spawn a task at each of `arrival_times`. Drop an arrival, and count it, if the engine is overloaded."""
        scheduler = self.scheduler
        recorder = self.recorder
        clock = scheduler.clock
        max_in_flight = self.config.max_in_flight
        self._active_schedule_count += 1
        arrivals_since_yield = 0
        for offset_seconds, arrival_number in arrival_times:
            seconds_until_due = self.start_time + offset_seconds - clock()
            arrivals_since_yield += 1
            if seconds_until_due > 0 or arrivals_since_yield > _MAX_ARRIVALS_PER_YIELD:
                yield max(seconds_until_due, 1e-9)
                seconds_until_due = self.start_time + offset_seconds - clock()
                arrivals_since_yield = 0
            arrival_counts = recorder.counters.arrivals
            is_dropped = (
                scheduler.in_flight_count >= max_in_flight
                or self._active_flow_count >= MAX_ACTIVE_FLOWS
                or -seconds_until_due > _MAX_ARRIVAL_DELAY_SECONDS
            )
            if reader_name is None:
                arrival_counts["planned"] += 1
                arrival_counts["dropped" if is_dropped else "started"] += 1
                if -seconds_until_due > LATE_THRESHOLD_SECONDS and not is_dropped:
                    arrival_counts["late"] += 1
            else:
                arrival_counts["reads_dropped" if is_dropped else "reads_started"] += 1
            if not is_dropped:
                scheduler.spawn(create_task(arrival_number))
            if scheduler.is_halted:
                break
        self._active_schedule_count -= 1

    def _run_flow(self, step: CompiledStep, flow_context: FlowContext, session: MeasuredSession) -> Task[None]:
        clock = self.scheduler.clock
        start_time = clock()
        self._active_flow_count += 1
        try:
            outcome = yield from step(flow_context, session)
        finally:
            self._active_flow_count -= 1
        counters = self.recorder.counters.activities[session.label]
        counters.endings["completed" if outcome is None else outcome.value] += 1
        if outcome is not FlowOutcome.FAILED:
            counters.latency[histogram.get_bucket_index(clock() - start_time - flow_context.wait_seconds)] += 1
