"""Builds the PromQL fragments that select and rate the series of one run."""

RUN_MATCHER = 'run="$run"'
INDEX_MATCHERS = f'{RUN_MATCHER}, index=~"$index"'


def build_rate_query(series: str, group_by: str = "", seconds_metric: str = "gsi_run_seconds_total") -> str:
    """Return a query for the per-second rate of the counter `series`, summed by the labels in `group_by`.

    Counters are updated once per second, which aliases with the scrape interval. `seconds_metric` is updated at the
    same time, so dividing by its delta cancels the aliasing. A ratio of rate() calls would not, because rate()
    extrapolates a counter that starts at zero differently.
    """
    seconds = f"sum(delta({seconds_metric}{{{RUN_MATCHER}}}[$__rate_interval])) > 0"
    return f"sum by ({group_by}) (delta({series}[$__rate_interval])) / scalar({seconds})"
