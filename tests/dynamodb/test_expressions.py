import copy
from contextlib import suppress
from random import Random

import pytest

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.expressions import apply_update, compile_expressions
from tests.emulator.support import to_wire


def build_number_list(*numbers):
    return {"L": [{"N": str(number)} for number in numbers]}


ITEM = to_wire(
    n=10,
    word="hello",
    music="é𝄞",
    raw_data={"B": "AAEC"},
    tags={"NS": ["1", "2"]},
    steps=build_number_list(0, 1, 2),
    doc={"M": to_wire(a=1, deep=build_number_list(5, 6))},
    flag={"BOOL": True},
)
VALUES = to_wire(
    one=1,
    nine=9,
    tenth={"N": "0.1"},
    he="he",
    ab={"B": "AAE="},
    set={"NS": ["2", "1"]},
    two={"NS": ["2"]},
    list=build_number_list(7),
    kind="NS",
)


def build_request(member, text):
    used_values = {f":{name}": value for name, value in VALUES.items() if f":{name}" in text}
    return {member: text} | ({"ExpressionAttributeValues": used_values} if used_values else {})


def compile_expression(member, text):
    return compile_expressions(build_request(member, text), (member,))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n > :nine", True),
        (":nine >= n", False),
        ("word > :nine", False),
        ("absent <> :one", True),
        ("absent = missing_too", False),
        ("tags = :set", True),
        ("n between :one and :nine", False),
        ("doc.a IN (:nine, :one)", True),
        ("doc.deep[1] > steps[2]", True),
        ("attribute_exists(doc.deep[2])", False),
        ("attribute_not_exists(word.a)", True),
        ("attribute_type(tags, :kind)", True),
        ("begins_with(word, :he) AND begins_with(raw_data, :ab)", True),
        ("contains(tags, :one) AND contains(steps, :one) AND contains(word, :he)", True),
        ("size(raw_data) = size(steps)", True),
        ("size(music) = size(steps)", True),
        ("size(absent) < :one", False),
        ("n = :one AND n = :one OR n > :one", True),
        ("n > :one OR n = :one AND n = :one", True),
        ("NOT n > :one AND n = :one", False),
        ("NOT (n > :one AND n = :one)", True),
        ("NOT " * 299 + "n = :one", True),
    ],
)
def test_condition_evaluation(text, expected):
    expressions, values = compile_expression("ConditionExpression", text)
    assert expressions.condition(ITEM, values) is expected


@pytest.mark.parametrize(
    ("text", "expected_changes"),
    [
        ("SET n = word, word = n", to_wire(n="hello", word=10)),
        ("SET n = :tenth + :tenth", to_wire(n=0.2)),
        ("set n = (n - :one)", to_wire(n=9)),
        ("SET fresh = if_not_exists(fresh, :one) + n", to_wire(fresh=11)),
        ("SET steps = list_append(:list, steps)", to_wire(steps=build_number_list(7, 0, 1, 2))),
        ("SET steps[9] = :nine, steps[8] = :one", to_wire(steps=build_number_list(0, 1, 2, 1, 9))),
        ("REMOVE steps[0], steps[2], steps[7]", to_wire(steps=build_number_list(1))),
        ("REMOVE steps[0], steps[3] SET steps[1] = :nine, steps[5] = :one", to_wire(steps=build_number_list(9, 2, 1))),
        ("REMOVE flag, absent, doc.a", {"flag": None, "doc": {"M": to_wire(deep=build_number_list(5, 6))}}),
        ("ADD n :tenth, tags :set, fresh :one", to_wire(n=10.1, tags={"NS": ["1", "2"]}, fresh=1)),
        ("DELETE tags :two", to_wire(tags={"NS": ["1"]})),
        ("DELETE tags :set, absent :set", {"tags": None}),
    ],
)
def test_update_evaluation(text, expected_changes):
    old_item = copy.deepcopy(ITEM)
    update = build_request("UpdateExpression", text)
    assert apply_update(update, old_item) == {name: value for name, value in (ITEM | expected_changes).items() if value}
    assert old_item == ITEM
    expressions, _ = compile_expression("UpdateExpression", text)
    assert expected_changes.keys() <= expressions.update.attributes <= {*expected_changes, "absent"}


