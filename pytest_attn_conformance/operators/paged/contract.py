"""The paged attention operator, and the decorator that declares an implementation of it."""

from collections.abc import Callable
from typing import Any, overload

from ...core.declaration import F
from ...core.operator import Call, Operator, ReadBack
from . import calling, description, inputs, misreadings, oracle, quantising, sizes, slots_read
from .axes import SPACE, TUNED, VARIANTS
from .declaration import PagedDeclaration
from .narrowing import narrow


@overload
def paged_attention_impl(function: F, /, **declared: Any) -> F: ...
@overload
def paged_attention_impl(**declared: Any) -> Callable[[F], F]: ...
def paged_attention_impl(function: Any = None, /, **declared: Any) -> Any:
    """Declare what a paged attention function promises and what it cannot take.

        @paged_attention_impl(backend="pallas", decode_only=True, page_sizes=[16, 32])
        def decode(query, key_pages, value_pages, page_table, query_starts, key_lengths): ...

    The signature claims the options. The keywords are the fields of `PagedDeclaration`.
    """
    return PagedDeclaration.decorator(function, declared)


def _read_back(call: Call) -> ReadBack | None:
    return quantising.read_back if {"new_key", "key_scale"} <= call.arrays.keys() else None


OPERATOR = Operator(
    declaration=PagedDeclaration,
    positional=calling.POSITIONAL,
    space=SPACE,
    narrow=narrow,
    sizes=sizes.sizes,
    derived=sizes.derived,
    shape_letters="BQSLNKH",
    shape_values=sizes.shape_values,
    size_values=sizes.size_values,
    sweeps=sizes.sweeps,
    variants=VARIANTS,
    tuned=TUNED,
    run_bytes=sizes.run_bytes,
    sample=sizes.sample,
    call=inputs.call,
    next_call=inputs.next_call,
    mapped={},
    invoke=calling.invoke,
    convention=lambda declared: {"keywords": dict(declared.keywords)},
    oracle=oracle.answers,
    read_back=_read_back,
    misreadings=misreadings.misreadings,
    keys_seen=slots_read.read,
    describe=description.describe,
    sequence_letters="QS",
    nouns={"Q": "row", "N": "head", "K": "key head", "H": "feature"},
)
