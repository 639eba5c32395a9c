"""Sends writes, records what they change, and starts a probe for each index write of the sampled ones."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from harness.dynamodb.capacity import IndexWrite, compute_index_writes
from harness.dynamodb.errors import DynamoError
from harness.dynamodb.item_writes import ItemWrite, get_item_writes, get_unprocessed_writes
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.values import Item
from harness.measure import histogram
from harness.measure.counters import INSPECTED_WRITES, MAX_KEY_CHARACTERS, UNCHANGED_WRITES, ProbeOutcome
from harness.probes.assumptions import estimate_false_fresh_reads, find_restored_version, get_assumed_watermark
from harness.probes.context import IndexProbeState, ProbeContext
from harness.probes.history import UNKNOWN_ITEM, EntryVersion, ItemHistory, is_same_state
from harness.probes.history_store import HistoryStore, ItemIdentity
from harness.probes.observer import WriteObserver, get_cursor, read_baseline
from harness.probes.probe import Probe
from harness.scenario.workload.rng import FlowContext
from harness.scheduler import Task, run_in_lockstep

MAX_ACTIVE_PROBES = 20_000


@dataclass(eq=False)
class _ArrivalSample:
    """The recorded writes of one arrival. It is sampled if `sampling_value` is below the inspected share."""

    sampling_value: float
    writer: object = field(default_factory=object)
    """Identifies the arrival's versions. The sample itself would create a reference cycle, and full GCs are rare."""
    histories: dict[ItemIdentity, ItemHistory] = field(default_factory=dict)
    probe_counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def get_or_create(cls, flow_context: FlowContext | None, sampling_value: float) -> _ArrivalSample:
        sample: _ArrivalSample = (flow_context and flow_context.probe_sample) or cls(sampling_value)
        if flow_context:
            flow_context.probe_sample = sample
        return sample


def _apply_write(write: ItemWrite, old_item: Item | None) -> Item | None:
    if write.action == "Update" and old_item is UNKNOWN_ITEM:
        return UNKNOWN_ITEM
    with suppress(DynamoError):
        return write.apply_to(old_item)
    return UNKNOWN_ITEM


