"""Provide a real boto3 client whose calls the engine executes, so that they are counted, guarded and probed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import boto3
import msgspec
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionError as SdkConnectionError
from botocore.parsers import create_parser
from locust.exception import StopUser

from harness.aws.endpoint import create_isolated_session
from harness.dynamodb.item_writes import get_item_writes, get_transaction_actions
from harness.dynamodb.messages import NO_RESPONSE, WRITE_OPERATIONS, Request, Response
from harness.dynamodb.values import Json
from harness.dynamodb.write_costs import request_stored_items
from harness.engine.engine import Engine
from harness.errors import ConfigurationError, HarnessError
from harness.locust_plugin.gevent_driver import run_task_blocking
from harness.scheduler import Task

_READ_OPERATIONS = frozenset({"GetItem", "Query", "Scan", "BatchGetItem", "TransactGetItems"})
_LEGACY_PARAMETERS = ("AttributeUpdates", "Expected", "ConditionalOperator")
# Never contacted: every call is intercepted before botocore sends it.
_PLACEHOLDER_URL = "http://127.0.0.1:9"


def _get_table_names(body: Json) -> set[str]:
    actions = [action.parameters for action in get_transaction_actions(body)]
    table_names = {parameters["TableName"] for parameters in (body, *actions) if "TableName" in parameters}
    return table_names | set(body.get("RequestItems", ()))


def _remove_unrequested_items(error_body: Json, request_body: Json) -> Json:
    """Return `error_body` without the stored items that only `request_stored_items` asked for."""

    def filter_item(failure: Json, action: Json) -> Json:
        is_requested = action.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
        return {member: value for member, value in failure.items() if is_requested or member != "Item"}

    if reasons := error_body.get("CancellationReasons"):
        actions = [action.parameters for action in get_transaction_actions(request_body)]
        return error_body | {"CancellationReasons": list(map(filter_item, reasons, actions, strict=False))}
    return filter_item(error_body, request_body)


class Boto3Adapter:
    """Calls are recorded under `label`. They raise StopUser once `is_stopping` returns True."""

    def __init__(self, engine: Engine, label: str, is_stopping: Callable[[], bool]) -> None:
        self._engine = engine
        self._label = label
        self._is_stopping = is_stopping
        # These clients send nothing themselves, so they need no real credentials or endpoint.
        self._session = boto3.Session(botocore_session=create_isolated_session(), region_name="us-east-1")
        self._session.events.register("before-call.dynamodb", self._intercept_call)
        self._parser = create_parser("json")

    @cached_property
    def client(self) -> Any:
        return self._session.client("dynamodb", endpoint_url=_PLACEHOLDER_URL)

    @cached_property
    def table(self) -> Any:
        resource = self._session.resource("dynamodb", endpoint_url=_PLACEHOLDER_URL)
        return resource.Table(self._engine.config.table_name)

    def _intercept_call(self, model: Any, params: Json, **_: Any) -> tuple[Any, Json]:
        """Handle botocore's `before-call` event. Returning a response keeps botocore from sending the request."""
        body = msgspec.json.decode(params["body"])
        request = Request(model.name, body | {"ReturnConsumedCapacity": "INDEXES"}, self._label)
        self._validate_request(request)
        scheduler = self._engine.scheduler
        if self._is_stopping() or scheduler.is_halted:
            raise StopUser
        response = run_task_blocking(scheduler, self._send_request(request))
        if response is None:
            raise StopUser
        if response.status == NO_RESPONSE:
            raise SdkConnectionError(error=response.error_description)

        # Remove the members that were requested only for the measurement.
        response_body = dict(response.body)
        for parameter, member in (("ReturnValues", "Attributes"), ("ReturnConsumedCapacity", "ConsumedCapacity")):
            if body.get(parameter, "NONE") == "NONE":
                response_body.pop(member, None)
        if response.error:
            response_body = _remove_unrequested_items(response_body, body)
        error_shape = model.service_model.shape_for_error_code(response.error) if response.error else None
        http_response = {"status_code": response.status, "headers": {}, "body": msgspec.json.encode(response_body)}
        parsed_response = self._parser.parse(http_response, error_shape or model.output_shape)
        if error_shape:
            parsed_response = self._parser.parse(http_response, model.output_shape) | parsed_response
        return AWSResponse("", response.status, {}, None), parsed_response

    def _validate_request(self, request: Request) -> None:
        schema = self._engine.workload.schema
        if request.operation not in WRITE_OPERATIONS | _READ_OPERATIONS:
            raise ConfigurationError(f"{request.operation} is not supported: this client only reads and writes items")
        for table_name in _get_table_names(request.body) - {schema.name}:
            raise ConfigurationError(f"this run's table is self.table_name ({schema.name}), not {table_name}")
        for member in request.body.keys() & _LEGACY_PARAMETERS:
            raise ConfigurationError(f"the legacy parameter {member} cannot be probed; use expressions")
        if request.operation in WRITE_OPERATIONS:
            for write in get_item_writes(request, schema.name):
                for name in set(schema.key) - write.item_or_key.keys():
                    raise ConfigurationError(f"{request.operation} lacks the table's key attribute {name!r}")

    def _send_request(self, request: Request) -> Task[Response]:
        engine = self._engine
        if request.operation not in WRITE_OPERATIONS:
            response: Response = yield request
            is_served = not (response.error or response.body.get("UnprocessedKeys"))
            engine.recorder.record_read(self._label, is_served=is_served)
            return response
        try:
            request = request_stored_items(engine.guard(request) if engine.guard else request)
        except HarnessError:
            # The guard has rejected the write, so it must not be sent.
            raise StopUser from None
        return (yield from engine.probes.send_write(request, engine.probes.context.rng.random()))
