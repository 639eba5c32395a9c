import pytest

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.validation.table import validate_table
from tests.emulator.support import make_index, make_provisioned, make_table


def test_valid_definition_returns_schema():
    definition = make_table("pk/sk", make_index("Multi", "a,b/n,m", ["note"]), local=[make_index("Local", "pk/n")])
    schema = validate_table(definition)
    assert schema.key == ("pk", "sk")
    assert [global_index.name for global_index in schema.global_indexes] == ["Multi"]
    assert schema.indexes["Multi"].projected_attributes == {"pk", "sk", "a", "b", "n", "m", "note"}


@pytest.mark.parametrize(
    ("definition", "expected_message"),
    [
        (make_table(TableName="ab"), "length greater than or equal to 3"),
        (make_table(TableName="a b c"), "regular expression pattern"),
        (make_table("a,b"), "second KeySchemaElement is not a RANGE"),
        (make_table("a/a"), "have the same name"),
        (
            make_table(AttributeDefinitions=make_table("other")["AttributeDefinitions"]),
            "not defined in AttributeDefinitions",
        ),
        (make_table(AttributeDefinitions=make_table("pk/sk")["AttributeDefinitions"]), "does not exactly match"),
        (make_table(BillingMode="PROVISIONED"), "must both be specified"),
        (make_table(**make_provisioned(1, 0)), "greater than or equal to 1"),
        (make_table(BillingMode="PAY_PER_REQUEST", **make_provisioned(1, 1)), "Neither ReadCapacityUnits"),
        (make_table("pk", make_index("Own", "own"), **make_provisioned(1, 1)), "must be specified for index: Own"),
        (make_table("pk", make_index("Own", "own"), make_index("Own", "st")), "Duplicate index name: Own"),
        (make_table("pk", make_index("Own", "a,b,c,d,e")), "at most 4 HASH"),
        (make_table("pk", make_index("Own", "own", "INCLUDE")), "NonKeyAttributes is not specified"),
        (make_table("pk", *(make_index(f"By{number}", "own") for number in range(21))), "per-table limit of 20"),
        (
            make_table("pk", *(make_index(f"By{number}", "own", list("abcdefghijk")) for number in range(10))),
            "limit of 100",
        ),
        (make_table("pk", local=[make_index("Local", "pk/n")]), "Table KeySchema does not have a range key"),
        (make_table("pk/sk", local=[make_index("Local", "own/n")]), "same leading hash key"),
        (make_table(GlobalSecondaryIndexes=[]), "is empty"),
    ],
)
def test_invalid_definition_is_rejected(definition, expected_message):
    with pytest.raises(DynamoError, match=expected_message):
        validate_table(definition)
