"""The LSTM operator, and the decorator that declares an implementation of it."""

from collections.abc import Callable, Mapping
from typing import Any, overload

from ..contract.declaration import F
from ..contract.operator import Operator
from . import bounds, calling, inputs, misreadings
from .axes import SPACE
from .declaration import LstmDeclaration, narrow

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


def _oracle_bytes(size: Mapping[str, int]) -> int:
    B, T, I, H = (size[letter] for letter in "BTIH")
    return 8 * bounds.TRIALS * (B * T * (10 * H + 3 * I) + 32 * H * (I + H))


OPERATOR = Operator(
    declaration=LstmDeclaration,
    positional=("x", "h0", "c0", "kernel", "recurrent_kernel", "bias"),
    space=SPACE,
    narrow=narrow,
    sizes=inputs.sizes,
    shape_letters="BTIH",
    shape_values=lambda size: ["sized", "batch-of-one" if size["B"] == 1 else "batched"],
    oracle_bytes=_oracle_bytes,
    call=inputs.call,
    mapped={"vmap-data": _DATA, "vmap-grad": _DATA},
    invoke=calling.invoke,
    convention=lambda declared: {"keywords": dict(declared.keywords)},
    oracle=bounds.bounded_answers,
    misreadings=misreadings.misreadings,
    sequence_letters="T",
    least_capability=0.0,
)
