"""Generates seeded scenarios to check the probes against the true lag. Each dimension is drawn independently."""

from dataclasses import dataclass
from random import Random
from typing import Any

from harness.emulator.settings import Settings
from harness.scenario.model.scenario import Scenario

# The index's partition key, and its sort key if it has one.
KEY_SHAPES = {
    "unique key": ("{state}#{id}", None),
    "state and time": ("{state}", {"timestamp": "iso"}),
    "state and id": ("{state}", "{id}"),
    "state alone": ("{state}", None),
    "state and day": ("{state}", {"bucket": "1d", "format": "%Y-%m-%d"}),
}
ITEM_IDS = {
    "random ids": {"uuid": "v4"},
    "sequential ids": {"sequence": 100_000},
    "3 hot items": {"uniform": [1, 3]},
    "200 skewed items": {"zipf": 200},
    "5,000 items": {"uniform": [1, 5000]},
}
PROJECTIONS = ("ALL", "ALL", "INCLUDE", "KEYS_ONLY")
OPERATIONS = ("put", "update", "batch", "transaction")
SECOND_WRITES = ("none", "rejected", "unchanged", "rewrite", "move", "delete", "revert")
WRITE_DELAYS = ("0", "20ms", "200ms", "1s", "3s")
LAGS = (
    "published",
    "150ms",
    "lognormal:median=35ms,sigma=0.15",
    "lognormal:median=50ms,sigma=0.8",
    "97% uniform:15ms,25ms + 3% 400ms",
)
BACKLOGS = ("none", "none", "hot key", "thin index")
ROUND_TRIPS = (0.0003, 0.004, 0.02, 0.08)
WORKER_COUNTS = (1, 1, 2, 4)
RATES = (80, 150, 300)
DURATION_SECONDS = 8


@dataclass(frozen=True)
class RandomCase:
    seed: int
    key_shape: str
    projection: str
    item_ids: str
    operation: str
    second_write: str
    write_delay: str
    lag: str
    backlog: str
    round_trip: float
    worker_count: int
    rate: int

    @classmethod
    def generate(cls, seed: int, is_observable: bool = True) -> RandomCase:
        choose = Random(f"case {seed}").choice
        dimensions = (
            list(KEY_SHAPES),
            PROJECTIONS,
            list(ITEM_IDS),
            OPERATIONS,
            SECOND_WRITES,
            WRITE_DELAYS,
            LAGS,
            BACKLOGS,
            ROUND_TRIPS,
            WORKER_COUNTS,
            RATES,
        )
        while True:
            case = cls(seed, *map(choose, dimensions))
            # Rewrites of shared items would not reach an index that holds only keys which never change.
            is_exercised = case.projection != "KEYS_ONLY" or case.item_ids.endswith("ids") or "time" in case.key_shape
            if is_exercised and case.is_observable == is_observable:
                return case

    @property
    def is_observable(self) -> bool:
        """False if writes undo each other within the spread of the lag, so that no read need ever show them."""
        if self.second_write not in ("delete", "revert"):
            return True
        return self.write_delay in ("1s", "3s") and self.item_ids not in ("3 hot items", "200 skewed items")

    def build_settings(self) -> Settings:
        return Settings(seed=self.seed, lag=self.lag, index_buffer_units=2500 if self.backlog == "hot key" else 500)

    def build_scenario(self) -> Scenario:
        batch_size = 3 if self.operation == "batch" else 1
        return Scenario.model_validate(
            {
                "format": 1,
                "name": f"case-{self.seed}",
                "table": self._build_table(),
                "values": {"number": ITEM_IDS[self.item_ids], "id": "ITEM#{number}", "state": "NEW", "other": "DONE"},
                "flows": {"flow": {"steps": self._build_steps()}},
                "load": [
                    {"for": f"{DURATION_SECONDS / 4}s", "rate": self.rate / batch_size / 2},
                    {"for": f"{DURATION_SECONDS * 3 / 4}s", "rate": self.rate / batch_size},
                ],
            }
        )

    def _build_table(self) -> dict[str, Any]:
        index_key = ["pk"] if KEY_SHAPES[self.key_shape][1] is None else ["pk", "sk"]
        projection: dict[str, Any] = {"ProjectionType": self.projection}
        if self.projection == "INCLUDE":
            projection["NonKeyAttributes"] = ["version", "note", "body"]
        index = {
            "IndexName": "Index",
            "KeySchema": [
                {"AttributeName": name, "KeyType": "HASH" if name == "pk" else "RANGE"} for name in index_key
            ],
            "Projection": projection,
        }
        table = {
            "TableName": "Items",
            "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in ("id", *index_key)],
            "GlobalSecondaryIndexes": [index],
        }
        if self.backlog == "thin index":
            index["ProvisionedThroughput"] = {"ReadCapacityUnits": 40_000, "WriteCapacityUnits": self.rate * 3 // 4}
            table["ProvisionedThroughput"] = {"ReadCapacityUnits": 40_000, "WriteCapacityUnits": 10_000}
        return table

    def _build_index_key(self, state: str) -> dict[str, Any]:
        partition_key, sort_key = KEY_SHAPES[self.key_shape]
        return {"pk": partition_key.replace("{state}", state)} | ({"sk": sort_key} if sort_key else {})

    def _build_steps(self) -> list[dict[str, Any]]:
        # With a hot key, the first writes alone need 1.3 times what a partition serves.
        body = {"pad": 1024 * (1300 // self.rate) - 200 if self.backlog == "hot key" else 50}
        attributes = self._build_index_key("{state}") | {"note": "first", "body": body}
        key = {"id": "{id}"}
        put = {"put": key | attributes | {"version": {"sequence": 1}}}
        update = {"update": {"key": key, "set": attributes, "add": {"version": 1}}}
        first_steps = {
            "put": [put],
            "update": [update],
            # A batch draws its own items, so a put supplies the item of the second write.
            "batch": [{"batch": 2, **put}, put],
            "transaction": [{"transaction": [update, {"put": {"id": {"uuid": "v4"}}}]}],
        }[self.operation]
        wait = {"wait": self.write_delay}

        def build_update(**updates: Any) -> dict[str, Any]:
            return {"update": {"key": key, "set": updates}}

        second_steps = {
            "none": [],
            "rejected": [wait, put | {"condition": {"id": {"exists": False}}}],
            "unchanged": [wait, build_update(note="first")],
            "rewrite": [wait, build_update(note="second")],
            "move": [wait, build_update(**self._build_index_key("{other}"))],
            "delete": [wait, {"delete": {"key": key}}],
            "revert": [wait, build_update(note="second"), wait, build_update(note="first")],
        }[self.second_write]
        return [*first_steps, *second_steps]
