"""Builds and parses DynamoDB's error responses."""

from typing import Any

_NAMESPACES = {
    "ValidationException": "com.amazon.coral.validate",
    "ThrottlingException": "com.amazon.coral.availability",
    "SerializationException": "com.amazon.coral.service",
    "UnknownOperationException": "com.amazon.coral.service",
}


class DynamoError(Exception):
    """An error response with the HTTP `status`. `members` are additional members of its JSON body."""

    def __init__(self, code: str, message: str, status: int = 400, **members: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status
        self.members = members

    def to_response_body(self) -> dict[str, Any]:
        namespace = _NAMESPACES.get(self.code, "com.amazonaws.dynamodb.v20120810")
        message_member = "Message" if self.code == "TransactionCanceledException" else "message"
        return {"__type": f"{namespace}#{self.code}", message_member: self.message, **self.members}


def create_validation_error(message: str) -> DynamoError:
    return DynamoError("ValidationException", message)


def create_parameter_error(message: str) -> DynamoError:
    return create_validation_error(f"One or more parameter values were invalid: {message}")


def get_error_code(body: dict[str, Any]) -> str:
    return str(body.get("__type", "")).rpartition("#")[2]


def get_error_message(body: dict[str, Any]) -> str:
    return str(body.get("message") or body.get("Message") or "")
