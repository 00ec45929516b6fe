"""Keeps a declaration on a function, and finds it and the signature again through wrappers."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_ATTRIBUTE = "__attn_conformance__"
# Of a jitted function, or one with rules of its own. A declared function keeps them.
_METHODS = (
    *("defvjp", "defjvp", "defjvps", "def_vmap", "def_partition"),
    *("trace", "lower", "eval_shape", "clear_cache"),
)
# A module or a custom op takes *args, and hands them to the function that it holds.
_HELD = ("forward", "_init_fn")


@dataclass(frozen=True)
class Declared:
    operator: Any
    fields: Mapping[str, Any]
    """Only those that the user gave."""


def attach(function: Any, declared: Declared) -> Any:
    # A wrapper, so that two declarations of one library function do not collide.
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    for name in (name for name in _METHODS if hasattr(function, name)):
        setattr(wrapper, name, getattr(function, name))
    result = function if isinstance(function, type) else wrapper
    setattr(result, _ATTRIBUTE, declared)
    return result


def find(function: Callable[..., Any]) -> Declared | None:
    found = (getattr(layer, _ATTRIBUTE, None) for layer in layers(function))
    return next((x for x in found if isinstance(x, Declared)), None)


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """A function that is written in C may have none."""
    try:
        signature = inspect.signature(function)
        if all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
            for held in filter(None, (getattr(inspect.unwrap(function), n, None) for n in _HELD)):
                return inspect.signature(held)
        return signature
    except (TypeError, ValueError):
        return None


def layers(function: Any) -> Iterator[Any]:
    """A callable, and what it calls through partials, wrappers and `__call__`, outermost first."""
    seen: list[Any] = []
    while function is not None and not any(function is layer for layer in seen):
        seen.append(function)
        yield from (function, type(function).__call__)
        partial = isinstance(function, functools.partial)
        function = function.func if partial else getattr(function, "__wrapped__", None)
