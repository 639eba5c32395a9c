"""Compiles reads, including pagination, fan-out and table fetches."""

from collections.abc import Callable
from itertools import batched, count

from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, Json
from harness.scenario.model import steps
from harness.scenario.model.steps import MAX_FAN_OUT
from harness.scenario.workload.request_builder import BodyBuilder, RequestCompiler
from harness.scenario.workload.rng import FlowContext
from harness.scenario.workload.session import FlowSession
from harness.scenario.workload.streams import StreamLabel
from harness.scenario.workload.value_compiler import ValueCompiler
from harness.scheduler import Task

_MAX_BATCH_GET_KEYS = 100


type PageHandler = Callable[[list[Item]], Task[None]]
"""Processes the items of one page, or of one page of every fan-out query, before the next page is read."""

type CompiledRead = Callable[[FlowContext, FlowSession, PageHandler | None], Task[list[Item] | None]]
"""Returns a list with the first item found, an empty list if there is none, or None if the read failed."""


def compile_get(spec: steps.GetSpec, request_compiler: RequestCompiler, label: StreamLabel) -> CompiledRead:
    build_body = request_compiler.compile_get(spec, label)

    def run_get(arrival: FlowContext, session: FlowSession, _: PageHandler | None) -> Task[list[Item] | None]:
        responses = yield from session.send_reads("GetItem", [build_body(arrival)])
        if responses is None:
            return None
        item = responses[0].body.get("Item")
        return [item] if item else []

    return run_get


def _compile_fan_out(
    read: steps.PagedReadSpec, build_body: BodyBuilder, value_compiler: ValueCompiler
) -> Callable[[FlowContext], list[Json]]:
    """Return a function that builds one request body for each value of `read.fan_out`, or one if it is unset."""
    if not isinstance(read, steps.QuerySpec) or read.fan_out is None:
        return lambda arrival: [build_body(arrival)]
    name = read.fan_out
    domain = value_compiler.compile_named_value(name, read).domain
    if not domain or len(domain) > MAX_FAN_OUT:
        raise read.create_error(f"fan_out: {name!r} must be a shard or a choice with at most {MAX_FAN_OUT:,} values")
    value_compiler.used_names.add(name)
    varying_names = value_compiler.graph.find_dependents(name)

    def get_shared_values(arrival: FlowContext) -> dict[str, object]:
        return {key: value for key, value in arrival.named_values.items() if key not in varying_names}

    def build_bodies(arrival: FlowContext) -> list[Json]:
        bodies = []
        branch_context = arrival.create_sibling(0)
        branch_context.named_values = arrival.named_values
        for value in domain:
            branch_context.named_values = get_shared_values(branch_context) | {name: value}
            bodies.append(build_body(branch_context))
        # A named timestamp or UUID v7 that is first drawn here must keep its value in later steps.
        arrival.named_values.update(get_shared_values(branch_context))
        return bodies

    return build_bodies


def compile_paged_read(
    read: steps.PagedReadSpec,
    request_compiler: RequestCompiler,
    value_compiler: ValueCompiler,
    schema: TableSchema,
    label: StreamLabel,
) -> CompiledRead:
    """Return a read that sends the Query or Scan of `read` for up to `read.pages` pages."""
    operation = "Query" if isinstance(read, steps.QuerySpec) else "Scan"
    build_bodies = _compile_fan_out(read, request_compiler.compile_first_page(read, label), value_compiler)

    def build_batch_get_bodies(items: list[Item]) -> list[Json]:
        distinct_keys = {schema.get_hashable_key(item): schema.extract_key(item) for item in items}
        batches = batched(distinct_keys.values(), _MAX_BATCH_GET_KEYS, strict=False)
        return [{"RequestItems": {schema.name: {"Keys": list(keys)}}} for keys in batches]

    def select_first_items(table_items: list[Item], first_index_item: Item) -> list[Item]:
        """Return the table's item for `first_index_item`, or all `table_items` if that one no longer exists."""
        first_key = schema.extract_key(first_index_item)
        return [item for item in table_items if schema.extract_key(item) == first_key] or table_items

    def order_fetched_items(table_items: list[Item], index_items: list[Item]) -> list[Item]:
        """Return the table's item for each of `index_items` that still exists."""
        items_by_key = {schema.get_hashable_key(item): item for item in table_items}
        return [items_by_key[key] for key in map(schema.get_hashable_key, index_items) if key in items_by_key]

    def read_pages(arrival: FlowContext, session: FlowSession, on_page: PageHandler | None) -> Task[list[Item] | None]:
        bodies = build_bodies(arrival)
        first_items: list[Item] = []
        for page_number in count(1):
            responses = yield from session.send_reads(operation, bodies)
            if responses is None:
                return None
            items = [item for response in responses for item in response.body["Items"]]
            if read.fetch and items:
                batches = yield from session.send_reads("BatchGetItem", build_batch_get_bodies(items))
                if batches is None:
                    return None
                # BatchGetItem returns items in no particular order.
                table_items = [item for batch in batches for item in batch.body["Responses"].get(schema.name, ())]
                items = (
                    order_fetched_items(table_items, items) if on_page else select_first_items(table_items, items[0])
                )
            first_items = first_items or items[:1]
            if on_page and items:
                yield from on_page(items)
            start_keys = [response.body.get("LastEvaluatedKey") for response in responses]
            bodies = [
                body | {"ExclusiveStartKey": start_key}
                for body, start_key in zip(bodies, start_keys, strict=True)
                if start_key
            ]
            if not bodies or page_number == read.pages:
                break
        return first_items

    return read_pages
