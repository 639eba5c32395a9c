"""Compiles a scenario's flows and readers into tasks."""

from collections.abc import Callable
from dataclasses import replace

from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, Json, to_comparable
from harness.errors import format_suggestion
from harness.scenario.flow_analysis import get_reread_backoffs
from harness.scenario.model import steps as specs
from harness.scenario.model.base import ScenarioNode
from harness.scenario.model.readers import ReaderSpec
from harness.scenario.model.scenario import Scenario
from harness.scenario.workload.batches import compile_batch
from harness.scenario.workload.dataflow import FlowState, UnsharedValue, merge_states
from harness.scenario.workload.each_loop import CompiledEach, EachLoop
from harness.scenario.workload.reads import CompiledRead, compile_get, compile_paged_read
from harness.scenario.workload.request_builder import BodyBuilder, RequestCompiler
from harness.scenario.workload.rng import FlowContext, create_weighted_sampler, derive_stream_id
from harness.scenario.workload.session import FlowOutcome, FlowSession
from harness.scenario.workload.streams import StreamLabel
from harness.scenario.workload.value_compiler import MAX_NESTING, ValueCompiler
from harness.scheduler import Task

type CompiledStep = Callable[[FlowContext, FlowSession], Task[FlowOutcome | None]]
"""Returns None to continue with the next step, or the outcome with which the flow ends."""

MAX_STEPS = 10_000
MAX_EACH_DEPTH = 3


