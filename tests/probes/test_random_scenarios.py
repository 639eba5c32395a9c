"""A quick sample of the property that `python -m benchmarks verdicts` checks over 600 scenarios."""

from benchmarks.verdicts import run_case


def test_verdicts_match_the_ground_truth():
    outcomes = [run_case(seed) for seed in range(20)]
    metrics = [metric for outcome in outcomes for metric in outcome.metrics]
    bounded_metrics = [metric for metric in metrics if metric.is_bounded]
    assert not any(metric.is_false_pass for metric in metrics)
    assert len(bounded_metrics) > 0.7 * len(metrics)
    assert sum(metric.is_covered for metric in bounded_metrics) >= 0.9 * len(bounded_metrics)
    assert sum(not outcome.is_measured for outcome in outcomes) <= 0.05 * len(outcomes)


def test_unobservable_writes_give_no_false_pass():
    outcomes = [run_case(seed, is_observable=False) for seed in range(5)]
    assert not any(metric.is_false_pass for outcome in outcomes for metric in outcome.metrics)
    assert not all(outcome.is_measured for outcome in outcomes)
