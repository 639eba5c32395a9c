"""DynamoDB's expression language: key conditions, conditions, filters, projections and updates."""

from harness.dynamodb.expressions.keys import KeyConditionTerm, order_key_terms
from harness.dynamodb.expressions.paths import PathProjection
from harness.dynamodb.expressions.request import CompiledExpressions, apply_update, compile_expressions
from harness.dynamodb.expressions.scope import ExpressionValues
from harness.dynamodb.expressions.updates import CompiledUpdate

__all__ = [
    "CompiledExpressions",
    "CompiledUpdate",
    "ExpressionValues",
    "KeyConditionTerm",
    "PathProjection",
    "apply_update",
    "compile_expressions",
    "order_key_terms",
]
