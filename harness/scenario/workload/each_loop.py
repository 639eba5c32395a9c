"""Runs the `each` steps of a query or scan for every item that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.dynamodb.values import Item
from harness.scenario.model.steps import MAX_EACH_ITEMS, PagedReadStep
from harness.scenario.workload.rng import FlowContext, splitmix64
from harness.scenario.workload.session import FlowOutcome, FlowSession
from harness.scheduler import Task

_TOO_MANY_ITEMS_MESSAGE = (
    f"the read returned more than {MAX_EACH_ITEMS:,} items for `each`; set limit and pages, or use a key condition "
    "that excludes the items which the steps write"
)


@dataclass(frozen=True)
class CompiledEach:
    step: PagedReadStep
    run_steps: Callable[[FlowContext, FlowSession], Task[FlowOutcome | None]]
    named_generators: Sequence[Callable[[FlowContext], Any]]
    """The generators of the named values that the steps use."""
    stream_id: int


class EachLoop:
    """One arrival's iteration over the items of one read step, across its pages and repeated reads."""

    def __init__(self, each: CompiledEach, arrival: FlowContext, session: FlowSession) -> None:
        self._each = each
        self._arrival = arrival
        self._session = session
        self._item_count = 0
        self.has_failed = False
        """Whether a request for any item failed."""

    def process_page(self, items: list[Item]) -> Task[None]:
        """Run the steps for one item after another. An item's outcome ends only its own steps."""
        each = self._each
        arrival = self._arrival
        if self._item_count + len(items) > MAX_EACH_ITEMS:
            raise each.step.create_error(_TOO_MANY_ITEMS_MESSAGE)
        # Named values are drawn in the arrival's context, which caches them for the items' contexts.
        for generate in each.named_generators:
            generate(arrival)
        for item in items:
            item_context = self._create_item_context(item)
            self._item_count += 1
            outcome = yield from each.run_steps(item_context, self._session)
            arrival.wait_seconds += item_context.wait_seconds
            self.has_failed |= outcome is FlowOutcome.FAILED

    def _create_item_context(self, item: Item) -> FlowContext:
        """Return a context with its own random numbers, so probes also sample it independently of other items."""
        arrival = self._arrival
        salt = splitmix64(arrival.random_bits ^ self._each.stream_id, self._item_count)
        item_context = FlowContext(salt, arrival.number, arrival.wall_clock)
        item_context.named_values.update(arrival.named_values)
        item_context.item_key = item
        if name := self._each.step.name:
            item_context.named_values[name] = item
        return item_context
