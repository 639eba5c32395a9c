"""Tracks DynamoDB's quota of decreases of provisioned throughput. A run is assumed to begin a new day."""

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.throughput import get_provisioned_units
from harness.dynamodb.values import Json

_MAX_SAVED_DECREASES = 4
_HOURS_PER_DAY = 24
_SECONDS_PER_HOUR = 3600


class DecreaseQuota:
    def __init__(self) -> None:
        self._used_counts: dict[str, int] = {}
        """By resource: the decreases that it has made and not yet regained."""
        self._hour = 0

    def try_consume(self, resources: set[str], elapsed_seconds: float) -> bool:
        """Take one decrease from each of `resources` and return True, or return False if one has none left."""
        hour = int(elapsed_seconds // _SECONDS_PER_HOUR)
        is_new_day = hour // _HOURS_PER_DAY > self._hour // _HOURS_PER_DAY
        regained_count = _MAX_SAVED_DECREASES if is_new_day else hour - self._hour
        self._used_counts = {name: max(0, count - regained_count) for name, count in self._used_counts.items()}
        self._hour = hour
        if any(self._used_counts.get(name) == _MAX_SAVED_DECREASES for name in resources):
            return False
        self._used_counts |= {name: self._used_counts.get(name, 0) + 1 for name in resources}
        return True

    def charge_update(self, before: Json, after: Json, elapsed_seconds: float) -> None:
        """Take the decreases between the table definitions `before` and `after`, or raise DynamoError."""
        current_units = get_provisioned_units(before)
        resources = {
            key[0] for key, units in get_provisioned_units(after).items() if 0 < units < current_units.get(key, 0)
        }
        if not self.try_consume(resources, elapsed_seconds):
            raise DynamoError(
                "LimitExceededException",
                f"Subscriber limit exceeded: too many decreases of provisioned throughput; a table or index has "
                f"{_MAX_SAVED_DECREASES} at the start of a day, and gains one each hour",
            )
