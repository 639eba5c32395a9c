"""Resolve what a run uses: its endpoint, its table, its probe sampling and its cost limit."""

import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import inf

from harness.aws.endpoint import Endpoint, create_embedded_endpoint, describe_table, resolve_endpoint
from harness.aws.journal import JournalHeader
from harness.aws.tables import DisposableTable, validate_existing_table, validate_key_schema
from harness.aws.write_guard import BATCH_UNSUPPORTED_MESSAGE
from harness.dynamodb.capacity import get_capacity_limits
from harness.dynamodb.values import Json
from harness.emulator.server.process import EmulatorProcess
from harness.errors import ConfigurationError, CostLimitError
from harness.locust_plugin.plan import RunPlan
from harness.measure.cost import CostBreakdown
from harness.measure.cost_tracker import CostTracker
from harness.probes.sampling import SamplingPlan
from harness.report.cost_text import COST_COMPONENT_LABELS, format_cost_breakdown
from harness.report.formatting import format_duration
from harness.scenario.capacity_validation import validate_target
from harness.scenario.model.base import ScenarioLineError
from harness.scenario.model.scenario import Scenario
from harness.scenario.workload.compiler import Workload
from harness.simulation.cost_estimate import DEFAULT_MAX_COST, CostEstimate, estimate_cost
from harness.simulation.probe_planning import plan_probes
from harness.simulation.start_request import StartDemand, build_start_request
from harness.simulation.steady_state import estimate_start_demand

_LONG_PRELOAD_SECONDS = 60

logger = logging.getLogger("gsi-harness")


@dataclass(frozen=True)
class RunResources:
    scenario: Scenario
    """The plan's scenario. On an existing table it has that table's keys and indexes."""
    endpoint: Endpoint
    emulator: EmulatorProcess | None
    """Set only for the embedded emulator."""
    table_name: str
    disposable_table: DisposableTable | None
    """Set unless --table is given. The coordinator creates and deletes it."""
    journal_header: JournalHeader | None
    """Set only for an existing table."""
    sampling: SamplingPlan
    cost_tracker: CostTracker
    start_demand: StartDemand | None
    """Set only for the embedded emulator, whose table can start in a steady state."""

    def start_emulator_run(self) -> None:
        self.call_emulator("StartRun", build_start_request(self.scenario, self.table_name, self.start_demand))

    def get_emulator_stats(self) -> Json | None:
        """Return the embedded emulator's statistics of the run's table, or None if there is none or it has exited."""
        with suppress(OSError):
            return self.emulator.stats()["tables"][self.table_name] if self.emulator else None
        return None

    def call_emulator(self, operation: str, parameters: Json | None = None) -> Json:
        """Call `operation` of the embedded emulator on the run's table. Return {} if there is none or it has exited."""
        with suppress(OSError):
            request = {"TableName": self.table_name, **(parameters or {})}
            return self.emulator.call(operation, request) if self.emulator else {}
        return {}


