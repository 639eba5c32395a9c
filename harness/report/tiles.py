"""Build the tiles with the key metrics at the top of a run's HTML report."""

from dataclasses import dataclass
from math import inf

from harness.report.cells import FEW_SAMPLES_MARK, Cell
from harness.report.cost_text import format_small_dollars
from harness.report.formatting import MISSING_VALUE, format_dollars, format_duration, format_share
from harness.report.index_cells import NOT_MEASURED, build_lag_cell, build_stale_rate_cell, is_observed
from harness.report.load_summary import format_completion
from harness.report.run_charts import sort_indexes_by_lag
from harness.results.run import Result


@dataclass(frozen=True)
class Tile:
    label: str
    text: str
    details: list[str]


def _build_index_tile(label: str, index_name: str, cell: Cell) -> Tile:
    details = [
        index_name,
        cell.detail and f"{cell.detail} (95%)",
        cell.true_value and f"true {cell.true_value}",
        f"{FEW_SAMPLES_MARK} from few samples" if cell.has_few_samples else "",
    ]
    return Tile(label, cell.text, list(filter(None, details)))


def _build_lag_tile(result: Result) -> Tile:
    label = "Lag at p99"
    if names := sort_indexes_by_lag(result.indexes):
        return _build_index_tile(label, names[0], build_lag_cell(result.indexes[names[0]], "p99"))
    return Tile(label, MISSING_VALUE, [NOT_MEASURED if result.indexes else "no global index"])


def build_tiles(result: Result) -> list[Tile]:
    """Return the tiles of `result`. Lag and stale reads are those of the worst index."""
    writes = result.writes
    # The accepted share comes before the lag, because the lag covers only the accepted writes.
    tiles = [
        Tile("Writes accepted", format_share(writes.accepted_share), [f"of {writes.non_rejected_count:,}"]),
        _build_lag_tile(result),
    ]
    stale_rates = {
        name: inf if index.stale_read_rate is None else index.stale_read_rate
        for name, index in result.indexes.items()
        if is_observed(index)
    }
    if stale_rates:
        name = max(stale_rates, key=stale_rates.__getitem__)
        tiles.append(_build_index_tile("Immediate reads stale", name, build_stale_rate_cell(result.indexes[name])))
    if writes.conflicted:
        conflict_share = format_share(writes.conflicted / writes.non_rejected_count)
        tiles.append(Tile("Transaction conflicts", conflict_share, [f"{writes.conflicted:,} writes"]))
    if result.lost_flow_count:
        tiles.append(Tile("Flows lost", f"{result.lost_flow_count:,}", [format_completion(result)]))
    if result.first_throttle_s is None:
        tiles.append(Tile("First throttle", "never", []))
    else:
        details = ["into the run"]
        if result.throttling:
            details.append(f"until {format_duration(result.throttling[0].end)}")
        tiles.append(Tile("First throttle", format_duration(result.first_throttle_s), details))
    if (cost := result.cost.per_million_arrivals) is not None:
        details = [f"at prices of {result.cost.prices.as_of}"]
        if run_cost := result.cost.run:
            details.append(f"whole run {format_small_dollars(run_cost.total)}")
        tiles.append(Tile("A million arrivals", format_dollars(cost), details))
    return tiles
