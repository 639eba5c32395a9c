"""Counts lags in logarithmic bins that are 1% wide, so that a quantile has a relative error of at most 0.5%."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

_BINS_PER_LOG_UNIT = 100
_MIN_SECONDS = 1e-6


def _get_bin_index(seconds: float) -> int:
    return round(math.log(seconds) * _BINS_PER_LOG_UNIT)


def _get_bin_seconds(bin_index: int) -> float:
    return math.exp(bin_index / _BINS_PER_LOG_UNIT)


class LagHistogram:
    def __init__(self, histograms: Iterable[LagHistogram] = ()) -> None:
        """Start with the merged counts of `histograms`."""
        self._counts: Counter[int] = Counter()
        self._zero_count = 0
        self.total_seconds = 0.0
        for histogram in histograms:
            self._counts.update(histogram._counts)
            self._zero_count += histogram._zero_count
            self.total_seconds += histogram.total_seconds

    @property
    def count(self) -> int:
        return self._zero_count + self._counts.total()

    def add(self, seconds: float) -> None:
        if seconds < _MIN_SECONDS:
            self._zero_count += 1
        else:
            self._counts[_get_bin_index(seconds)] += 1
            self.total_seconds += seconds

    def get_counts(self) -> list[tuple[float, int]]:
        """Return the delay in seconds and the count of each bin that is not empty."""
        counts = [(0.0, self._zero_count)] if self._zero_count else []
        return counts + [(_get_bin_seconds(bin_index), count) for bin_index, count in self._counts.items()]

    def get_cumulative_counts(self, bounds: Iterable[float]) -> list[int]:
        bins, totals = self._accumulate_bins()
        return [totals[bisect_right(bins, _get_bin_index(seconds))] for seconds in bounds]

    def compute_quantiles(self, levels: Iterable[float]) -> list[float | None]:
        bins, totals = self._accumulate_bins()
        ranks = [bisect_left(totals, level * totals[-1]) for level in levels]
        if not totals[-1]:
            return [None] * len(ranks)
        return [_get_bin_seconds(bins[rank - 1]) if rank else 0.0 for rank in ranks]

    def _accumulate_bins(self) -> tuple[list[int], list[int]]:
        """Return the sorted bin indexes, and the cumulative count before each bin followed by the total count."""
        bins = sorted(self._counts)
        return bins, list(accumulate(map(self._counts.__getitem__, bins), initial=self._zero_count))
