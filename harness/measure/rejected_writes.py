"""Estimates the WCU of rejected writes, whose responses report no consumed capacity."""

from harness.dynamodb.messages import Request, Response
from harness.dynamodb.write_costs import (
    get_billed_actions,
    get_put_units,
    get_rejected_actions,
    get_table_units,
    get_unit_multiplier,
)


class RejectedWriteCosts:
    """Estimates the WCU that a failed condition or a cancelled transaction consumed.

    The cost is exact for an action whose condition failed, and for a put that does not replace a larger item. The
    response does not include the other items of a cancelled transaction. Each is assumed to have the mean size of those
    in the accepted transactions of the same flow and length, or `default_item_units` if there is none.
    """

    def __init__(self, table_name: str, default_item_units: float) -> None:
        self._table_name = table_name
        self._default_item_units = default_item_units
        self._accepted_totals: dict[tuple[str, int], tuple[float, int]] = {}
        """By flow and transaction length: the total units of the actions other than puts, and their count."""

    def add_accepted_transaction(self, request: Request, response: Response) -> None:
        actions = get_billed_actions(request, self._table_name)
        puts = [action for action in actions if action.action == "Put"]
        non_put_count = len(actions) - len(puts)
        if not non_put_count:
            return
        units = get_table_units(response) / get_unit_multiplier(request)
        if not units:
            return
        put_units = sum(map(get_put_units, puts)) if units > len(actions) else len(puts)
        key = request.label, len(actions)
        total_units, action_count = self._accepted_totals.get(key, (0.0, 0))
        self._accepted_totals[key] = total_units + (units - put_units), action_count + non_put_count

    def get_units(self, request: Request, response: Response) -> float:
        rejected_actions = get_rejected_actions(request, response, self._table_name)
        key = request.label, len(rejected_actions)
        total_units, action_count = self._accepted_totals.get(key, (self._default_item_units, 1))
        units = 0.0
        for action, stored_units in rejected_actions:
            is_unknown = stored_units is None and action.action != "Put"
            units += total_units / action_count if is_unknown else max(get_put_units(action), stored_units or 1)
        return units * get_unit_multiplier(request)
