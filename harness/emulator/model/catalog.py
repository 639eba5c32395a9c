"""Holds the tables of one emulator and looks up the table that a request names."""

from collections import OrderedDict

from harness.dynamodb.errors import DynamoError, create_validation_error
from harness.dynamodb.validation.parameters import get_required, get_resource_name
from harness.dynamodb.values import Json
from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.table import EmulatedTable

_LEGACY_MEMBERS = {
    "AttributesToGet": "ProjectionExpression",
    "AttributeUpdates": "UpdateExpression",
    "ConditionalOperator": "ConditionExpression or FilterExpression",
    "Expected": "ConditionExpression",
    "KeyConditions": "KeyConditionExpression",
    "QueryFilter": "FilterExpression",
    "ScanFilter": "FilterExpression",
}
_LEGACY_NAMES = frozenset(_LEGACY_MEMBERS)


def reject_legacy_parameters(request: Json) -> None:
    if not _LEGACY_NAMES.isdisjoint(request):
        for member, replacement in _LEGACY_MEMBERS.items():
            if request.get(member) is not None:
                raise create_validation_error(
                    f"The emulator does not support the legacy parameter {member}: use {replacement}"
                )


def _get_table_name(name_or_arn: str) -> str:
    return name_or_arn.partition(":table/")[2] or name_or_arn


def _validate_table_name(name: str) -> None:
    get_resource_name({"TableName": name}, "TableName")


class TableCatalog:
    def __init__(self, context: EmulatorContext) -> None:
        self.context = context
        self.tables: dict[str, EmulatedTable] = {}
        self.idempotency_tokens: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        """The expiry time and the request digest of each recent ClientRequestToken, oldest first."""

    def get_table(self, name_or_arn: str, now: float) -> EmulatedTable:
        """Return the table, whatever its status, advanced to `now`."""
        name = _get_table_name(name_or_arn)
        table = self.tables.get(name)
        if table is None:
            _validate_table_name(name)
            raise DynamoError("ResourceNotFoundException", f"Requested resource not found: Table: {name} not found")
        table.advance(now)
        return table

    def get_active_table(self, request: Json, now: float) -> EmulatedTable:
        """Return the table of a read or write `request`, advanced to `now`. It is not found until it is ACTIVE."""
        reject_legacy_parameters(request)
        name = get_required(request, "TableName", str)
        table = self.tables.get(name)
        if table is None:
            name = _get_table_name(name)
            table = self.tables.get(name)
        if table is None or now < table.active_from:
            _validate_table_name(name)
            raise DynamoError("ResourceNotFoundException", "Requested resource not found")
        table.advance(now)
        return table
