"""Gives integers the 64 bits in Triton's interpreter that they have in its compiler.

The interpreter ignores a parameter's annotation, and counts a loop in Python's integers, which
become 32-bit ones. An offset that is right on a GPU would then wrap.
"""

import ast
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

_rewritten: dict[Any, Any] = {}


class Wide(int):
    """An argument for a parameter that is annotated with 64 bits."""


def as_annotated(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    wide = [n for n, x in function.__annotations__.items() if str(x).endswith(("int64", "i64"))]
    return {n: Wide(x) if n in wide and type(x) is int else x for n, x in arguments.items()}


def scalar(value: int) -> Any:
    language, interpreter = (
        sys.modules[f"triton.{x}"] for x in ("language", "runtime.interpreter")
    )
    handle = interpreter.TensorHandle(np.array([value], np.int64), language.int64)
    return language.tensor(handle, language.int64)


def loop_patches(interpreter: Any) -> list[tuple[Any, str, Any]]:
    """The interpreter rewrites each kernel's source, and gives it the globals of its own module."""
    return [
        (interpreter, _counted.__name__, _counted),
        (interpreter.ASTTransformer, "visit_For", _visit_loop),
        (interpreter.InterpretedFunction, "rewritten_fn", _rewritten),
    ]


def _visit_loop(transformer: ast.NodeTransformer, loop: ast.For) -> ast.For:
    transformer.generic_visit(loop)
    if isinstance(steps := loop.iter, ast.Call):
        counted = ast.Name(_counted.__name__, ast.Load())
        loop.iter = ast.Call(counted, [steps.func, *steps.args], steps.keywords)
    return loop


def _counted(kind: Callable[..., Iterable[int]], *bounds: Any, **options: Any) -> Iterable[Any]:
    steps = kind(*bounds, **options)
    wide = any(str(getattr(x, "dtype", "")) == "int64" for x in (*bounds, *options.values()))
    return map(scalar, steps) if wide else steps
