"""Compiles value specs into generators, resolving named values, templates, containers and type conversions."""

import re
import zlib
from collections.abc import Callable, Set
from dataclasses import replace
from decimal import Decimal
from string import Formatter
from typing import Any

from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import MAX_ITEM_BYTES, AttributeValue, Item, to_comparable
from harness.errors import format_suggestion
from harness.scenario.encoding import encode_base64, format_number
from harness.scenario.model import values as specs
from harness.scenario.model.base import ScenarioNode, find_nodes
from harness.scenario.model.readers import ReaderSpec
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import BatchWriteStep, ReadStep
from harness.scenario.workload import value_generators
from harness.scenario.workload.dataflow import DataflowAnalysis
from harness.scenario.workload.rng import ArrivalNumbering, FlowContext, create_weighted_sampler
from harness.scenario.workload.streams import StreamLabel, StreamRegistry
from harness.scenario.workload.value_generators import ANY_TYPE, ValueGenerator, create_constant_generator
from harness.scenario.workload.value_graph import ValueGraph

MAX_NESTING = 32
MAX_VALUES = 100_000
_ITEM_TOO_LARGE_MESSAGE = f"the value can exceed DynamoDB's limit of {MAX_ITEM_BYTES:,} bytes for an item"
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


def _format_scalar(value: AttributeValue) -> str:
    ((type_code, content),) = value.items()
    if type_code in ("S", "N", "B"):
        return str(content)
    if type_code == "BOOL":
        return str(content).lower()
    raise ValueError(f"a value of type {type_code} cannot be used as text or as a key")


def _normalize_number(text: str) -> str:
    if not _NUMBER_PATTERN.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a number, but the attribute's type is N")
    return text if len(text) <= 38 and text.isdigit() else format_number(Decimal(text))


_TEXT_ENCODERS: dict[str, Callable[[str], str]] = {"S": str, "N": _normalize_number, "B": encode_base64}


def convert_type(generator: ValueGenerator, target_type: str, spec: specs.BaseValueSpec) -> ValueGenerator:
    """Return `generator` with its values converted to `target_type`: S, N or B (the UTF-8 bytes of the text)."""
    type_code = generator.type_code
    if type_code == target_type or (type_code, target_type) == ("N", "S"):
        return replace(generator, type_code=target_type)
    encode = _TEXT_ENCODERS[target_type]

    def convert_content(content: Any) -> Any:
        value = content if type_code == ANY_TYPE else {type_code: content}
        try:
            return value[target_type] if target_type in value else encode(_format_scalar(value))
        except ValueError as error:
            raise spec.create_error(str(error)) from None

    return generator.map_values(target_type, convert_content)


def _find_read_names(scenario: Scenario) -> set[str]:
    reads = find_nodes([scenario.flows, scenario.routines, scenario.readers], ReadStep | ReaderSpec)
    return {read.name for read in reads if read.name}


def _is_drawn(spec: specs.BaseValueSpec) -> bool:
    """Return True if `spec` itself, not a member or a named value that it uses, selects a value for each arrival."""
    if isinstance(spec, specs.ShardSpec):
        return spec.of is None
    return isinstance(
        spec,
        specs.UniformSpec | specs.ZipfSpec | specs.ChoiceSpec | specs.SequenceSpec | specs.UuidSpec | specs.RowsSpec,
    )


