"""Computes static properties of a scenario's flows and readers: how long one can wait, and whether any writes.

The scenario must be valid: every routine that a flow calls exists, and none is recursive.
"""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from harness.scenario.model import steps as specs
from harness.scenario.model.base import ScenarioNode, find_nodes
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.values import ChoiceSpec, NumberSpec, ShardSpec, TemplateSpec

MAX_REREAD_BACKOFF_SECONDS = 3600.0


def get_reread_backoffs(policy: specs.RereadPolicy | None) -> list[float]:
    """Return the seconds to wait before each repeated read: `backoff`, doubling up to max(`backoff`, 1 hour)."""
    if policy is None:
        return []
    cap_seconds = max(policy.backoff, MAX_REREAD_BACKOFF_SECONDS)
    return [min(policy.backoff * 2.0**attempt, cap_seconds) for attempt in range(policy.attempts - 1)]


def get_max_wait_seconds(scenario: Scenario) -> float:
    """Return the longest total time that one arrival or read can spend in `wait` steps and `again` back-offs.

    Request latency and `retry` back-offs are excluded, as are flows and branches with weight 0.
    """
    calculator = _WaitCalculator(scenario)
    flow_waits = [max(calculator.measure_steps(flow.steps)) for flow in scenario.flows.values() if flow.weight]
    readers = [reader for reader in scenario.readers.values() if reader.peak_rate]
    reader_waits = [calculator.measure_each(reader.to_step(), reader.read) for reader in readers]
    return max(flow_waits + reader_waits, default=0.0)


def get_max_item_count(read: specs.PagedReadSpec, scenario: Scenario) -> int:
    """Return an upper bound on the number of items that one execution of `read` passes to its `each` steps."""
    if read.limit is None or read.pages == "all":
        return specs.MAX_EACH_ITEMS
    return min(read.limit * read.pages * _get_max_fan_out(read, scenario), specs.MAX_EACH_ITEMS)


def _get_max_fan_out(read: specs.PagedReadSpec, scenario: Scenario) -> int:
    if not isinstance(read, specs.QuerySpec) or read.fan_out is None:
        return 1
    match scenario.values[read.fan_out]:
        case ShardSpec(shard=shard_count):
            return shard_count
        case ChoiceSpec(choice=options) if all(
            isinstance(option, NumberSpec) or (isinstance(option, TemplateSpec) and not option.list_value_names())
            for option in options
        ):
            return len(options)
    return specs.MAX_FAN_OUT


def find_steps[Node: ScenarioNode](scenario: Scenario, node_type: type[Node]) -> list[Node]:
    """Return the nodes of `node_type` in the flows, the routines and the readers' `each` steps of `scenario`."""
    reader_steps = [reader.each for reader in scenario.readers.values()]
    return list(find_nodes([scenario.flows, scenario.routines, reader_steps], node_type))


def has_write_steps(scenario: Scenario) -> bool:
    """Return True if any flow or reader, with routines expanded, has a put, update, delete, batch or transaction."""
    pending_bodies = [flow.steps for flow in scenario.flows.values()]
    pending_bodies += [reader.each for reader in scenario.readers.values()]
    visited_routines: set[str] = set()
    while pending_bodies:
        steps = pending_bodies.pop()
        if any(find_nodes(steps, specs.WriteStep | specs.BatchWriteStep | specs.TransactionStep)):
            return True
        for step in find_nodes(steps, specs.CallStep):
            if step.do not in visited_routines:
                visited_routines.add(step.do)
                pending_bodies.append(scenario.routines[step.do])
    return False


class _MaxWaits(NamedTuple):
    """The maximum wait in seconds over the execution paths through some steps; -inf if there is no such path."""

    continuing: float = -inf
    """The maximum over the paths that continue with the next step."""
    terminating: float = -inf
    """The maximum over the paths that end the flow."""


def _merge_alternatives(alternatives: Iterable[_MaxWaits], delay_seconds: float = 0.0) -> _MaxWaits:
    continuing, terminating = zip(*alternatives, strict=True)
    return _MaxWaits(delay_seconds + max(continuing), delay_seconds + max(terminating))


class _WaitCalculator:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._waits_by_routine: dict[str, _MaxWaits] = {}

    def measure_steps(self, steps: specs.Steps) -> _MaxWaits:
        continuing, terminating = 0.0, -inf
        for step in steps:
            waits = self._measure_step(step)
            terminating = max(terminating, continuing + waits.terminating)
            continuing += waits.continuing
        return _MaxWaits(continuing, terminating)

    def measure_each(self, step: specs.PagedReadStep, read: specs.PagedReadSpec) -> float:
        """Return the maximum total wait of the `each` steps of `step`, whose query or scan is `read`."""
        # With `until: found`, only the last attempt returns items.
        attempt_count = step.again.attempts if step.again and step.again.until == "missing" else 1
        item_count = min(attempt_count * get_max_item_count(read, self._scenario), specs.MAX_EACH_ITEMS)
        return item_count * max(self.measure_steps(step.each))

    def _measure_step(self, step: specs.Step) -> _MaxWaits:
        match step:
            case specs.WaitStep():
                return _MaxWaits(continuing=max(step.wait))
            case specs.StopStep():
                return _MaxWaits(terminating=0.0)
            case specs.WriteStep() | specs.TransactionStep():
                return _MaxWaits(continuing=0.0, terminating=max(self.measure_steps(step.rejected)))
            case specs.ReadStep():
                delay_seconds = sum(get_reread_backoffs(step.again))
                if isinstance(step, specs.QueryStep | specs.ScanStep):
                    read = step.query if isinstance(step, specs.QueryStep) else step.scan
                    delay_seconds += self.measure_each(step, read)
                # Each attempt can be the first to give the `until` result, so either result can follow all back-offs.
                return _merge_alternatives(map(self.measure_steps, (step.found, step.missing)), delay_seconds)
            case specs.IfStep():
                return _merge_alternatives(map(self.measure_steps, (step.then, step.otherwise)))
            case specs.BranchStep():
                return _merge_alternatives(self.measure_steps(path.steps) for path in step.branch if path.weight)
            case specs.CallStep():
                if step.do not in self._waits_by_routine:
                    self._waits_by_routine[step.do] = self.measure_steps(self._scenario.routines[step.do])
                return self._waits_by_routine[step.do]
            case specs.BatchWriteStep() | specs.CountStep():
                return _MaxWaits(continuing=0.0)
