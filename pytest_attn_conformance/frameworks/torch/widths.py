"""Gives integers the widths in Triton's interpreter that they have in its compiler.

The interpreter ignores a parameter's annotation, and counts a loop in Python's integers. So an
offset would wrap here and not on a GPU, or the other way round.
"""

import ast
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_rewritten: dict[Any, Any] = {}


class Wide(int):
    """An argument for a parameter that is annotated with 64 bits."""


def as_annotated(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    wide = [n for n, x in function.__annotations__.items() if str(x).endswith(("int64", "i64"))]
    return {n: Wide(x) if n in wide and type(x) is int else x for n, x in arguments.items()}


def scalar(value: int, dtype: str) -> Any:
    language, kind = sys.modules["triton.language"], getattr(sys.modules["triton.language"], dtype)
    handle = sys.modules["triton.runtime.interpreter"].TensorHandle(np.array([value], dtype), kind)
    return language.tensor(handle, kind)


def loop_patches(interpreter: Any) -> list[tuple[Any, str, Any]]:
    """The interpreter rewrites each kernel's source, and gives it the globals of its own module."""
    return [
        (interpreter, _counted.__name__, _counted),
        (interpreter.ASTTransformer, "visit_For", _visit_loop),
        (interpreter.InterpretedFunction, "rewritten_fn", _rewritten),
    ]


def _visit_loop(transformer: ast.NodeTransformer, loop: ast.For) -> ast.For:
    """`static_range` is unrolled, so its counter is a constant."""
    transformer.generic_visit(loop)
    steps = loop.iter
    if isinstance(steps, ast.Call) and ast.unparse(steps.func).split(".")[-1] == "range":
        counted = ast.Name(_counted.__name__, ast.Load())
        loop.iter = ast.Call(counted, [steps.func, *steps.args], steps.keywords)
    return loop


def _counted(kind: Callable[..., range], *bounds: Any, **options: Any) -> Iterator[Any]:
    def plain(x: Any) -> Any:
        """Triton 3.6 cannot read a bound under NumPy 2.4."""
        return x.handle.data.item() if hasattr(x, "handle") else x

    steps = kind(*map(plain, bounds), **{name: plain(x) for name, x in options.items()})
    wide = any(str(getattr(x, "dtype", "")) == "int64" for x in (*bounds, *options.values()))
    wide |= max(abs(steps.start), abs(steps.stop)) >= 2**31
    return (scalar(step, "int64" if wide else "int32") for step in steps)
