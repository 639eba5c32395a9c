"""Holds the state that all tables of one emulator share: settings, random number generator and memory usage."""

from collections.abc import Callable
from random import Random
from typing import Any

from harness.dynamodb.errors import DynamoError
from harness.emulator.lag_distribution import (
    PUBLISHED_INDEX_REPLICA,
    PUBLISHED_TABLE_REPLICA,
    LagDistribution,
    parse_lag,
)
from harness.emulator.model.keyspace import derive_salt
from harness.emulator.settings import AUTO, Settings


class EmulatorContext:
    def __init__(self, settings: Settings, epoch: float, decode_item: Callable[[bytes], Any]) -> None:
        self.settings = settings
        self.epoch = epoch
        """Unix time at the model's time zero."""
        self.decode_item = decode_item
        """Converts an item's stored JSON to its representation in a response."""
        # The seed is a string so that a caller's Random(settings.seed) does not produce the same sequence.
        self.random = Random(f"emulator {settings.seed}").random
        self.salt = derive_salt(settings.seed)
        self.index_lag = parse_lag(settings.lag)
        self.index_replica_lag = self._parse_replica_lag(settings.replica_lag, PUBLISHED_INDEX_REPLICA)
        self.table_replica_lag = self._parse_replica_lag(settings.table_lag, PUBLISHED_TABLE_REPLICA)
        self.stale_replica_probability = 1 / settings.replicas
        self.memory_used = 0
        self.memory_limit = settings.memory_limit_mb * 2**20

    def build_memory_error(self) -> DynamoError:
        return DynamoError(
            "EmulatorMemoryLimitException",
            f"The emulator has reached its memory limit, memory_limit_mb={self.settings.memory_limit_mb:g}. "
            "Delete items or tables, or raise the limit.",
        )

    def _parse_replica_lag(self, text: str, published_fit: str) -> LagDistribution:
        if text == "published" or (text == AUTO and self.settings.lag == "published"):
            return parse_lag(published_fit)
        return parse_lag("0" if text == AUTO else text)
