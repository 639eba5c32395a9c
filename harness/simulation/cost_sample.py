"""Simulates a sample of a run with no throttling, and records the statistics that the cost estimate needs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, sqrt
from statistics import fmean, pvariance
from typing import NamedTuple

from msgspec.structs import replace

from harness.aws.write_guard import OwnershipGuard
from harness.dynamodb.capacity import MAX_PAGE_BYTES, compute_write_units
from harness.dynamodb.messages import UNMEASURED_LABEL, WRITE_OPERATIONS, Request, Response
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, get_item_size
from harness.dynamodb.write_costs import get_billed_actions, get_put_units
from harness.emulator.service import Emulator
from harness.engine.run_id import generate_run_id
from harness.probes.sampling import NO_PROBES
from harness.results.run import Result
from harness.scenario.flow_analysis import get_max_item_count
from harness.scenario.model.base import find_nodes
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import PagedReadSpec
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.probe_planning import SAMPLE_SETTINGS

_READ_UNIT_BYTES = 4096
_MIN_STANDARD_ERRORS = 3
_SATURATED_READ_RATIO = 0.7


class ReadSignature(NamedTuple):
    label: str
    operation: str
    index_name: str | None
    limit: int | None
    is_consistent: bool


@dataclass
class PagedReadStats:
    """The statistics of the queries or scans that have the same ReadSignature."""

    scanned_counts: list[int] = field(default_factory=list)
    """The ScannedCount of each first page, plus that of the pages that followed it."""
    units: float = 0.0
    entry_sizes: list[int] = field(default_factory=list)


class _RecordingDriver(SimulationDriver):
    """Records the written keys, the item sizes and the paged reads of a simulation."""

    def __init__(self, emulator: Emulator, schema: TableSchema) -> None:
        super().__init__(emulator)
        self.max_item_units = 1
        self.paged_reads: dict[ReadSignature, PagedReadStats] = defaultdict(PagedReadStats)
        self.fetch_units: dict[str, float] = defaultdict(float)
        """The RCU of BatchGetItem requests, by flow or reader name."""
        self.returned_keys: dict[str, set[object]] = defaultdict(set)
        """The keys that queries and scans returned, by flow or reader name."""
        self.written_keys: dict[object, tuple[Item, bool]] = {}
        """Each key, and whether the preload wrote it first."""
        self._schema = schema

    def send(self, request: Request, on_response: Callable[[Response], None]) -> None:
        def record_response(response: Response) -> None:
            self._record_request(request, response)
            on_response(response)

        super().send(request, record_response)

    def _record_request(self, request: Request, response: Response) -> None:
        body = request.body
        if request.operation in WRITE_OPERATIONS:
            for action in get_billed_actions(request, self._schema.name):
                if action.action in ("Put", "Update"):
                    key = self._schema.extract_key(action.item_or_key)
                    is_preloaded = request.label == UNMEASURED_LABEL
                    self.written_keys.setdefault(self._schema.get_hashable_key(key), (key, is_preloaded))
                    units = get_put_units(action) if action.action == "Put" else self._get_stored_units(key)
                    self.max_item_units = max(self.max_item_units, units)
        elif request.operation == "BatchGetItem":
            self.fetch_units[request.label] += response.consumed_units
        elif "ScannedCount" in response.body:
            signature = ReadSignature(
                request.label,
                request.operation,
                body.get("IndexName"),
                body.get("Limit"),
                bool(body.get("ConsistentRead")),
            )
            stats = self.paged_reads[signature]
            if "ExclusiveStartKey" not in body:
                stats.scanned_counts.append(0)
            stats.scanned_counts[-1] += response.body["ScannedCount"]
            stats.units += response.consumed_units
            if request.label != UNMEASURED_LABEL:
                self.returned_keys[request.label].update(map(self._schema.get_hashable_key, response.body["Items"]))
            stats.entry_sizes += map(get_item_size, response.body["Items"][-3:])

    def _get_stored_units(self, key: Item) -> int:
        table = self.emulator.get_tables(self.server_time)[0]
        size = table.get_stored_size(key)
        return compute_write_units(size) if size else 1


class CostSample:
    """A finished simulation of `scenario`, with the request statistics that `driver` recorded."""

    def __init__(self, scenario: Scenario, result: Result, driver: _RecordingDriver) -> None:
        self.scenario = scenario
        self.result = result
        self.max_item_units = driver.max_item_units
        self.paged_reads = driver.paged_reads
        self._driver = driver

    def delete_items(self) -> tuple[float, float]:
        """Delete every written key. Return the WCU for the keys that the preload wrote first, and for the others."""
        units = {True: 0.0, False: 0.0}
        for key, is_preloaded in self._driver.written_keys.values():
            request = {"TableName": self.scenario.table.TableName, "Key": key, "ReturnConsumedCapacity": "TOTAL"}
            response = self._driver.emulator.handle_request("DeleteItem", request, self._driver.server_time)
            units[is_preloaded] += response["ConsumedCapacity"]["CapacityUnits"]
        return units[True], units[False]

    def get_added_read_units(self, half_sample: CostSample, label: str, table_growth: float) -> float:
        """Return the additional RCU that the reads of `label` would consume on a table `table_growth` times as large.

        The table of `half_sample` is half the size of this one. A read that scans significantly fewer entries there
        is extrapolated linearly, up to its limit.
        """
        added_units = scanned_count = added_count = 0.0
        for signature, stats in self.paged_reads.items():
            counts = stats.scanned_counts
            if signature.label != label or not any(counts):
                continue
            scanned_count += sum(counts)
            half_counts = half_sample.paged_reads[signature].scanned_counts or counts
            increase = fmean(counts) - fmean(half_counts)
            standard_error = sqrt(sum(pvariance(sample) / len(sample) for sample in (counts, half_counts)))
            if increase <= _MIN_STANDARD_ERRORS * standard_error:
                continue
            entry_size = fmean(stats.entry_sizes or [self._get_mean_item_size()])
            max_count = min(signature.limit or inf, MAX_PAGE_BYTES / entry_size) * self._get_max_page_count(signature)
            # The part of a count that grows with the table is twice `increase`, and at most the whole count.
            factor = 1 + min(1.0, 2 * increase / fmean(counts)) * (table_growth - 1)
            full_counts = [max(count, min(count * factor, max_count)) for count in counts]
            block_count = sum(max(1, count * entry_size / _READ_UNIT_BYTES + 0.5) for count in full_counts)
            added_units += max(0, block_count / (1 if signature.is_consistent else 2) - stats.units)
            added_count += sum(full_counts) - sum(counts)
        return added_units + (self._driver.fetch_units[label] * added_count / scanned_count if added_count else 0)

    def get_item_factor(self, name: str, read_factor: float, table_growth: float) -> float:
        """Return the items that the `each` steps of reader `name` get in the whole run, for each one in the sample.

        An item's first return grows with the table, and its further returns also with the number of reads.
        """
        stats = self.result.readers[name]
        if not stats.returned:
            return read_factor
        max_count = stats.finished_count * get_max_item_count(self.scenario.readers[name].read, self.scenario)
        if stats.scanned >= _SATURATED_READ_RATIO * max_count:
            return read_factor * max(1, max_count / stats.scanned)
        distinct_count = len(self._driver.returned_keys[name])
        full_count = (distinct_count + (stats.returned - distinct_count) * read_factor) * table_growth
        return min(full_count, max_count * read_factor) / stats.returned

    def _get_mean_item_size(self) -> float:
        table = self._driver.emulator.get_tables(self._driver.server_time)[0]
        return table.mean_item_size or _READ_UNIT_BYTES

    def _get_max_page_count(self, signature: ReadSignature) -> float:
        scenario = self.scenario
        reader = scenario.readers.get(signature.label)
        reads = find_nodes([reader or scenario.flows[signature.label], scenario.routines], PagedReadSpec)
        page_counts = (
            read.pages for read in reads if (read.index, read.limit) == (signature.index_name, signature.limit)
        )
        return max((inf if count == "all" else count for count in page_counts), default=1)


def simulate_cost_sample(scenario: Scenario, seed: int, is_existing_table: bool) -> CostSample:
    """Simulate `scenario` with no throttling and no probes, and with the ownership guard if `is_existing_table`."""
    schema = TableSchema.parse(scenario.table.to_definition())
    driver = _RecordingDriver(Emulator(replace(SAMPLE_SETTINGS, seed=seed)), schema)
    guard = OwnershipGuard(schema, generate_run_id(), lambda key: None) if is_existing_table else None
    result = run_simulation(driver, scenario, seed, NO_PROBES, guard=guard)
    return CostSample(scenario, result, driver)
