"""Compiles steps into request body builders. Expressions use placeholders, so names and values need no escaping."""

from collections import Counter
from collections.abc import Callable, Iterator

from harness.dynamodb.schema import IndexSchema, TableSchema
from harness.dynamodb.values import AttributeValue, Item, Json
from harness.errors import format_suggestion
from harness.scenario.model import steps
from harness.scenario.model.base import ScenarioLineError, ScenarioNode
from harness.scenario.model.values import Attributes, BaseValueSpec
from harness.scenario.workload.dataflow import NO_IMPLICIT_KEY_MESSAGE
from harness.scenario.workload.rng import FlowContext
from harness.scenario.workload.streams import StreamLabel
from harness.scenario.workload.value_compiler import ValueCompiler

type BodyBuilder = Callable[[FlowContext], Json]
type _ExpressionWriter = Callable[[FlowContext, Json], None]
"""Adds an expression and its placeholders to a request body."""

_MAX_CACHED_EXPRESSIONS = 64

_CLAUSE_TEMPLATES = {
    "eq": "{} = {}",
    "ne": "{} <> {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "gt": "{} > {}",
    "ge": "{} >= {}",
    "between": "{} BETWEEN {} AND {}",
    "begins_with": "begins_with({}, {})",
    "contains": "contains({}, {})",
}
_SORT_KEY_OPERATORS = {"eq", "lt", "le", "gt", "ge", "between", "begins_with"}


def _iter_comparisons(comparison: steps.AttributeCondition) -> Iterator[tuple[str, list[BaseValueSpec]]]:
    """Yield (operator, operands) for each operator that is set in `comparison`, except `exists`."""
    for operator, operands in comparison:
        if operator == "exists" or operands is None:
            continue
        if isinstance(operands, list | tuple):
            yield operator, list(operands)
        else:
            yield operator, [operands]


def _format_clause(operator: str, path: str, placeholders: list[str]) -> str:
    if operator == "one_of":
        return f"{path} IN ({', '.join(placeholders)})"
    return _CLAUSE_TEMPLATES[operator].format(path, *placeholders)


def _add_placeholders(body: Json, names: dict[str, str], values: Item) -> None:
    body["ExpressionAttributeNames"] = body.get("ExpressionAttributeNames", {}) | names
    if values:
        body["ExpressionAttributeValues"] = body.get("ExpressionAttributeValues", {}) | values