def test_update_of_missing_item_starts_from_key_and_ignores_condition():
    update = {
        "Key": to_wire(pk="a"),
        "UpdateExpression": "SET #a = :one",
        "ConditionExpression": "#b = :two",
        "ExpressionAttributeNames": {"#a": "a.b", "#b": "b"},
        "ExpressionAttributeValues": {":one": {"N": "1"}, ":two": {"N": "2"}},
    }
    assert apply_update(update, None) == {"pk": {"S": "a"}, "a.b": {"N": "1"}}


def test_projection_preserves_list_order_and_omits_missing_paths():
    expressions, _ = compile_expression("ProjectionExpression", "steps[2], steps[0], doc.deep[1], doc.absent, word[0]")
    expected_item = to_wire(steps=build_number_list(0, 2), doc={"M": to_wire(deep=build_number_list(6))})
    assert expressions.projection(ITEM) == expected_item


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("n = = :one", 'Syntax error; token: "=", near: "= ="'),
        ("n >", 'token: "<EOF>"'),
        ("n-x = :one", 'token: "-"'),
        ("n = $", 'token: "$"'),
        ("n" * 4097, "Expression size has exceeded"),
        ("NOT " * 1000 + "n = :one", "too many operators"),
        ("size(" * 600 + "n" + ")" * 600 + " = :one", "too many operators"),
        ("(" * 2000 + "n = :one" + ")" * 2000, "redundant parentheses"),
        ("n" + ".n" * 32 + " = :one", "too many nesting levels"),
        ("n IN (" + ",".join([":one"] * 101) + ")", "too many operands"),
        ("if_not_exists(n, :one) = :one", "not allowed"),
        ("n < :list", "Incorrect operand type"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_condition_is_rejected(text, expected_message):
    with pytest.raises(DynamoError) as exc_info:
        compile_expression("ConditionExpression", text)
    assert exc_info.value.message.startswith("Invalid ConditionExpression: ")
    assert expected_message in exc_info.value.message


GRAMMAR = {
    "C": ["O = O", "O < O", "O BETWEEN O AND O", "O IN ( O , O )", "F ( O )", "F ( O , O )", "C AND C", "NOT ( C )"],
    "U": ["SET P = O", "SET P = O + O , P = O", "REMOVE P , P", "ADD P V", "DELETE P V", "U U"],
    "O": ["P", "P", "V", "V", "V", "F ( O , O )", "size ( O )", "( O - O )"],
    "P": [*ITEM, "absent", "P . a", "P [ 1 ]", "doc . deep"],
    "V": [f":{name}" for name in VALUES],
    "F": ["attribute_exists", "attribute_type", "begins_with", "contains", "if_not_exists", "list_append"],
}
START_SYMBOLS = {
    "ConditionExpression": "C",
    "KeyConditionExpression": "C",
    "UpdateExpression": "U",
    "ProjectionExpression": "P , P",
}


def test_random_expressions_evaluate_or_are_rejected():
    rng = Random(0)
    success_count = 0

    def expand_symbols(text):
        return [
            token
            for symbol in text.split()
            for token in (expand_symbols(rng.choice(GRAMMAR[symbol])) if symbol in GRAMMAR else [symbol])
        ]

    for _ in range(5000):
        member = rng.choice(list(START_SYMBOLS))
        tokens = expand_symbols(START_SYMBOLS[member])
        if rng.random() < 0.3:
            tokens[rng.randrange(len(tokens))] = rng.choice(["", "(", ")", ",", "#x", "\0", "é", "9" * 20, *tokens])
        with suppress(DynamoError):
            expressions, values = compile_expression(member, " ".join(tokens))
            for evaluate in filter(None, (expressions.condition, expressions.update)):
                evaluate(ITEM, values)
            if expressions.projection:
                expressions.projection(ITEM)
            success_count += 1
    assert 1000 < success_count < 4000
