"""Builds scenario events, and one scenario that has every type of them."""

from tests.support.scenarios import build_capacity, build_index_spec, build_put_step, build_table_spec

SPREAD_PUT_STEP = build_put_step(state={"uuid": "v4"}, owner={"uuid": "v4"})


def build_event(seconds, **update_table):
    return {"at": f"{seconds}s", "update_table": update_table}


def build_add_index_event(seconds, name="ByOwner", key="owner", **members):
    return build_event(
        seconds,
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"}],
        GlobalSecondaryIndexUpdates=[{"Create": build_index_spec(name, [key], **members)}],
    )


def build_drop_index_event(seconds, name="ByState"):
    return build_event(seconds, GlobalSecondaryIndexUpdates=[{"Delete": {"IndexName": name}}])


EVENTFUL_SECTIONS = {
    "rate": 60,
    "seconds": 12,
    "table": build_table_spec(build_index_spec(**build_capacity(200)), **build_capacity(20)),
    "events": [
        build_event(1, **build_capacity(40)),
        build_add_index_event(3, **build_capacity(200)),
        build_event(5, BillingMode="PAY_PER_REQUEST"),
        build_drop_index_event(10),
    ],
    "readers": {
        "old": {"rate": 4, "query": {"index": "ByState", "key": {"state": "x"}}},
        "new": {"rate": 4, "query": {"index": "ByOwner", "key": {"owner": "x"}}},
    },
    "probes": {"share": 0.3},
    "emulator": {"update_table_seconds": 0.5, "lag": "400ms"},
}
