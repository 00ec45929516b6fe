"""Gives `and` and `or` the meaning in Triton's interpreter that they have in its compiler.

The compiler joins two masks element by element. The interpreter takes any block for true, so it
would drop one of them.
"""

import ast
import sys
from collections.abc import Callable
from typing import Any


def patches(interpreter: Any) -> list[tuple[Any, str, Any]]:
    return [
        (interpreter, _joined.__name__, _joined),
        (interpreter.ASTTransformer, "visit_BoolOp", _visit),
    ]


def _visit(transformer: ast.NodeTransformer, node: ast.BoolOp) -> ast.expr:
    transformer.generic_visit(node)
    *others, rest = node.values
    for first in reversed(others):
        text = f"{_joined.__name__}(first, lambda: rest, {isinstance(node.op, ast.And)})"
        call: Any = ast.parse(text, mode="eval").body
        for part in ast.walk(call):
            ast.copy_location(part, node)
        call.args[0], call.args[1].body = first, rest
        rest = call
    return rest


def _joined(first: Any, rest: Callable[[], Any], is_and: bool) -> Any:
    if isinstance(first, sys.modules["triton.language"].tensor) and first.type.is_block():
        return first & rest() if is_and else first | rest()
    return (first and rest()) if is_and else (first or rest())
