"""Test that a comparison counts the writes of a reader's `each` steps."""

from pytest import approx

import harness
from tests.support.scenarios import write_scenario_file


def test_a_sweeper_that_deletes_every_item_halves_the_sustained_rate(tmp_path):
    sweeper = {
        "every": "1s",
        "query": {"index": "ByState", "key": {"state": "NEW"}, "pages": "all"},
        "each": [{"delete": {}}],
    }
    designs = {"plain": {"readers": {"sweep": None}}, "swept": None}
    path = write_scenario_file(tmp_path, rate=100, seconds=40, readers={"sweep": sweeper}, designs=designs)
    designs = {design.name: design for design in harness.compare_designs(path, repeats=1, jobs=1).designs}

    # The key NEW has one partition, which serves 1,000 WCU.
    assert (designs["plain"].max_rate, designs["swept"].max_rate) == approx((1000, 500), rel=0.05)
    assert designs["swept"].result.target.scale == 1
