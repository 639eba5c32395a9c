"""Runs one probe: the schedule of observations that bounds the lag of one index write.

A write that moves an entry is two index writes, so it has two probes: one for the insertion of the new entry, and one
for the deletion of the old one. Each query is sent on schedule, whether or not the previous response has arrived. The
lag interval runs from the last observation that is certainly stale to the first that is certainly fresh, so it always
contains the lag. A failed or ambiguous observation only widens it. Without a fresh observation it is right-censored.
"""

from collections.abc import Callable
from math import inf

from harness.dynamodb.capacity import IndexWrite
from harness.measure import histogram
from harness.measure.counters import AMBIGUOUS_READS, ProbeOutcome
from harness.measure.histogram import MIN_LAG_RESOLUTION_MS
from harness.probes.context import IndexProbeState, ProbeContext
from harness.probes.history import VersionMatch, Visibility
from harness.probes.observer import Observation, WriteObserver
from harness.scheduler import Task, run_until_cancelled

_MAX_IMMEDIATE_SECONDS = 0.003
_RECHECKED_SHARE = 0.1
_RECHECK_DELAY_SECONDS = 0.1
_MAX_EXTRA_OBSERVATIONS = 32
_UNCONDITIONAL_RETRIES = 3
_RETRY_DELAY_RATIO = 1 / 8
_MIN_DELAY_PER_ROUND_TRIP = 1 / 4
_MIN_DELAY_PER_RECENT_LAG = 1 / 6
_MIN_RETRY_DELAY_PER_RECENT_LAG = 0.6
# After this many lifetimes of a short-lived state, retries are too far apart to find it.
_MAX_RETRY_LIFETIMES = 32
_MIN_AMBIGUOUS_SECONDS = 1.0


def _is_proved_stale(earlier: VersionMatch, later: VersionMatch) -> bool:
    """Return whether `later` proves that the ambiguous read `earlier` was stale.

    The index never reverts to an older version, so `earlier` cannot have shown one beyond those that `later` matches.
    """
    return earlier.visibility is Visibility.AMBIGUOUS and (
        later.visibility is Visibility.STALE or earlier.first_fresh_timestamp > later.last_timestamp
    )


