"""The attention operator, and the decorator that declares an implementation of it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, overload

from ...core.declaration import F
from ...core.operator import Operator
from ...errors import SetupError
from . import bounds, calling, dropout, inputs, keys_seen, misreadings, packing, sizes
from .axes import SPACE, TUNED, VARIANTS
from .declaration import AttentionDeclaration
from .narrowing import narrow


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
        sizes.head_family(N, K),
        "batch-of-one" if size["B"] == 1 else "batched",
    ]


def _in_its_layout(operator: Operator, declaration: AttentionDeclaration) -> Operator:
    if declaration.layout == "BNTH":
        return replace(operator, swapped=("query", "key", "value", "output"))
    if not declaration.packed:
        return operator
    return replace(
        operator,
        positional=(*operator.positional, "query_starts", "key_value_starts"),
        derived=lambda size: {**size, **packing.longest(size)},
        describe=packing.describe,
        misreadings=lambda call: (*misreadings.misreadings(call), *packing.misreadings(call)),
    )


OPERATOR = Operator(
    declaration=AttentionDeclaration,
    positional=("query", "key", "value"),
    space=SPACE,
    narrow=narrow,
    sizes=sizes.sizes,
    shape_letters="BTSNKH",
    shape_values=_shape_values,
    size_values=sizes.size_values,
    sweeps=sizes.sweeps,
    variants=VARIANTS,
    tuned=TUNED,
    run_bytes=sizes.run_bytes,
    sample=sizes.sample,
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
    keys_seen=keys_seen.read,
    as_declared=_in_its_layout,
    repeats=True,
    sequence_letters="TS",
    nouns={
        "B": "example",
        "T": "query",
        "S": "key",
        "N": "head",
        "K": "key head",
        "H": "feature",
        "V": "feature",
        "M": "mapped call",
    },
)