class ValueCompiler:
    """Compiles the values of one scenario, and holds the state that they share with its steps."""

    def __init__(self, scenario: Scenario, schema: TableSchema) -> None:
        self._scenario = scenario
        self._key_types = schema.attribute_types
        self._generators_by_name: dict[str, ValueGenerator] = {}
        self._column_generators: dict[str, ValueGenerator] = {}
        self._name_stack: list[str] = []
        self._compiled_count = 0
        self.numbering = ArrivalNumbering(scenario.preload.count if scenario.preload else 0)
        self.used_names: set[str] = set()
        """The named values that a template or a fan-out refers to."""
        self.written_attributes: set[str] = set()
        """The attributes that the steps compiled so far write."""
        self.read_names = _find_read_names(scenario)
        """The `as` names of the reads in all flows, routines and readers."""
        self.streams = StreamRegistry()
        self.dataflow = DataflowAnalysis()
        self.graph = ValueGraph()

    def compile_attribute(self, name: str, spec: specs.BaseValueSpec, label: StreamLabel) -> ValueGenerator:
        """Return the generator of attribute `name`. A key attribute is converted to its defined type."""
        generator = self.compile_value(spec, label.join_attribute(name))
        return convert_type(generator, self._key_types[name], spec) if name in self._key_types else generator

    def compile_item(self, attributes: specs.Attributes, label: StreamLabel) -> Callable[[FlowContext], Item]:
        generators = {name: self.compile_attribute(name, spec, label) for name, spec in attributes.items()}
        self.written_attributes.update(generators)
        if sum(generator.max_size for generator in generators.values()) > MAX_ITEM_BYTES:
            largest_name = max(generators, key=lambda name: generators[name].max_size)
            raise attributes[largest_name].create_error(_ITEM_TOO_LARGE_MESSAGE)
        return _create_item_builder(generators)

    def compile_named_value(self, name: str, referrer: ScenarioNode) -> ValueGenerator:
        """Return the generator of the named value `name`. An invalid reference is reported at `referrer`'s line."""
        if name not in self._scenario.values:
            valid_names = [*self._scenario.values, *sorted(self.read_names)]
            raise referrer.create_error(f"there is no value named {name!r}; {format_suggestion(name, valid_names)}")
        if name in self._name_stack:
            raise referrer.create_error(f"{name!r} is defined in terms of itself")
        if len(self._name_stack) > MAX_NESTING:
            raise referrer.create_error(f"references to named values are nested more than {MAX_NESTING} deep")
        self.graph.add_reference(name, self._name_stack[-1] if self._name_stack else None)
        if name not in self._generators_by_name:
            self._name_stack.append(name)
            label = StreamLabel.create_root("values", name)
            generator = self.compile_value(self._scenario.values[name], label)
            self._generators_by_name[name] = _memoize_value(name, generator)
            self._name_stack.pop()
        return self._generators_by_name[name]

    def record_batch(self, step: BatchWriteStep, used_names: Set[str]) -> None:
        """Check and record the named values that `step`, which refers to `used_names`, draws anew for each item."""
        drawn_names = set()
        for name in sorted(self.graph.find_dependencies(used_names, set(step.shared))):
            components = list(find_nodes(self._scenario.values[name], specs.BaseValueSpec))
            if self.dataflow.each_depth and any(isinstance(spec, specs.SequenceSpec) for spec in components):
                raise step.create_error(
                    f"in `each`, a batch would repeat the numbers of the sequence in {name!r} for every returned item; "
                    "use a uuid, or list the value in shared"
                )
            if any(map(_is_drawn, components)):
                drawn_names.add(name)
        if step.put is not None:
            self.dataflow.record_redrawn_values(drawn_names, step)

    def compile_value(self, spec: specs.BaseValueSpec, label: StreamLabel) -> ValueGenerator:
        """Return the generator of `spec`. `label` is the value's location, which selects its random stream."""
        try:
            generator = self._create_generator(spec, label)
        except ValueError as error:
            raise spec.create_error(str(error)) from None
        if generator.max_size > MAX_ITEM_BYTES:
            raise spec.create_error(_ITEM_TOO_LARGE_MESSAGE)
        self._count_value(generator, spec)
        if spec.as_type:
            generator = convert_type(generator, spec.as_type, spec)
        if spec.absent == 1:
            return ValueGenerator("S", lambda _: None, 0)
        if spec.absent:
            return _omit_randomly(generator, spec.absent, self.streams.allocate(label, "absent"))
        return generator

    def _count_value(self, generator: ValueGenerator, spec: specs.BaseValueSpec) -> None:
        """Count `generator` towards MAX_VALUES, which limits the expansion of routines and templates.

        A long string or a large domain counts as several values.
        """
        self._compiled_count += 1 + generator.max_size // 1000 + len(generator.domain or ()) // 250
        if self._compiled_count > MAX_VALUES:
            raise spec.create_error(f"more than {MAX_VALUES:,} values once routines and templates are expanded")

    def _create_generator(self, spec: specs.BaseValueSpec, label: StreamLabel) -> ValueGenerator:
        match spec:
            case specs.TemplateSpec():
                return self._compile_template(spec)
            case specs.NumberSpec():
                return create_constant_generator("N", format_number(spec.number))
            case specs.ConstantSpec(const=None):
                return create_constant_generator("NULL", True)
            case specs.ConstantSpec():
                return create_constant_generator("BOOL", spec.const)
            case specs.UniformSpec():
                return value_generators.create_uniform_generator(spec, self.streams.allocate(label))
            case specs.ZipfSpec():
                return value_generators.create_zipf_generator(spec, self.streams.allocate(label))
            case specs.SequenceSpec():
                if self.dataflow.each_depth:
                    raise ValueError(
                        "in `each`, a sequence would give every returned item the same number; "
                        "use a uuid or an attribute of the item"
                    )
                return value_generators.create_sequence_generator(spec, self.numbering, label.call_index)
            case specs.UuidSpec():
                return value_generators.create_uuid_generator(spec, self.streams.allocate(label))
            case specs.TimestampSpec():
                return value_generators.create_timestamp_generator(spec, self.streams.allocate(label, "offset"))
            case specs.TimeBucketSpec():
                return value_generators.create_time_bucket_generator(spec, self.streams.allocate(label, "offset"))
            case specs.PaddingSpec():
                return value_generators.create_padding_generator(spec, self.streams.allocate(label))
            case specs.ShardSpec():
                return self._compile_shard(spec, label)
            case specs.ChoiceSpec():
                return self._compile_choice(spec, label)
            case specs.RowsSpec():
                rows = self._scenario.rows[spec.rows]
                return value_generators.create_row_generator(rows, self.streams.allocate(label))
            case specs.MapSpec():
                return self._compile_map(spec, label)
        assert isinstance(spec, specs.ListSpec | specs.SetSpec)
        return self._compile_collection(spec, label)

    def _compile_map(self, spec: specs.MapSpec, label: StreamLabel) -> ValueGenerator:
        members = {name: self.compile_value(member, label.join_attribute(name)) for name, member in spec.map.items()}
        size = sum(member.max_size + 1 for member in members.values())
        return ValueGenerator("M", _create_item_builder(members), size)

    def _compile_members(self, members: list[specs.ValueSpec], label: StreamLabel) -> list[ValueGenerator]:
        return [self.compile_value(member, label.join(offset)) for offset, member in enumerate(members)]

    def _compile_collection(self, spec: specs.ListSpec | specs.SetSpec, label: StreamLabel) -> ValueGenerator:
        members = self._compile_members(spec.members, label)
        encoders = [member.generate_attribute_value for member in members]
        size = sum(member.max_size + 1 for member in members)

        def generate_list(arrival: FlowContext) -> list[AttributeValue]:
            return [value for encode in encoders if (value := encode(arrival))]

        list_generator = ValueGenerator("L", generate_list, size)
        if isinstance(spec, specs.ListSpec):
            return list_generator
        type_code = members[0].type_code
        if type_code not in ("S", "N", "B") or any(member.type_code != type_code for member in members):
            raise ValueError("a set's members must be all strings, all numbers or all binary")

        def to_set(values: list[AttributeValue]) -> list[Any] | None:
            distinct_members = {to_comparable(value): value[type_code] for value in values}
            # DynamoDB rejects an empty set, so the value is then absent.
            return list(distinct_members.values()) or None

        return list_generator.map_values(f"{type_code}S", to_set)

    def _compile_shard(self, spec: specs.ShardSpec, label: StreamLabel) -> ValueGenerator:
        random_shard = value_generators.create_integer_generator(0, spec.shard, self.streams.allocate(label))
        if spec.of is None:
            return random_shard
        source = convert_type(self.compile_value(spec.of, label.join("of")), "S", spec)
        shard_count = spec.shard
        hashed_shard = source.map_values("N", lambda text: str(zlib.crc32(text.encode()) % shard_count))
        return replace(hashed_shard, domain=random_shard.domain)

    def _compile_choice(self, spec: specs.ChoiceSpec, label: StreamLabel) -> ValueGenerator:
        options = self._compile_members(spec.choice, label)
        if spec.weights is not None and len(spec.weights) != len(options):
            raise ValueError(f"there are {len(options)} choices but {len(spec.weights)} weights")
        choose_option = create_weighted_sampler(spec.weights or [1] * len(options), self.streams.allocate(label))
        if len({option.type_code for option in options}) > 1:
            options = [ValueGenerator(ANY_TYPE, option.generate_attribute_value, option.max_size) for option in options]
        generate_functions = [option.generate for option in options]
        domain = None
        if all(option.domain for option in options):
            domain = list(dict.fromkeys(value for option in options for value in option.domain or ()))
        size = max(option.max_size for option in options)

        def generate_choice(arrival: FlowContext) -> Any:
            return generate_functions[choose_option(arrival)](arrival)

        return ValueGenerator(options[0].type_code, generate_choice, size, domain)

    def _compile_reference(self, field: str, spec: specs.TemplateSpec) -> ValueGenerator:
        """Return the generator of the template placeholder `field`, which is `name` or `name.member`."""
        if field in self._scenario.values:
            name, member = field, ""
        else:
            name, _, member = field.partition(".")
        if name in self.read_names and name not in self._scenario.values:
            if self._name_stack:
                raise ValueError(f"{name!r} is an item that a step reads, so a named value cannot use it")
            self.dataflow.require_read(name, spec)
            source = ValueGenerator("M", lambda arrival: arrival.named_values.get(name))
        else:
            source = self.compile_named_value(name, spec)
            self.used_names.add(name)
        if not member:
            return source
        if source.type_code != "M":
            raise ValueError(f"{name!r} is not a row, map or item, so it has no {member!r}")
        rows_spec = self._scenario.values.get(name)
        if not isinstance(rows_spec, specs.RowsSpec):
            return source.map_values(ANY_TYPE, lambda members: members.get(member))
        if field not in self._column_generators:
            rows = self._scenario.rows[rows_spec.rows]
            if not any(member in row for row in rows):
                columns = sorted({column for row in rows for column in row})
                suggestion = format_suggestion(member, columns)
                raise ValueError(f"{rows_spec.rows} has no values in a column {member!r}; {suggestion}")
            self._column_generators[field] = value_generators.create_column_generator(source, rows, member)
        return self._column_generators[field]

    def _compile_template(self, spec: specs.TemplateSpec) -> ValueGenerator:
        try:
            segments = list(Formatter().parse(spec.template))
        except ValueError:
            raise ValueError("the template has an unmatched brace; write {{ or }} for a literal brace") from None
        if len(segments) == 1:
            literal, field, width, conversion = segments[0]
            # A template that is only a placeholder keeps the type of its value.
            if field and not (literal or width or conversion):
                return self._compile_reference(field, spec)
        format_string = ""
        generators = []
        for literal, field, width, conversion in segments:
            format_string += literal.replace("%", "%%")
            if field is not None:
                if conversion or (width and not re.fullmatch(r"0\d{1,2}d?", width)):
                    raise ValueError(f"only zero padding, as in {{{field}:06}}, may follow a name")
                generator = convert_type(self._compile_reference(field, spec), "S", spec)
                self._count_value(generator, spec)
                generators.append(_pad_with_zeros(generator, int(width.rstrip("d"))) if width else generator)
                format_string += "%s"
        if not generators:
            return create_constant_generator("S", format_string % ())
        generate_functions = [generator.generate for generator in generators]

        def render_template(arrival: FlowContext) -> str | None:
            texts = tuple([generate(arrival) for generate in generate_functions])
            return None if None in texts else format_string % texts

        size = len(format_string) + sum(generator.max_size for generator in generators)
        if len(generators) == 1:
            return replace(generators[0].map_values("S", format_string.__mod__), max_size=size)
        return ValueGenerator("S", render_template, size)


