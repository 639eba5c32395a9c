"""Tests whether an endpoint seeks correctly among entries with equal index keys. The test sends only reads.

A trial generates a start key that no entry has, and reads its predecessor and its successor. The two must be adjacent
in both directions. A trial is inconclusive if the load changed either of them in the meantime.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from decimal import Decimal
from random import Random

from harness.dynamodb.messages import Response
from harness.dynamodb.throttles import is_throttled
from harness.dynamodb.values import AttributeValue, Item
from harness.scheduler import Task, run_in_lockstep

type ReadNeighbor = Callable[[Item | None, bool], Task[Response]]
"""Reads one entry from an exclusive start key, forward or in reverse."""

_TRIALS_PER_ROUND = 6
_MAX_ROUNDS = 10
_REQUIRED_PASSES = 12
_MAX_FAILURES = 2
_MAX_PREFIX_LENGTH = 200


def _generate_nearby_value(value: AttributeValue, rng: Random) -> AttributeValue:
    ((type_tag, content),) = value.items()
    if type_tag == "N":
        return {"N": f"{int(Decimal(content)) % 10**20}.{rng.randrange(10**9)}1"}
    if type_tag == "B":
        return {"B": b64encode(b64decode(content)[:_MAX_PREFIX_LENGTH] + rng.randbytes(4)).decode()}
    return {"S": content[:_MAX_PREFIX_LENGTH] + rng.randbytes(4).hex()}


def _run_trial(read_neighbor: ReadNeighbor, start_key: Item) -> Task[bool | None]:
    """Return whether the endpoint passed, or None if the trial is inconclusive."""

    def get_entry_key(response: Response) -> Item | None:
        return next(({name: entry[name] for name in start_key} for entry in response.body.get("Items", ())), None)

    responses = yield from run_in_lockstep([read_neighbor(start_key, False), read_neighbor(start_key, True)])
    predecessor, successor = map(get_entry_key, responses)
    # The repeated reads are sent last, so that they detect any change that the others saw.
    reads = [(successor, False), (predecessor, True), (None, True), (start_key, False), (start_key, True)]
    responses += yield from run_in_lockstep([read_neighbor(*read) for read in reads])
    if failed_responses := [response for response in responses if response.error]:
        is_rejected = any(response.status == 400 and not is_throttled(response) for response in failed_responses)
        return False if is_rejected else None
    *_, before_successor, after_predecessor, first_key, new_predecessor, new_successor = map(get_entry_key, responses)
    if (new_predecessor, new_successor) != (predecessor, successor) or not (first_key or predecessor or successor):
        return None
    is_adjacent = (before_successor, after_predecessor) == (predecessor, successor)
    # An endpoint that ignores the start key makes the last entry look adjacent to the first.
    return is_adjacent and (first_key == successor) == (predecessor is None)


def check_paging(read_neighbor: ReadNeighbor, entry_keys: list[Item], attribute: str, rng: Random) -> Task[bool | None]:
    """Return whether seeking works, or None if too many trials were inconclusive.

    `entry_keys` share one index key. `attribute` is a table key attribute that is not part of the index key.
    """
    outcomes: list[bool | None] = []
    for _ in range(_MAX_ROUNDS):
        start_keys = [
            key | {attribute: _generate_nearby_value(key[attribute], rng)}
            for key in rng.choices(entry_keys, k=_TRIALS_PER_ROUND)
        ]
        outcomes += yield from run_in_lockstep([_run_trial(read_neighbor, key) for key in start_keys])
        if outcomes.count(False) > _MAX_FAILURES:
            return False
        if outcomes.count(True) >= _REQUIRED_PASSES:
            return True
    return None
