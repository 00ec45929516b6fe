"""The LSTM operator, and the decorator that declares an implementation of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, overload

from ...core.declaration import F
from ...core.operator import Operator
from ...planning.axes import Space
from . import bounds, calling, inputs, misreadings, sizes
from .axes import GRID, SPACE, VARIANTS
from .declaration import LstmDeclaration

_DATA = ("x", "h0", "c0", "seq_lengths", "mask")


@overload
def lstm_impl(function: F, /, **declared: Any) -> F: ...
@overload
def lstm_impl(**declared: Any) -> Callable[[F], F]: ...
def lstm_impl(function: Any = None, /, **declared: Any) -> Any:
    """Declare what an LSTM promises and what it cannot take. It stays callable.

        @lstm_impl(backend="cudnn", dtypes=["float32"], unsupported=["vmap"])
        def fused(x, h0, c0, kernel, recurrent_kernel, bias, *, seq_lengths=None): ...

    The signature claims the options. The keywords are the fields of `LstmDeclaration`.
    """
    return LstmDeclaration.decorator(function, declared)


def _narrow(declaration: LstmDeclaration) -> Space:
    space = replace(SPACE, grid=replace(GRID, affordable=sizes.affordable))
    return space if declaration.stacked else space.without(["stacked"])


OPERATOR = Operator(
    declaration=LstmDeclaration,
    positional=("x", "h0", "c0", "kernel", "recurrent_kernel", "bias"),
    space=SPACE,
    narrow=_narrow,
    sizes=sizes.sizes,
    shape_letters="BTIH",
    shape_values=lambda size: ["sized", "batch-of-one" if size["B"] == 1 else "batched"],
    size_values=sizes.size_values,
    sweeps=sizes.sweeps,
    variants=VARIANTS,
    tuned=("?long+?lengths", "?large-hidden"),
    run_bytes=sizes.run_bytes,
    sample=sizes.sample,
    call=inputs.call,
    mapped={"vmap-data": _DATA, "vmap-grad": _DATA},
    invoke=calling.invoke,
    convention=lambda declared: {"keywords": dict(declared.keywords)},
    oracle=bounds.bounded_answers,
    misreadings=misreadings.misreadings,
    sequence_letters="T",
    nouns={"B": "example", "T": "step", "H": "unit", "L": "state", "M": "mapped call"},
    repeats=True,
    least_capability=0.0,
)