class Workload:
    """The compiled flows, readers and preload of a scenario, for the table `table_name`.

    The constructor raises ScenarioLineError if a step or a value is inconsistent with the rest of the scenario.
    """

    def __init__(self, scenario: Scenario, table_name: str | None = None) -> None:
        self.schema = TableSchema.parse(scenario.full_table.to_definition(table_name))
        self.value_compiler = ValueCompiler(scenario, self.schema)
        self.counter_names = set(scenario.duplicates)
        self.used_routines: set[str] = set()
        self._scenario = scenario
        self._request_compiler = RequestCompiler(self.value_compiler, self.schema)
        self._dataflow = self.value_compiler.dataflow
        self._routine_stack: list[str] = []
        self._step_count = 0

        for name, spec in scenario.values.items():
            self.value_compiler.compile_named_value(name, spec)
        self.flows = {name: self._compile_flow(flow.steps, name) for name, flow in scenario.flows.items()}
        self.readers = {name: self._compile_reader(reader, name) for name, reader in scenario.readers.items()}
        for name, reader in scenario.readers.items():
            if name in self.flows:
                raise reader.create_error(f"{name!r} names both a flow and a reader")
        self.build_preload_item: Callable[[FlowContext], Item] | None = None
        if scenario.preload:
            self._dataflow.state = FlowState()
            label = StreamLabel.create_root("preload", "preload")
            self.build_preload_item = self._request_compiler.compile_item(scenario.preload.put, scenario.preload, label)
        self._dataflow.validate_references()
        self.choose_flow: Callable[[FlowContext], int] | None = None
        """Returns the offset in `flows` of an arrival's flow. It is None if the scenario has no flows."""
        if flows := list(scenario.flows.values()):
            weights = [flow.weight for flow in flows]
            self.choose_flow = _compile_weighted_choice(weights, flows[0], derive_stream_id("flows", "weights"))

    @property
    def numbers_per_arrival(self) -> int:
        """The count of arrival numbers that one arrival reserves: its own, and one for each batch item."""
        return self.value_compiler.numbering.stride

    @property
    def unshared_values(self) -> list[UnsharedValue]:
        """The named values that are probably missing from a batch's `shared`."""
        return sorted(self._dataflow.unshared_values)

    def _compile_flow(self, steps: specs.Steps, name: str) -> CompiledStep:
        self._dataflow.state = FlowState()
        return self._compile_steps(steps, StreamLabel.create_root("flows", name))

    def _compile_alternatives(self, *alternatives: tuple[specs.Steps, StreamLabel, FlowState]) -> list[CompiledStep]:
        """Compile mutually exclusive lists of steps, each from its own initial state, and merge their final states."""
        compiled_steps, final_states = [], []
        for steps, label, initial_state in alternatives:
            self._dataflow.state = initial_state
            compiled_steps.append(self._compile_steps(steps, label))
            final_states.append(self._dataflow.state)
        self._dataflow.state = merge_states(final_states)
        return compiled_steps

    def _compile_reader(self, reader: ReaderSpec, name: str) -> CompiledStep:
        label = StreamLabel.create_root("readers", name)
        self._dataflow.state = FlowState()
        return self._compile_read(reader.to_step(), self._compile_paged_read(reader.read, label), label)

    def _compile_paged_read(self, read: specs.PagedReadSpec, label: StreamLabel) -> CompiledRead:
        return compile_paged_read(read, self._request_compiler, self.value_compiler, self.schema, label)

    def _compile_steps(self, steps: specs.Steps, label: StreamLabel) -> CompiledStep:
        compiled_steps = [self._compile_step(step, label.join(offset)) for offset, step in enumerate(steps)]

        def run_steps(arrival: FlowContext, session: FlowSession) -> Task[FlowOutcome | None]:
            for step in compiled_steps:
                if outcome := (yield from step(arrival, session)):
                    return outcome
            return None

        return compiled_steps[0] if len(compiled_steps) == 1 else run_steps

    def _compile_step(self, step: specs.Step, label: StreamLabel) -> CompiledStep:
        self._step_count += 1
        if self._step_count > MAX_STEPS:
            raise step.create_error(f"more than {MAX_STEPS:,} steps once routines are expanded")
        match step:
            case specs.PutStep() | specs.UpdateStep() | specs.DeleteStep():
                action, build_body = self._request_compiler.compile_write(step, label)
                self._dataflow.record_write()
                return self._compile_write(f"{action}Item", build_body, step.rejected, label)
            case specs.TransactionStep():
                build_body = self._compile_transaction(step, label)
                return self._compile_write("TransactWriteItems", build_body, step.rejected, label)
            case specs.BatchWriteStep():
                build_body = compile_batch(step, self._request_compiler, self.value_compiler, self.schema, label)
                return self._compile_write("BatchWriteItem", build_body, [], label)
            case specs.GetStep():
                return self._compile_read(step, compile_get(step.get, self._request_compiler, label), label)
            case specs.QueryStep():
                return self._compile_read(step, self._compile_paged_read(step.query, label), label)
            case specs.ScanStep():
                return self._compile_read(step, self._compile_paged_read(step.scan, label), label)
            case specs.WaitStep():
                return _compile_wait(*step.wait, self.value_compiler.streams.allocate(label))
            case specs.BranchStep():
                return self._compile_branch(step, label)
            case specs.IfStep():
                return self._compile_if(step, label)
            case specs.CallStep():
                return self._compile_call(step)
            case specs.CountStep():
                self.counter_names.add(step.count)
                return _create_synchronous_step(lambda session: session.increment_counter(step.count))
            case specs.StopStep():
                self._dataflow.record_stop()
                return _create_synchronous_step(lambda _: FlowOutcome.COMPLETED)

    def _compile_write(
        self, operation: str, build_body: BodyBuilder, rejection_steps: specs.Steps, label: StreamLabel
    ) -> CompiledStep:
        if not rejection_steps:
            return lambda arrival, session: session.send_write(operation, build_body(arrival), arrival)
        # The flow ends after the `rejected` steps, so later steps start from the state before them.
        accepted_state = self._dataflow.state
        on_rejection = self._compile_steps(rejection_steps, label.join("rejected"))
        self._dataflow.state = accepted_state

        def run_write(arrival: FlowContext, session: FlowSession) -> Task[FlowOutcome | None]:
            outcome = yield from session.send_write(operation, build_body(arrival), arrival)
            if outcome is FlowOutcome.REJECTED:
                return (yield from on_rejection(arrival, session)) or outcome
            return outcome

        return run_write

    def _compile_transaction(self, step: specs.TransactionStep, label: StreamLabel) -> BodyBuilder:
        for action in step.transaction:
            if action.rejected:
                raise action.create_error("rejected belongs to the whole transaction, not to one of its actions")
        actions = [
            self._request_compiler.compile_write(action, label.join(offset))
            for offset, action in enumerate(step.transaction)
        ]
        if not all(isinstance(action, specs.ConditionCheckStep) for action in step.transaction):
            self._dataflow.record_write()

        def build_transaction(arrival: FlowContext) -> Json:
            # DynamoDB rejects two actions on one item, so the implicit key is that of the write before the transaction.
            initial_key = final_key = arrival.item_key
            transact_items = []
            for action_name, build_action in actions:
                arrival.item_key = initial_key
                transact_items.append({action_name: build_action(arrival)})
                if action_name != "ConditionCheck":
                    final_key = arrival.item_key
            arrival.item_key = final_key
            return {"TransactItems": transact_items}

        return build_transaction

    def _compile_each(self, step: specs.PagedReadStep, item_names: set[str], label: StreamLabel) -> CompiledEach:
        if self._dataflow.each_depth == MAX_EACH_DEPTH:
            raise step.create_error(f"`each` steps nest more than {MAX_EACH_DEPTH} deep")
        values = self.value_compiler
        with self._dataflow.enter_each(item_names), values.graph.collect_references() as used_names:
            run_steps = self._compile_steps(step.each, label)
        names = sorted(values.graph.find_dependencies(used_names))
        named_generators = [values.compile_named_value(name, step).generate for name in names]
        return CompiledEach(step, run_steps, named_generators, values.streams.allocate(label))

    def _compile_read(self, step: specs.ReadStep, read_items: CompiledRead, label: StreamLabel) -> CompiledStep:
        if step.name in self._scenario.values:
            raise step.create_error(f"{step.name!r} already names a value")
        names = {step.name} if step.name else set()
        each = None
        if isinstance(step, specs.PagedReadStep) and step.each:
            each = self._compile_each(step, names, label.join("each"))
        state = self._dataflow.state
        on_found, on_missing = self._compile_alternatives(
            (step.found, label.join("found"), replace(state, read_names=state.read_names | names)),
            (step.missing, label.join("missing"), replace(state, read_names=state.read_names - names)),
        )
        backoffs = get_reread_backoffs(step.again)
        expects_item = step.again is not None and step.again.until == "found"

        def run_read(arrival: FlowContext, session: FlowSession) -> Task[FlowOutcome | None]:
            loop = EachLoop(each, arrival, session) if each else None
            on_page = loop.process_page if loop else None
            items = yield from read_items(arrival, session, on_page)
            for backoff_seconds in backoffs:
                if items is None or bool(items) == expects_item:
                    break
                yield backoff_seconds
                items = yield from read_items(arrival, session, on_page)
            if items is None or (loop and loop.has_failed):
                return FlowOutcome.FAILED
            if step.name:
                arrival.named_values[step.name] = items[0] if items else None
            next_step = on_found if items else on_missing
            return (yield from next_step(arrival, session))

        return run_read

    def _compile_branch(self, step: specs.BranchStep, label: StreamLabel) -> CompiledStep:
        weights = [path.weight for path in step.branch]
        choose_path = _compile_weighted_choice(weights, step, self.value_compiler.streams.allocate(label, "weights"))
        state = self._dataflow.state
        alternatives = [(path.steps, label.join(offset), state) for offset, path in enumerate(step.branch)]
        paths = self._compile_alternatives(*alternatives)
        return lambda arrival, session: paths[choose_path(arrival)](arrival, session)

    def _compile_if(self, step: specs.IfStep, label: StreamLabel) -> CompiledStep:
        generate_left = self.value_compiler.compile_value(step.value, label.join("if")).generate_attribute_value
        generate_right = self.value_compiler.compile_value(step.equals, label.join("equals")).generate_attribute_value
        state = self._dataflow.state
        then_step, else_step = self._compile_alternatives(
            (step.then, label.join("then"), state), (step.otherwise, label.join("else"), state)
        )

        def run_if(arrival: FlowContext, session: FlowSession) -> Task[FlowOutcome | None]:
            left = generate_left(arrival)
            right = generate_right(arrival)
            # An absent value is None, and equals only another absent value.
            is_equal = (left and to_comparable(left)) == (right and to_comparable(right))
            next_step = then_step if is_equal else else_step
            return next_step(arrival, session)

        return run_if

    def _compile_call(self, step: specs.CallStep) -> CompiledStep:
        routines = self._scenario.routines
        if step.do not in routines:
            raise step.create_error(f"there is no routine {step.do!r}; {format_suggestion(step.do, routines)}")
        if step.do in self._routine_stack or len(self._routine_stack) > MAX_NESTING:
            raise step.create_error(f"routine {step.do!r} calls itself, or routines nest more than {MAX_NESTING} deep")
        self._routine_stack.append(step.do)
        self.used_routines.add(step.do)
        label = StreamLabel.create_for_call(step.do, self._dataflow.record_call(step.do))
        compiled_step = self._compile_steps(routines[step.do], label)
        self._routine_stack.pop()
        return compiled_step


def _compile_weighted_choice(weights: list[float], node: ScenarioNode, stream_id: int) -> Callable[[FlowContext], int]:
    try:
        return create_weighted_sampler(weights, stream_id)
    except ValueError as error:
        raise node.create_error(str(error)) from None


def _compile_wait(first_bound: float, second_bound: float, stream_id: int) -> CompiledStep:
    def run_wait(arrival: FlowContext, _: FlowSession) -> Task[None]:
        seconds = first_bound + (second_bound - first_bound) * arrival.get_random(stream_id)
        arrival.wait_seconds += seconds
        yield seconds

    return run_wait


def _create_synchronous_step(action: Callable[[FlowSession], FlowOutcome | None]) -> CompiledStep:
    """Return a step that calls `action` without sending a request or waiting."""

    def run_action(_: FlowContext, session: FlowSession) -> Task[FlowOutcome | None]:
        yield from ()
        return action(session)

    return run_action
