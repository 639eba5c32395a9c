"""Defines the types through which other packages observe the model.

The hooks are `EmulatedTable.set_capacity_listener`, `EmulatedTable.get_limits` and
`EmulatedGlobalIndex.add_update_listener`. A listener runs during a request and must not call the emulator.

A `partition_key` is the text of the key's value. For a multi-attribute key it encodes all the values, which
`EmulatedIndex.get_partition_values` decodes.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Literal, Protocol

from harness.emulator.model.keyspace import Key, derive_salt, hash_partition_key

type UpdateType = Literal["insert", "replace", "delete"]
type ResourceLimitType = Literal["provisioned", "maximum", "quota"]


class CapacityListener(Protocol):
    def __call__(self, resource_name: str, direction: int, units: float, partition_key: str, /) -> None:
        """Observe that `units` were consumed in `direction`, which is READ or WRITE.

        `resource_name` is BASE_TABLE or the name of a global index. A local index consumes the table's capacity.
        `partition_key` is empty for a Scan that finds no item.
        """


class IndexUpdateListener(Protocol):
    def __call__(
        self, update_type: UpdateType, partition_key: str, units: int, commit_time: float, lag: float, /
    ) -> None:
        """Observe an update of one index entry as it leaves the backlog. Backfill updates are not reported.

        `lag` is the time in seconds from `commit_time` until the update is visible on a randomly chosen replica.
        """


@dataclass(frozen=True)
class ResourceLimits:
    """The rate limits of a table or a global index in one direction. Rates are infinite if throttling is off."""

    limit_type: ResourceLimitType
    """What determines `total_units_per_second`."""
    total_units_per_second: float
    partition_units_per_second: float
    partition_start_keys: tuple[Key, ...]

    @property
    def partition_count(self) -> int:
        return len(self.partition_start_keys)

    def find_partition_index(self, partition_key: str, seed: int) -> int:
        """Return the offset of the partition in which `partition_key` would start if the setting `seed` were used."""
        return bisect_right(self.partition_start_keys, hash_partition_key(derive_salt(seed), partition_key)) - 1