def _pad_with_zeros(generator: ValueGenerator, width: int) -> ValueGenerator:
    return generator.map_values("S", lambda text: text.zfill(width))


def _omit_randomly(generator: ValueGenerator, absent_ratio: float, stream_id: int) -> ValueGenerator:
    """Return `generator` with its value absent for the fraction `absent_ratio` of arrivals."""
    generate = generator.generate

    def generate_unless_absent(arrival: FlowContext) -> Any:
        return None if arrival.get_random(stream_id) < absent_ratio else generate(arrival)

    return replace(generator, generate=generate_unless_absent)


def _memoize_value(name: str, generator: ValueGenerator) -> ValueGenerator:
    """Return `generator` with its value cached per arrival, under `name` in `named_values`."""
    generate = generator.generate

    def generate_once(arrival: FlowContext) -> Any:
        named_values = arrival.named_values
        if name not in named_values:
            named_values[name] = generate(arrival)
        return named_values[name]

    return replace(generator, generate=generate_once)


def _create_item_builder(generators: dict[str, ValueGenerator]) -> Callable[[FlowContext], Item]:
    """Return a function that generates an item, omitting the attributes whose value is absent."""
    fields = [(name, generator.type_code, generator.generate) for name, generator in generators.items()]
    return lambda arrival: {
        name: {type_code: content} if type_code else content
        for name, type_code, generate in fields
        if (content := generate(arrival)) is not None
    }
