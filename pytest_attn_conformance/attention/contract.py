"""The attention operator, and the decorator that declares an implementation of it."""

from collections.abc import Callable, Mapping
from typing import Any, overload

from ..contract.declaration import F
from ..contract.operator import Operator
from ..errors import SetupError
from . import bounds, calling, dropout, inputs, misreadings
from .axes import SPACE
from .declaration import AttentionDeclaration, narrow


@overload
def attention_impl(function: F, /, **declared: Any) -> F: ...
@overload
def attention_impl(**declared: Any) -> Callable[[F], F]: ...
def attention_impl(function: Any = None, /, **declared: Any) -> Any:
    """Declare what an attention function promises and what it cannot take. It stays callable.

        @attention_impl(backend="cudnn", dtypes=["bfloat16"], seq_multiple=2, head_dims=[32, 64],
                        unsupported=["unbatched"])
        def fused(query, key, value, *, mask=None, is_causal=False): ...

    The signature claims the options. The keywords are the fields of `AttentionDeclaration`.
    """
    return AttentionDeclaration.decorator(function, declared)


def _shape_values(size: Mapping[str, int]) -> list[str]:
    T, S, N, K = (size[letter] for letter in "TSNK")
    if N % K:
        raise SetupError(f"N={N} is not a multiple of K={K}")
    return [
        "square" if T == S else "wide" if T < S else "tall",
        "mha" if K == N else "mqa" if K == 1 else "gqa",
        "batch-of-one" if size["B"] == 1 else "batched",
    ]


def _oracle_bytes(size: Mapping[str, int]) -> int:
    B, T, S, N, H = (size[letter] for letter in "BTSNH")
    return 8 * B * N * (14 * T * S + 24 * (T + S) * H)  # So many float64 arrays are alive at once.


OPERATOR = Operator(
    declaration=AttentionDeclaration,
    positional=("query", "key", "value"),
    space=SPACE,
    narrow=narrow,
    sizes=inputs.sizes,
    shape_letters="BTSNKH",
    shape_values=_shape_values,
    oracle_bytes=_oracle_bytes,
    call=inputs.call,
    mapped={
        "vmap-query": ("query", "query_seq_lengths"),
        "vmap-options": ("bias", "mask"),
        "vmap-grad": (*(name for name in inputs.AXES if name != "sinks"), "mask"),
    },
    invoke=calling.invoke,
    convention=lambda declared: {"layout": declared.layout, "keywords": dict(declared.keywords)},
    oracle=bounds.bounded_answers,
    misreadings=misreadings.misreadings,
    read_back=lambda call: dropout.read_back if call.options.get("dropout_rate") else None,
    sequence_letters="TS",
)