def open_resources(plan: RunPlan, run_id: str, stack: ExitStack) -> RunResources:
    """Resolve the endpoint, and check the table and the estimated cost. Nothing is written to the endpoint.

    Without a host, start an embedded emulator, which runs until `stack` is closed.
    """
    options = plan.options
    validate_target(plan.scenario, is_embedded_emulator=not options.host, is_existing_table=bool(options.table))
    if options.host:
        emulator = None
        endpoint = resolve_endpoint(options.host, option_name=options.host_option)
    else:
        emulator = stack.enter_context(EmulatorProcess(plan.emulator_settings))
        endpoint = create_embedded_endpoint(emulator.url)

    if options.table:
        table_name = options.table
        disposable_table = None
        description = describe_table(endpoint, table_name)
        scenario = _adopt_existing_table(plan.scenario, endpoint, description, options.allow_streams)
        mean_rate = scenario.load_profile.arrival_count / (scenario.load_profile.seconds or inf)
        journal_header = JournalHeader.from_description(endpoint, table_name, description, run_id, mean_rate)
        read_capacities = get_capacity_limits(description, "Read")
    else:
        scenario = plan.scenario
        disposable_table = DisposableTable(endpoint, scenario.table, run_id)
        table_name = disposable_table.name
        journal_header = None
        read_capacities = None
    sampling = plan_probes(scenario, options.probe_share, read_capacities)

    max_cost = DEFAULT_MAX_COST if options.max_cost is None and endpoint.is_billable else options.max_cost
    estimate = CostEstimate(CostBreakdown())
    if max_cost is not None:
        table_type = "EXISTING" if options.table else "disposable"
        logger.warning(
            f"Account {endpoint.get_account_label()}, region {endpoint.region}, "
            f"{table_type} table {table_name} at {endpoint.url}"
        )
        estimate = _check_estimated_cost(plan, scenario, sampling, max_cost)
    cost_tracker = CostTracker(
        scenario,
        time.monotonic,
        max_cost,
        is_existing_table=bool(options.table),
        max_throttle_count=options.max_throttles if options.table else None,
        max_item_units=estimate.max_item_units,
        estimate=estimate.cost,
    )
    return RunResources(
        scenario=scenario,
        endpoint=endpoint,
        emulator=emulator,
        table_name=table_name,
        disposable_table=disposable_table,
        journal_header=journal_header,
        sampling=sampling,
        cost_tracker=cost_tracker,
        start_demand=estimate_start_demand(scenario) if emulator else None,
    )


def _adopt_existing_table(scenario: Scenario, endpoint: Endpoint, description: Json, allow_streams: bool) -> Scenario:
    """Return `scenario` with the schema in `description`. Raise ConfigurationError if it cannot run on that table."""
    actual_table = validate_existing_table(endpoint, description, allow_streams)
    validate_key_schema(scenario.table, actual_table)
    if scenario.duplicates:
        logger.warning("Duplicates are not counted on an existing table: that would scan all of it.")
    if scenario.has_auto_scaling:
        logger.warning("The scenario's auto_scaling is not applied: an existing table keeps its own policies.")
    scenario = scenario.model_copy(update={"table": actual_table, "duplicates": {}, "auto_scaling": None})
    try:
        workload = Workload(scenario)
    except ScenarioLineError as error:
        raise ConfigurationError(
            f"line {error.line} of the scenario does not match the table {actual_table.TableName}: {error}"
        ) from None
    if workload.numbers_per_arrival > 1:
        raise ConfigurationError(BATCH_UNSUPPORTED_MESSAGE)
    return scenario


def _check_estimated_cost(plan: RunPlan, scenario: Scenario, sampling: SamplingPlan, max_cost: float) -> CostEstimate:
    """Log and return the estimate. Raise CostLimitError if it exceeds `max_cost`."""
    estimate = estimate_cost(scenario, sampling.probe_share, bool(plan.options.table), plan.options.seed)
    price_date = scenario.effective_prices.as_of
    breakdown = format_cost_breakdown(estimate.cost)
    logger.warning(f"Estimated cost ${estimate.total:.4f} at prices of {price_date}: {breakdown}")
    if estimate.preload_seconds > _LONG_PRELOAD_SECONDS:
        logger.warning(f"The table's write capacity makes the preload take {format_duration(estimate.preload_seconds)}")
    if plan.users.is_open_ended:
        logger.warning(f"The estimate excludes the requests of Python users; the run stops at ${max_cost:g}.")
    if estimate.total > max_cost:
        components = estimate.cost.get_components()
        largest_component = COST_COMPONENT_LABELS[max(components, key=components.__getitem__)]
        raise CostLimitError(
            f"the estimated cost, ${estimate.total:.4f} (largest component: {largest_component}), is above "
            f"--max-cost {max_cost:g}; nothing was written"
        )
    return estimate