class RequestCompiler:
    def __init__(self, value_compiler: ValueCompiler, schema: TableSchema) -> None:
        self._value_compiler = value_compiler
        self._schema = schema

    def compile_item(
        self, attributes: Attributes, step: ScenarioNode, label: StreamLabel
    ) -> Callable[[FlowContext], Item]:
        """Return the builder of an item, whose `attributes` must include the table's key attributes."""
        for name in self._schema.key:
            if name not in attributes:
                raise step.create_error(f"the table's key attribute {name!r} is missing")
            if attributes[name].absent:
                raise step.create_error(f"the table's key attribute {name!r} cannot be absent")
        generate_item = self._value_compiler.compile_item(attributes, label)
        key_names = self._schema.key

        def build_item(arrival: FlowContext) -> Item:
            item = generate_item(arrival)
            for name in key_names:
                if name not in item:
                    raise attributes[name].create_error(f"the value of the table's key attribute {name!r} is absent")
            return item

        return build_item

    def compile_key(
        self, attributes: Attributes | None, step: ScenarioNode, label: StreamLabel
    ) -> Callable[[FlowContext], Item]:
        """Return the builder of the key `attributes`, or of the flow's implicit key if `attributes` is None."""

        def get_implicit_key(arrival: FlowContext) -> Item:
            if arrival.item_key is None:
                raise step.create_error(NO_IMPLICIT_KEY_MESSAGE)
            return self._schema.extract_key(arrival.item_key)

        if attributes is None:
            self._value_compiler.dataflow.require_implicit_key(step)
            return get_implicit_key
        for name in attributes:
            if name not in self._schema.key:
                suggestion = format_suggestion(name, self._schema.key)
                raise step.create_error(f"{name!r} is not part of the table's key; {suggestion}")
        return self.compile_item(attributes, step, label)

    def compile_write(self, step: steps.WriteAction, label: StreamLabel) -> tuple[str, BodyBuilder]:
        """Return the action's name in a transaction (Put, Update, Delete or ConditionCheck) and its builder.

        The builder sets `arrival.item_key` to the item that the action names.
        """
        expression_writers = self._compile_condition(step.condition, "ConditionExpression", label)
        match step:
            case steps.PutStep():
                action = "Put"
                build_item = self.compile_item(step.put, step, label)
            case steps.UpdateStep():
                action = "Update"
                build_item = self.compile_key(step.update.key, step, label)
                expression_writers.append(self._compile_update(step.update, label))
            case steps.DeleteStep():
                action = "Delete"
                build_item = self.compile_key(step.delete.key, step, label)
            case steps.ConditionCheckStep():
                if not step.condition:
                    raise step.create_error("a check action requires a condition")
                action = "ConditionCheck"
                build_item = self.compile_key(step.check.key, step, label)
        field_name = "Item" if action == "Put" else "Key"
        table_name = self._schema.name

        def build_body(arrival: FlowContext) -> Json:
            arrival.item_key = build_item(arrival)
            body = {"TableName": table_name, field_name: arrival.item_key}
            for add_expression in expression_writers:
                add_expression(arrival, body)
            return body

        return action, build_body

    def compile_get(self, spec: steps.GetSpec, label: StreamLabel) -> BodyBuilder:
        with self._value_compiler.graph.collect_references() as key_names:
            build_key = self.compile_key(spec.key, spec, label)
        # After a single write, the key may be that of its item.
        if not self._value_compiler.dataflow.state.has_implicit_key:
            self._record_key_lookup(key_names, spec)
        base_body = {"TableName": self._schema.name, "ConsistentRead": spec.consistent}
        return lambda arrival: {**base_body, "Key": build_key(arrival)}

    def compile_first_page(self, read: steps.PagedReadSpec, label: StreamLabel) -> BodyBuilder:
        """Return the builder of the Query or Scan request for the first page of `read`."""
        index = self._get_index_schema(read)
        base_body: Json = {"TableName": self._schema.name}
        options = {"IndexName": read.index, "Limit": read.limit, "ConsistentRead": read.consistent}
        base_body |= {field_name: value for field_name, value in options.items() if value}
        expression_writers = self._compile_condition(read.filter, "FilterExpression", label)
        if isinstance(read, steps.QuerySpec):
            self._validate_key_condition(read, index)
            base_body["ScanIndexForward"] = not read.descending
            with self._value_compiler.graph.collect_references() as key_names:
                expression_writers += self._compile_condition(read.key, "KeyConditionExpression", label)
            self._record_key_lookup(key_names, read, read.fan_out)

        def build_body(arrival: FlowContext) -> Json:
            body = dict(base_body)
            for add_expression in expression_writers:
                add_expression(arrival, body)
            return body

        return build_body

    def _record_key_lookup(self, key_names: set[str], read: ScenarioNode, fan_out: str | None = None) -> None:
        names = self._value_compiler.graph.find_dependencies(key_names, {fan_out} if fan_out else set())
        self._value_compiler.dataflow.record_key_lookup(names, read)

    def _get_index_schema(self, read: steps.PagedReadSpec) -> IndexSchema:
        """Return the schema of `read.index`, or the table's key as an index schema if `read.index` is None."""
        indexes = self._schema.indexes
        key = self._schema.key
        if read.index is None:
            return IndexSchema("the table", key[:1], key[1:], None, is_global=False)
        if read.index not in indexes:
            raise read.create_error(f"the table has no index {read.index!r}; {format_suggestion(read.index, indexes)}")
        if read.consistent and indexes[read.index].is_global:
            raise read.create_error("a global secondary index does not support consistent reads")
        return indexes[read.index]

    @staticmethod
    def _validate_key_condition(query: steps.QuerySpec, index: IndexSchema) -> None:
        """Raise ScenarioLineError if DynamoDB would reject `query.key` or `query.filter` for `index`."""
        operators = {name: comparison.model_fields_set for name, comparison in query.key.items()}
        for name in operators:
            if name not in index.key:
                suggestion = format_suggestion(name, index.key)
                raise query.create_error(f"{name!r} is not a key attribute of {index.name}; {suggestion}")
        # The condition covers the partition key and a prefix of the sort key. Only its last attribute can be a range.
        required_names = index.key[: max(len(operators), len(index.partition_key))]
        for name in required_names:
            if name == required_names[-1] and name in index.sort_key and name in operators:
                if len(operators[name]) != 1 or not operators[name] <= _SORT_KEY_OPERATORS:
                    valid_operators = ", ".join(sorted(_SORT_KEY_OPERATORS))
                    raise query.create_error(f"the sort key {name!r} requires exactly one of: {valid_operators}")
            elif operators.get(name) != {"eq"}:
                raise query.create_error(f"a query of {index.name} requires an equality condition on {name!r}")
        for name in query.filter:
            if name in index.key:
                raise query.create_error(f"{name!r} is a key attribute of {index.name}; move it from filter to key")

    def _compile_operand(
        self, name: str, spec: BaseValueSpec, label: StreamLabel, line: int
    ) -> Callable[[FlowContext], AttributeValue]:
        generate_value = self._value_compiler.compile_attribute(name, spec, label).generate_attribute_value

        def generate_operand(arrival: FlowContext) -> AttributeValue:
            if (value := generate_value(arrival)) is None:
                raise ScenarioLineError(line, f"the value to compare {name!r} with is absent")
            return value

        return generate_operand

    def _compile_condition(
        self, condition: steps.Condition, field_name: str, label: StreamLabel
    ) -> list[_ExpressionWriter]:
        """Return a list with the writer of `condition` as the request's `field_name`, or [] if it is empty."""
        prefix = field_name[0].lower()
        names: dict[str, str] = {}
        operands: dict[str, Callable[[FlowContext], AttributeValue]] = {}
        clauses = []
        for name, comparison in condition.items():
            path = f"#{prefix}{len(names)}"
            names[path] = name
            if not comparison.model_dump(exclude_none=True):
                raise comparison.create_error(f"the condition on {name!r} has no operator with a value")
            if comparison.exists is not None:
                function_name = "attribute_exists" if comparison.exists else "attribute_not_exists"
                clauses.append(f"{function_name}({path})")
            for operator, operand_specs in _iter_comparisons(comparison):
                placeholders = [f":{prefix}{len(operands) + offset}" for offset in range(len(operand_specs))]
                for placeholder, spec in zip(placeholders, operand_specs, strict=True):
                    line = spec.line or comparison.line
                    operands[placeholder] = self._compile_operand(name, spec, label.join(placeholder), line)
                clauses.append(_format_clause(operator, path, placeholders))
        expression = " AND ".join(clauses)

        def add_expression(arrival: FlowContext, body: Json) -> None:
            body[field_name] = expression
            values = {placeholder: generate_operand(arrival) for placeholder, generate_operand in operands.items()}
            _add_placeholders(body, names, values)

        return [add_expression] if condition else []

    def _compile_update(self, update: steps.UpdateSpec, label: StreamLabel) -> _ExpressionWriter:
        updated_names = [*update.assign, *update.add, *update.remove]
        if not updated_names:
            raise update.create_error("an update requires set, add or remove")
        for name, occurrence_count in Counter(updated_names).items():
            if name in self._schema.key:
                raise update.create_error(f"{name!r} is part of the table's key, which an update cannot change")
            if occurrence_count > 1:
                raise update.create_error(f"{name!r} appears more than once in set, add and remove")
        paths = {name: f"#u{offset}" for offset, name in enumerate(updated_names)}
        names = {path: name for name, path in paths.items()}
        placeholders = {name: f":{path[1:]}" for name, path in paths.items()}
        generate_values = self._value_compiler.compile_item(update.assign | update.add, label)
        # The expression depends on which values are present, because an absent value turns SET into REMOVE.
        expression_cache: dict[tuple[str, ...], str] = {}

        def build_expression(values: Item) -> str:
            for name in update.add:
                if name not in values:
                    raise update.create_error(f"the value added to {name!r} is absent")
            actions = {
                "SET": [f"{paths[name]} = {placeholders[name]}" for name in update.assign if name in values],
                "ADD": [f"{paths[name]} {placeholders[name]}" for name in update.add],
                "REMOVE": [paths[name] for name in (*update.assign, *update.remove) if name not in values],
            }
            return " ".join(f"{keyword} {', '.join(clauses)}" for keyword, clauses in actions.items() if clauses)

        def add_expression(arrival: FlowContext, body: Json) -> None:
            values = generate_values(arrival)
            cache_key = tuple(values)
            body["UpdateExpression"] = expression_cache.get(cache_key) or build_expression(values)
            if len(expression_cache) < _MAX_CACHED_EXPRESSIONS:
                expression_cache[cache_key] = body["UpdateExpression"]
            _add_placeholders(body, names, {placeholders[name]: value for name, value in values.items()})

        return add_expression