class ProbeManager:
    def __init__(self, context: ProbeContext, probe_shares: Mapping[str, float], inspected_share: float = 0.0) -> None:
        """`probe_shares` is by index name. Hot keys and unchanged writes are counted in at least `inspected_share`."""
        self.context = context
        self._schema = context.schema
        self._store = HistoryStore(context.config.timeout)
        self._min_inspected_share = inspected_share if context.indexes else 0.0
        self.set_probe_shares(probe_shares)

    @property
    def active_probe_count(self) -> int:
        return sum(len(state.active_probes) for state in self.context.indexes.values())

    def is_probing(self, key: Item) -> bool:
        history = self._store.histories.get(self._schema.get_hashable_key(key))
        return history is not None and history.is_in_use

    def set_probe_shares(self, probe_shares: Mapping[str, float]) -> None:
        self._probe_shares = probe_shares
        self._inspected_share = max([self._min_inspected_share, *probe_shares.values()])

    def cancel_probes(self, index_name: str) -> None:
        """Right-censor the active probes of an index that is about to be dropped."""
        for probe in sorted(self.context.indexes[index_name].active_probes, key=lambda probe: probe.acknowledged_at):
            probe.cancel()

    def get_max_stale_ages(self) -> dict[str, float]:
        """Return, by index name, the longest query delay at which an active probe found its write stale."""
        return {
            name: max((probe.last_stale_delay for probe in state.active_probes), default=0.0)
            for name, state in self.context.indexes.items()
        }

    def send_write(
        self, request: Request, sampling_value: float, flow_context: FlowContext | None = None
    ) -> Task[Response]:
        """Send the write `request`, and return its response.

        `sampling_value`, in [0, 1), decides whether it is sampled, so sampling is independent of its outcome.
        """
        if sampling_value < self._inspected_share:
            sample = _ArrivalSample.get_or_create(flow_context, sampling_value)
            return (yield from self._send_recorded_write(request, sample, flow_context))
        context = self.context
        if context.has_shared_items or (self._store.histories and self._is_any_item_tracked(request)):
            context.has_shared_items = True
            sample = _ArrivalSample.get_or_create(flow_context, sampling_value)
            return (yield from self._send_recorded_write(request, sample, None))
        response: Response = yield request
        if self._store.histories and response.status != 400 and self._is_any_item_tracked(request):
            context.has_shared_items = True
            writes = get_item_writes(request, self._schema.name)
            sample = _ArrivalSample.get_or_create(flow_context, sampling_value)
            histories = [self._acquire_history(write, sample) for write in writes]
            self._record_response(writes, histories, response, sample, returns_old_item=False)
            self._release_histories(histories)
        return response

    def _is_any_item_tracked(self, request: Request) -> bool:
        schema, histories = self._schema, self._store.histories
        if key_or_item := request.body.get("Item") or request.body.get("Key"):
            return schema.get_hashable_key(key_or_item) in histories
        return any(
            schema.get_hashable_key(write.item_or_key) in histories for write in get_item_writes(request, schema.name)
        )

    def _acquire_history(self, write: ItemWrite, sample: _ArrivalSample) -> ItemHistory:
        identity = self._schema.get_hashable_key(write.item_or_key)
        history = self._store.histories.get(identity)
        if history and identity not in sample.histories:
            self.context.has_shared_items = True
        # Once items are shared, a history that has left the store may lack the writes of other arrivals.
        if history is None and not self.context.has_shared_items:
            history = sample.histories.get(identity)
        if history is None:
            history = ItemHistory(self._schema, self._schema.extract_key(write.item_or_key))
        if sample.sampling_value < self._inspected_share:
            sample.histories[identity] = history
        self._store.acquire_history(history)
        return history

    def _release_histories(self, histories: list[ItemHistory]) -> None:
        context = self.context
        for history in histories:
            self._store.release_history(history, context.clock(), context.has_shared_items)

    def _get_probed_indexes(self, sample: _ArrivalSample) -> list[IndexProbeState]:
        indexes = self.context.indexes
        return [
            indexes[name]
            for name, share in self._probe_shares.items()
            if sample.sampling_value < share and indexes[name].is_active
        ]

    def _send_recorded_write(
        self, request: Request, sample: _ArrivalSample, flow_context: FlowContext | None
    ) -> Task[Response]:
        context = self.context
        writes = get_item_writes(request, self._schema.name)
        returns_old_item = "TableName" in request.body and request.body.get("ReturnValues") in (None, "NONE", "ALL_OLD")
        if returns_old_item:
            body = request.body | {"ReturnValues": "ALL_OLD"}
            request = Request(request.operation, body, request.label, request.is_retry)
        histories = [self._acquire_history(write, sample) for write in writes]
        start_time = context.clock()
        for history in histories:
            history.pending_send_times.append(start_time)
        try:
            if states := self._get_probed_indexes(sample):
                yield from self._prepare_probes(writes, histories, states, sample, returns_old_item)
                if flow_context:
                    flow_context.wait_seconds += context.clock() - start_time
            response: Response = yield request
            if response.status != 400:
                self._record_response(writes, histories, response, sample, returns_old_item)
            return response
        finally:
            for history in histories:
                history.pending_send_times.remove(start_time)
            self._release_histories(histories)

    def _prepare_probes(
        self,
        writes: list[ItemWrite],
        histories: list[ItemHistory],
        states: list[IndexProbeState],
        sample: _ArrivalSample,
        returns_old_item: bool,
    ) -> Task[None]:
        """Send the reads that must precede the write, so that a probe's first query is conclusive by itself."""
        context = self.context
        is_seeking = any(state.reader.is_seeking for state in states)
        histories_to_read = [
            history
            for write, history in zip(writes, histories, strict=True)
            if (history.item is UNKNOWN_ITEM or context.has_other_writers)
            and (not returns_old_item or (is_seeking and (write.action != "Put" or context.has_shared_items)))
        ]
        if histories_to_read:
            unknown_histories = [history for history in histories_to_read if history.item is UNKNOWN_ITEM]
            yield from context.read_items(histories_to_read)
            context.has_shared_items |= any(history.item for history in unknown_histories)
        if not (is_seeking or context.has_shared_items):
            return
        predicted_writes = [
            (state, history.entries[state.index.name], index_write)
            for write, history in zip(writes, histories, strict=True)
            for state in states
            for index_write in compute_index_writes(state.index, history.item, _apply_write(write, history.item))
        ]
        cursor_reads = [
            state.reader.locate_cursor(get_cursor(entry_history, index_write.entry))
            for state, entry_history, index_write in predicted_writes
            if state.reader.is_seeking
        ]
        yield from run_in_lockstep(cursor_reads)
        for state, entry_history, index_write in predicted_writes:
            watermark = get_assumed_watermark(context, state, entry_history, inf, sample.writer)
            restored_version = find_restored_version(entry_history, index_write, inf, watermark)
            if restored_version and restored_version.version.timestamp >= watermark:
                context.spawn(read_baseline(state, entry_history, index_write.entry, watermark))

    def _record_response(
        self,
        writes: list[ItemWrite],
        histories: list[ItemHistory],
        response: Response,
        sample: _ArrivalSample,
        returns_old_item: bool,
    ) -> None:
        context, schema = self.context, self._schema
        unprocessed_keys = {
            schema.get_hashable_key(write.item_or_key) for write in get_unprocessed_writes(response, schema.name)
        }
        for write, history in zip(writes, histories, strict=True):
            if history.identity in unprocessed_keys:
                continue
            if response.error:
                # The write may or may not have been applied.
                history.record_write(history.item, UNKNOWN_ITEM, response.sent_at, response.received_at, sample.writer)
                history.is_contended = True
                continue
            old_item = (response.body.get("Attributes") or None) if returns_old_item else history.item
            if returns_old_item and not is_same_state(old_item, None if history.item is UNKNOWN_ITEM else history.item):
                context.has_shared_items = True
            history.is_contended |= not returns_old_item and len(history.pending_send_times) > 1
            is_exact = returns_old_item or write.action != "Update" or not context.has_other_writers
            new_item = _apply_write(write, old_item)
            versions = history.record_write(
                old_item, new_item, response.sent_at, response.received_at, sample.writer, is_exact
            )
            if sample.sampling_value < self._inspected_share:
                self._process_sampled_write(history, versions, old_item, new_item, response.received_at, sample)
            for name, entry_history in history.entries.items():
                horizon = context.indexes[name].get_visibility_horizon(response.received_at)
                entry_history.prune_versions(response.received_at - horizon)

    def _process_sampled_write(
        self,
        history: ItemHistory,
        versions: dict[str, EntryVersion],
        old_item: Item | None,
        new_item: Item | None,
        acknowledged_at: float,
        sample: _ArrivalSample,
    ) -> None:
        context, counters = self.context, self.context.recorder.counters
        writes_by_index = {
            name: compute_index_writes(state.index, old_item, new_item) if state.is_active else ()
            for name, state in context.indexes.items()
        }
        is_known = old_item is not UNKNOWN_ITEM and new_item is not UNKNOWN_ITEM
        for state in self._get_probed_indexes(sample):
            name = state.index.name
            if not is_known:
                self._record_lost_sample(name, acknowledged_at, ProbeOutcome.READ_FAILED)
                continue
            for index_write in writes_by_index[name]:
                # The sum of the odd numbers up to the cluster's size is the square of that size.
                counters.indexes[name].cluster_squares += 2 * sample.probe_counts[name] + 1
                sample.probe_counts[name] += 1
                if self.active_probe_count >= MAX_ACTIVE_PROBES:
                    self._record_lost_sample(name, acknowledged_at, ProbeOutcome.SKIPPED)
                else:
                    self._start_probe(state, history, versions[name], index_write, acknowledged_at, sample)
        # These are counted after the probes have started, so that their first queries are not delayed.
        if is_known:
            counters.writes[INSPECTED_WRITES] += 1
            counters.writes[UNCHANGED_WRITES] += is_same_state(old_item, new_item)
        for name, state in context.indexes.items():
            for index_write in writes_by_index[name]:
                values = (str(value) for key in state.index.partition_key for value in index_write.entry[key].values())
                units = index_write.units
                counters.indexes[name].key_units[", ".join(values)[:MAX_KEY_CHARACTERS]] += units
                counters.indexes[name].sampled_units += units
                extrapolated_units = units * context.config.worker_count / self._inspected_share
                state.backlog.add_write_units(extrapolated_units, acknowledged_at)

    def _record_lost_sample(self, index_name: str, acknowledged_at: float, outcome: ProbeOutcome) -> None:
        """Count an index write that could not be probed as a sample that is right-censored at 0."""
        recorder = self.context.recorder
        recorder.counters.indexes[index_name].probes[outcome.value] += 1
        recorder.counters.indexes[index_name].immediate["inconclusive"] += 1
        recorder.record_lag_interval(index_name, acknowledged_at, histogram.encode_interval(0, None))

    def _start_probe(
        self,
        state: IndexProbeState,
        history: ItemHistory,
        version: EntryVersion,
        index_write: IndexWrite,
        acknowledged_at: float,
        sample: _ArrivalSample,
    ) -> None:
        context, entry_history = self.context, history.entries[state.index.name]
        watermark = get_assumed_watermark(context, state, entry_history, version.timestamp, sample.writer)
        entry_history.probe_watermarks.append(watermark)

        def release_watermark() -> None:
            entry_history.probe_watermarks.remove(watermark)
            self._release_histories([history])

        if context.has_shared_items:
            false_fresh_reads = estimate_false_fresh_reads(
                context, state, entry_history, index_write, version, watermark
            )
            context.recorder.counters.indexes[state.index.name].expected_misreads += false_fresh_reads
        observer = WriteObserver(context, state, history, version, index_write.entry, watermark)
        context.spawn(Probe(context, state, observer, index_write, acknowledged_at, release_watermark).run_schedule())
