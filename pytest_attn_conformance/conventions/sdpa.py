"""The signature of `torch.nn.functional.scaled_dot_product_attention`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..core.decorating import signature_of
from ..operators.attention.contract import attention_impl

KEYWORDS = {"mask": "attn_mask", "bias": "attn_mask", "dropout_rate": "dropout_p"}


def _original(  # It is written in C, and has no signature to read.
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> None: ...


def adapt(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = signature_of(function)
    if signature is None or any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        signature = inspect.signature(_original)
    parameters = dict(signature.parameters)
    has_groups = parameters.pop("enable_gqa", None) is not None

    @functools.wraps(function)
    def call(query: Any, key: Any, value: Any, **keywords: Any) -> Any:
        groups = {"enable_gqa": True} if query.shape[-3] != key.shape[-3] else {}
        return function(query, key, value, **keywords, **groups)

    vars(call)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return attention_impl(
        call,
        framework="torch",
        layout="BNTH",
        keywords={word: name for word, name in KEYWORDS.items() if name in parameters},
        unsupported=["causal+bias|mask", *["gqa|mqa"] * (not has_groups)],
    )