class Probe:
    def __init__(
        self,
        context: ProbeContext,
        state: IndexProbeState,
        observer: WriteObserver,
        write: IndexWrite,
        acknowledged_at: float,
        on_end: Callable[[], None],
    ) -> None:
        self.last_stale_delay = 0.0
        """Seconds from the acknowledgement to the last stale query, or 0."""
        self._context = context
        self._state = state
        self._observer = observer
        self._stale_outcome = "ghost" if write.new is None else "missing"
        self.acknowledged_at = acknowledged_at
        self._on_end = on_end
        self._observations: list[Observation] = []
        self._first_fresh_delay: float | None = None
        self._extra_observation_count = 0
        self._is_immediate_read_recorded = False
        self._is_schedule_done = False
        self._is_retrying = False
        self._has_ended = False

    def run_schedule(self) -> Task[None]:
        context, timeout = self._context, self._context.config.timeout
        next_delay = histogram.INITIAL_POLL_SECONDS * 2 ** context.rng.random()
        self._state.active_probes.add(self)
        context.spawn(self._observe_write())
        try:
            while not (self._has_ended or self._is_schedule_done):
                yield max(0.0, min(next_delay, timeout) - self._get_elapsed_seconds()) + 1e-9
                if self._has_ended or self._first_fresh_delay is not None:
                    return
                elapsed = self._get_elapsed_seconds()
                while next_delay <= elapsed:
                    next_delay *= 2
                self._is_schedule_done = elapsed >= timeout
                is_limited = (
                    context.lookups_in_flight >= context.config.max_pipelined_lookups or self._state.reader.is_throttled
                )
                is_overloaded = is_limited and self._get_pending_observations()
                is_premature = elapsed < self._get_min_delay()
                if self._is_schedule_done or not (is_overloaded or is_premature):
                    context.spawn(self._observe_write())
        except GeneratorExit:
            self.cancel()

    def cancel(self) -> None:
        self._end_probe(ProbeOutcome.CANCELLED)

    def _get_min_delay(self) -> float:
        """Return the query delay below which a query would consume RCU for little information."""
        min_delay = _MIN_DELAY_PER_RECENT_LAG * self._observer.get_min_recent_lag()
        if self._state.reader.is_lookup_expensive:
            return max(min_delay, _MIN_DELAY_PER_ROUND_TRIP * self._observer.get_round_trip())
        return min_delay

    def _get_elapsed_seconds(self) -> float:
        return self._context.clock() - self.acknowledged_at

    def _get_query_delay(self, observation: Observation) -> float:
        query_delay = observation.sent_at - self.acknowledged_at
        return query_delay if query_delay * 1000 > MIN_LAG_RESOLUTION_MS else histogram.IMMEDIATE_SECONDS

    def _get_pending_observations(self) -> list[Observation]:
        return [observation for observation in self._observations if not (observation.match or observation.failure)]

    def _observe_write(self) -> Task[None]:
        context = self._context
        observation = Observation(context.clock())
        self._observations.append(observation)
        context.lookups_in_flight += 1
        try:
            if len(self._observations) == 1:
                yield from self._observer.observe_write(observation, is_first_query=True)
            else:
                task = self._observer.observe_write(observation, is_first_query=False)
                yield from run_until_cancelled(task, lambda: self._has_ended)
        except GeneratorExit:
            self.cancel()
        finally:
            context.lookups_in_flight -= 1
        if self._has_ended:
            return
        self._update_lag_interval(observation)
        if outcome := self._get_outcome(observation):
            self._end_probe(outcome)
            if outcome is ProbeOutcome.VISIBLE and context.rng.random() < _RECHECKED_SHARE:
                yield from self._recheck_write()
        elif observation.should_retry and not self._is_retrying:
            self._is_retrying = True
            yield from self._retry_while_ambiguous()
            self._is_retrying = False

    def _retry_while_ambiguous(self) -> Task[None]:
        """Add observations between the scheduled ones, to find a short-lived state that is not ambiguous."""
        retry_count = 0
        while self._extra_observation_count < _MAX_EXTRA_OBSERVATIONS:
            last_observation, lifetime = self._observations[-1], self._observer.get_state_lifetime()
            query_delay = self._get_query_delay(last_observation)
            if retry_count >= _UNCONDITIONAL_RETRIES and query_delay > _MAX_RETRY_LIFETIMES * lifetime:
                return
            min_backoff = histogram.INITIAL_POLL_SECONDS / 2
            backoff = max(_RETRY_DELAY_RATIO * query_delay, min(lifetime, query_delay) / 3, min_backoff)
            min_delay = _MIN_RETRY_DELAY_PER_RECENT_LAG * self._observer.get_min_recent_lag()
            next_delay = max(query_delay + backoff, min_delay)
            yield max(0.0, next_delay - self._get_elapsed_seconds()) + 1e-9
            last_completed = next(
                observation for observation in reversed(self._observations) if observation.match or observation.failure
            )
            if self._has_ended or self._is_schedule_done or not last_completed.should_retry:
                return
            if last_observation is self._observations[-1]:
                retry_count += 1
                self._extra_observation_count += 1
                self._context.spawn(self._observe_write())

    def _update_lag_interval(self, latest: Observation) -> None:
        for earlier in self._observations:
            if (
                latest.match
                and earlier.match
                and earlier.sent_at < latest.sent_at
                and _is_proved_stale(earlier.match, latest.match)
            ):
                earlier.match = VersionMatch(Visibility.STALE)
        last_stale_delay = 0.0
        for observation in sorted(self._observations, key=lambda observation: observation.sent_at):
            if observation.visibility is Visibility.FRESH:
                self._first_fresh_delay = self._get_query_delay(observation)
                break
            if observation.visibility is Visibility.STALE:
                last_stale_delay = self._get_query_delay(observation)
        self.last_stale_delay = last_stale_delay
        self._state.max_stale_delay = max(self._state.max_stale_delay, last_stale_delay)
        if self._observations[0].visibility in (Visibility.FRESH, Visibility.STALE):
            self._record_immediate_read()

    def _get_outcome(self, latest: Observation) -> ProbeOutcome | None:
        """Return how the probe ends after the observation `latest`, or None if it continues."""
        pending = self._get_pending_observations()
        if self._first_fresh_delay is not None:
            # An earlier query that is still in flight can narrow the interval.
            if any(self._get_query_delay(observation) < self._first_fresh_delay for observation in pending):
                return None
            return ProbeOutcome.VISIBLE
        if latest.failure in (ProbeOutcome.PAGE_TRUNCATED, ProbeOutcome.OVER_BUDGET):
            return latest.failure
        if pending:
            return None
        last_observation = self._observations[-1]
        if last_observation.visibility is Visibility.AMBIGUOUS:
            lifetime_count = 4 if self._context.is_load_finished else _MAX_RETRY_LIFETIMES
            retry_seconds = lifetime_count * self._observer.get_state_lifetime()
            deadline = max(_MIN_AMBIGUOUS_SECONDS, 2 * self._state.max_stale_delay, retry_seconds)
            return ProbeOutcome.REVERTED if self._is_schedule_done or self._get_elapsed_seconds() > deadline else None
        return (last_observation.failure or ProbeOutcome.TIMED_OUT) if self._is_schedule_done else None

    def _record_immediate_read(self) -> None:
        if self._is_immediate_read_recorded:
            return
        self._is_immediate_read_recorded = True
        index_counters = self._context.recorder.counters.indexes[self._state.index.name]
        first_observation = self._observations[0] if self._observations else None
        is_late = first_observation is not None and self._get_query_delay(first_observation) > _MAX_IMMEDIATE_SECONDS
        if (
            first_observation is None
            or first_observation.match is None
            or (is_late and not first_observation.uses_shared_read)
        ):
            index_counters.immediate["inconclusive"] += 1
        elif is_late or first_observation.visibility is Visibility.AMBIGUOUS:
            index_counters.immediate["inconclusive"] += 1
            index_counters.probes[AMBIGUOUS_READS] += 1
        elif first_observation.visibility is Visibility.FRESH:
            index_counters.immediate["fresh"] += 1
        elif first_observation.has_entry and self._stale_outcome == "missing":
            index_counters.immediate["outdated"] += 1
        else:
            index_counters.immediate[self._stale_outcome] += 1

    def _get_narrowed_interval(self) -> tuple[float, float | None]:
        """Return the last stale and the first fresh query delay, including the reads of the item's other probes.

        Those reads are sent at other times, which narrows the interval greatly for a hot item.
        """
        if self._first_fresh_delay == histogram.IMMEDIATE_SECONDS:
            return self.last_stale_delay, self._first_fresh_delay
        start_time = self.acknowledged_at + histogram.INITIAL_POLL_SECONDS
        version_reads = [
            (sent_at - self.acknowledged_at, is_fresh)
            for sent_at, is_fresh in self._observer.get_version_reads(start_time)
            if self.last_stale_delay < sent_at - self.acknowledged_at < (self._first_fresh_delay or inf)
        ]
        first_fresh_delay = min(
            (query_delay for query_delay, is_fresh in version_reads if is_fresh), default=self._first_fresh_delay
        )
        stale_delays = (
            query_delay
            for query_delay, is_fresh in version_reads
            if not is_fresh and query_delay < (first_fresh_delay or inf)
        )
        return max(stale_delays, default=self.last_stale_delay), first_fresh_delay

    def _end_probe(self, outcome: ProbeOutcome) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        recorder, state = self._context.recorder, self._state
        last_stale_delay, first_fresh_delay = self._get_narrowed_interval()
        if last_stale_delay and self._observations[0].visibility is Visibility.AMBIGUOUS:
            self._observations[0].match = VersionMatch(Visibility.STALE)
        self._record_immediate_read()
        self._observer.record_lag(last_stale_delay)
        if first_fresh_delay is not None:
            outcome = ProbeOutcome.VISIBLE
        recorder.counters.indexes[state.index.name].probes[outcome.value] += 1
        encoded_interval = histogram.encode_interval(last_stale_delay, first_fresh_delay)
        recorder.record_lag_interval(state.index.name, self.acknowledged_at, encoded_interval)
        state.active_probes.remove(self)
        state.recent_lag_bounds.append(self._get_elapsed_seconds() if first_fresh_delay is None else first_fresh_delay)
        self._on_end()

    def _recheck_write(self) -> Task[None]:
        """Observe a visible write once more: a fresh read from one replica does not prove that the others have it."""
        yield _RECHECK_DELAY_SECONDS
        observation = Observation(self._context.clock())
        yield from self._observer.observe_write(observation, is_first_query=False)
        if observation.visibility in (Visibility.FRESH, Visibility.STALE):
            probe_counts = self._context.recorder.counters.indexes[self._state.index.name].probes
            probe_counts["rechecked"] += 1
            probe_counts["reversed"] += observation.visibility is Visibility.STALE
