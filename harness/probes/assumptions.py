"""Decides which earlier writes of an item a probe assumes to be visible, and estimates the resulting error.

If a write restores a state that the item had before, a read cannot distinguish the two until the index has applied the
write between them. If that write was not probed, its age is the only evidence that it has been applied.
"""

from itertools import pairwise
from math import inf
from typing import NamedTuple

from harness.dynamodb.capacity import IndexWrite
from harness.probes.context import IndexProbeState, ProbeContext
from harness.probes.history import Digests, EntryHistory, EntryVersion, compute_digest, get_index_key


class RestoredVersion(NamedTuple):
    version: EntryVersion
    replacement: EntryVersion
    """The version that superseded `version`."""


def _get_expected_digests(entry_history: EntryHistory, index_write: IndexWrite) -> Digests:
    index_key = get_index_key(entry_history.index, index_write.entry)
    return {index_key: compute_digest(index_write.new) if index_write.new else None}


def get_assumed_watermark(
    context: ProbeContext, state: IndexProbeState, entry_history: EntryHistory, timestamp: float, writer: object
) -> float:
    """Return the timestamp of the latest version before `timestamp` that is old enough to be assumed visible.

    A write by the same `writer` has its own probe, so it is assumed visible only after the timeout.
    """
    now, timeout = context.clock(), context.config.timeout
    watermark = -inf
    for version in entry_history.get_versions_before(timestamp):
        watermark = version.timestamp
        max_age = timeout if version.writer is writer else min(timeout, state.get_visibility_horizon(now))
        if now - watermark > max_age:
            break
    return watermark


def find_restored_version(
    entry_history: EntryHistory, index_write: IndexWrite, timestamp: float, assumed_watermark: float
) -> RestoredVersion | None:
    """Return the latest version before `timestamp` that a read cannot distinguish from the result of `index_write`.

    Return None if there is none, or if a read has proved that the index has superseded it.
    """
    digests = _get_expected_digests(entry_history, index_write)
    proven_watermark = entry_history.get_proven_watermark(next(iter(digests)), assumed_watermark)
    for replacement, version in pairwise(entry_history.get_versions_before(timestamp)):
        if version.timestamp < proven_watermark:
            break
        if version.matches(digests):
            return RestoredVersion(version, replacement)
    return None


def estimate_false_fresh_reads(
    context: ProbeContext,
    state: IndexProbeState,
    entry_history: EntryHistory,
    index_write: IndexWrite,
    version: EntryVersion,
    assumed_watermark: float,
) -> float:
    """Return the expected number of probes that read fresh too early, for the probe of `index_write` at `version`."""
    now = context.clock()
    false_fresh_reads = 0.0
    restored_version = find_restored_version(entry_history, index_write, version.timestamp, assumed_watermark)
    if (
        restored_version
        and restored_version.version.timestamp < assumed_watermark
        and restored_version.replacement.writer is not None
    ):
        false_fresh_reads += state.estimate_pending_probability(now - restored_version.replacement.timestamp, now)

    # For each such write of this worker, each other worker is expected to have made one that is not known here.
    preceding_versions = entry_history.get_versions_before(version.timestamp)
    if len(preceding_versions) < 2:
        return false_fresh_reads
    if not preceding_versions[1].matches(_get_expected_digests(entry_history, index_write)):
        return false_fresh_reads
    replacement = preceding_versions[0]
    is_move = index_write.new is None and version.index_key is not None
    is_proved_by_new_entry = is_move and not state.backlog.is_backlog_possible_since(version.sent_at)
    # Any further recent write of this worker would have put the unknown one within the horizon.
    earlier_timestamp = next(
        (earlier.timestamp for earlier in preceding_versions if earlier.writer is not replacement.writer), -inf
    )
    is_only_recent_write = now - earlier_timestamp > state.get_visibility_horizon(now)
    if replacement.writer not in (None, version.writer) and is_only_recent_write and not is_proved_by_new_entry:
        other_worker_count = context.config.worker_count - 1
        false_fresh_reads += other_worker_count * state.estimate_pending_probability(now - replacement.timestamp, now)
    return false_fresh_reads
