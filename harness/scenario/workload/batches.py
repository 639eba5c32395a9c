"""Compiles a batch step into the builder of its BatchWriteItem request."""

from dataclasses import replace

from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, Json
from harness.scenario.model.steps import BatchWriteStep
from harness.scenario.workload.request_builder import BodyBuilder, RequestCompiler
from harness.scenario.workload.rng import FlowContext
from harness.scenario.workload.streams import StreamLabel
from harness.scenario.workload.value_compiler import ValueCompiler


def compile_batch(
    step: BatchWriteStep,
    request_compiler: RequestCompiler,
    value_compiler: ValueCompiler,
    schema: TableSchema,
    label: StreamLabel,
) -> BodyBuilder:
    if (step.put is None) == (step.delete is None):
        raise step.create_error("a batch requires exactly one of put and delete")
    for name in step.shared:
        if name in value_compiler.read_names:
            raise step.create_error(f"shared: {name!r} is a read item, which every item of a batch can use; remove it")
    shared_generators = {name: value_compiler.compile_named_value(name, step).generate for name in step.shared}
    # Each call of a routine gets its own `offsets`, which already separate its sequence numbers.
    label = replace(label, call_index=0)
    with value_compiler.graph.collect_references() as used_names:
        if step.put is not None:
            request_type = "PutRequest"
            field_name = "Item"
            generate_item = request_compiler.compile_item(step.put, step, label)
        else:
            request_type = "DeleteRequest"
            field_name = "Key"
            generate_item = request_compiler.compile_key(step.delete, step, label)
    value_compiler.record_batch(step, used_names)
    numbering = value_compiler.numbering
    offsets = range(numbering.stride, numbering.stride + step.batch)
    numbering.stride += step.batch
    read_names = value_compiler.dataflow.state.read_names

    def build_batch_item(arrival: FlowContext, offset: int) -> Item:
        item_context = arrival.create_sibling(offset)
        for name in read_names:
            item_context.named_values[name] = arrival.named_values.get(name)
        for name, generate in shared_generators.items():
            item_context.named_values[name] = generate(arrival)
        return generate_item(item_context)

    def build_batch(arrival: FlowContext) -> Json:
        # DynamoDB rejects a batch with duplicate keys, so only the last item with each key is sent.
        items_by_key = {}
        for offset in offsets:
            item = build_batch_item(arrival, offset)
            items_by_key[schema.get_hashable_key(item)] = item
        write_requests = [{request_type: {field_name: item}} for item in items_by_key.values()]
        return {"RequestItems": {schema.name: write_requests}}

    return build_batch
