"""Compiles all expressions of a request. Requests that differ only in their values share a cached compilation."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from harness.dynamodb.errors import DynamoError, create_validation_error
from harness.dynamodb.expressions.conditions import CompiledCondition, compile_condition
from harness.dynamodb.expressions.keys import KeyConditionTerm, compile_key_condition
from harness.dynamodb.expressions.paths import PathProjection
from harness.dynamodb.expressions.scope import ExpressionScope, ExpressionValues, ValuesValidator
from harness.dynamodb.expressions.syntax import ExpressionError, parse_condition, parse_projection, parse_update
from harness.dynamodb.expressions.updates import CompiledUpdate
from harness.dynamodb.validation.items import normalize_item, normalize_value
from harness.dynamodb.validation.parameters import create_type_error, get_optional
from harness.dynamodb.values import Item, Json, get_text_size

NAMES_MEMBER = "ExpressionAttributeNames"
VALUES_MEMBER = "ExpressionAttributeValues"
MAX_PLACEHOLDER_BYTES = 255
MAX_SUBSTITUTION_BYTES = 2 * 1024 * 1024
_PLACEHOLDER_PATTERNS = {NAMES_MEMBER: re.compile(r"#[A-Za-z0-9_]+"), VALUES_MEMBER: re.compile(r":[A-Za-z0-9_]+")}

type _NamePairs = tuple[tuple[str, str], ...]


@dataclass(slots=True)
class CompiledExpressions:
    condition: CompiledCondition | None = None
    """The ConditionExpression of a write, or the FilterExpression of a read."""
    condition_attributes: frozenset[str] = frozenset()
    update: CompiledUpdate | None = None
    projection: PathProjection | None = None
    key_terms: tuple[KeyConditionTerm, ...] = ()
    validators: list[tuple[str, ValuesValidator]] = field(default_factory=list)


_NO_EXPRESSIONS = CompiledExpressions()


def compile_expressions(request: Json, members: tuple[str, ...]) -> tuple[CompiledExpressions, ExpressionValues]:
    """Return the compiled expressions in the `members` of `request`, and its values in canonical form."""
    names = request.get(NAMES_MEMBER)
    values = request.get(VALUES_MEMBER)
    if names is None and values is None and request.keys().isdisjoint(members):
        return _NO_EXPRESSIONS, {}
    if names is not None and type(names) is not dict:
        raise create_type_error(NAMES_MEMBER, dict)
    if values is not None and type(values) is not dict:
        raise create_type_error(VALUES_MEMBER, dict)
    cache_key = (
        members,
        tuple(map(request.get, members)),
        None if names is None else tuple(names.items()),
        None if values is None else tuple(values),
    )
    try:
        expressions = _compile_cached(*cache_key)
    except TypeError:
        # A list or map where a string is expected is unhashable. The uncached call raises an error naming the member.
        expressions = _compile_cached.__wrapped__(*cache_key)
    if values is None:
        return expressions, {}
    values = _normalize_values(values)
    for member, validator in expressions.validators:
        try:
            validator(values)
        except ExpressionError as error:
            raise create_validation_error(f"Invalid {member}: {error}") from None
    return expressions, values


def _normalize_values(values: ExpressionValues) -> ExpressionValues:
    try:
        return normalize_item(values, max_bytes=MAX_SUBSTITUTION_BYTES)[0]
    except DynamoError:
        raise _create_invalid_value_error(values) from None


def _create_invalid_value_error(values: ExpressionValues) -> DynamoError:
    total_bytes = 0
    for name, value in values.items():
        try:
            total_bytes += normalize_value(value)[1]
        except DynamoError as error:
            return DynamoError(error.code, f"{VALUES_MEMBER} contains invalid value: {error.message} for key {name}")
        if total_bytes > MAX_SUBSTITUTION_BYTES:
            break
    return create_validation_error(f"{VALUES_MEMBER} has exceeded the maximum allowed size")


@lru_cache(maxsize=1024)
def _compile_cached(
    members: tuple[str, ...], texts: tuple[str | None, ...], names: _NamePairs | None, values: tuple[str, ...] | None
) -> CompiledExpressions:
    texts_by_member = {member: text for member, text in zip(members, texts, strict=True) if text is not None}
    aliases = dict(names or ())
    placeholders_by_member = {NAMES_MEMBER: None if names is None else tuple(aliases), VALUES_MEMBER: values}
    for member, placeholders in placeholders_by_member.items():
        if placeholders is not None:
            _validate_placeholders(member, placeholders, bool(texts_by_member))
    _validate_aliases(aliases)

    scope = ExpressionScope(aliases, frozenset(values or ()))
    expressions = CompiledExpressions()
    for member, text in texts_by_member.items():
        if type(text) is not str:
            raise create_type_error(member, str)
        _compile_member(member, text, scope, expressions)
    for member, placeholders in placeholders_by_member.items():
        if unused_names := [name for name in placeholders or () if name not in scope.used_placeholders]:
            raise create_validation_error(
                f"Value provided in {member} unused in expressions: keys: {{{', '.join(unused_names[:100])}}}"
            )
    return expressions


def _validate_placeholders(member: str, placeholders: tuple[str, ...], has_expressions: bool) -> None:
    if not has_expressions:
        raise create_validation_error(f"{member} can only be specified when using expressions")
    if not placeholders:
        raise create_validation_error(f"{member} must not be empty")
    for name in placeholders:
        if len(name) > MAX_PLACEHOLDER_BYTES:
            raise create_validation_error(
                f"{member} contains invalid key: The key is longer than {MAX_PLACEHOLDER_BYTES} bytes"
            )
        if not _PLACEHOLDER_PATTERNS[member].fullmatch(name):
            raise create_validation_error(f'{member} contains invalid key: Syntax error; key: "{name}"')


def _validate_aliases(aliases: dict[str, str]) -> None:
    for alias in aliases:
        if not get_optional(aliases, alias, str):
            raise create_validation_error(
                f"{NAMES_MEMBER} contains invalid value: Empty attribute name for key {alias}"
            )
    if sum(map(get_text_size, aliases.values())) > MAX_SUBSTITUTION_BYTES:
        raise create_validation_error(f"{NAMES_MEMBER} has exceeded the maximum allowed size")


def _compile_member(member: str, text: str, scope: ExpressionScope, expressions: CompiledExpressions) -> None:
    scope.start_expression()
    try:
        if member == "UpdateExpression":
            expressions.update = CompiledUpdate(parse_update(text), scope)
        elif member == "ProjectionExpression":
            expressions.projection = PathProjection(map(scope.resolve_path, parse_projection(text)))
        elif member == "KeyConditionExpression":
            expressions.key_terms = compile_key_condition(parse_condition(text), scope)
        else:
            expressions.condition = compile_condition(parse_condition(text), scope)
            expressions.condition_attributes = frozenset(scope.attributes)
    except ExpressionError as error:
        raise create_validation_error(f"Invalid {member}: {error}") from None
    expressions.validators += [(member, validator) for validator in scope.validators]


@lru_cache(maxsize=1024)
def _compile_update_cached(text: str, names: _NamePairs, placeholders: tuple[str, ...]) -> CompiledUpdate:
    expressions = CompiledExpressions()
    _compile_member("UpdateExpression", text, ExpressionScope(dict(names), placeholders), expressions)
    assert expressions.update is not None
    return expressions.update


def apply_update(request: Json, old_item: Item | None) -> Item:
    """Return the item that results from applying the UpdateItem `request` to `old_item`, ignoring its condition."""
    item = old_item or request["Key"]
    text = request.get("UpdateExpression")
    if text is None:
        return dict(item)
    names = request.get(NAMES_MEMBER, {})
    values = request.get(VALUES_MEMBER, {})
    update = _compile_update_cached(text, tuple(names.items()), tuple(values))
    return update(item, values)
