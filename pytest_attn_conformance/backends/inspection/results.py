"""All that a function computes: what it returns, and what it writes into its arguments or refs."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import jax

from ..jaxprs import constants
from ..private import private


def is_ref(value: Any) -> bool:
    return isinstance(getattr(value, "aval", None), private("jax._src.state.types", "AbstractRef"))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, jax.core.Tracer | jax.Array | type | ModuleType):
        return []
    children = jax.tree.leaves(value, is_leaf=lambda part: part is not value)
    if not (len(children) == 1 and children[0] is value):
        return children
    if hasattr(value, "__dict__"):
        return [vars(value)]
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return [getattr(value, field.name, None) for field in fields]


def _within(value: Any) -> Iterator[Any]:
    """The value and all that it holds, in pytrees and in the attributes of other objects."""
    seen, waiting = {}, [value]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            yield value
            waiting += _parts(value)


def _traced(value: Any) -> list[Any]:
    return [x for x in _within(value) if isinstance(x, jax.core.Tracer)]


def of_call(fn: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    """While tracing: the arrays that `fn` returns or leaves in its arguments.

    The caller's own objects get their contents back, or they would be left holding tracers.
    """
    held = list(_within((args, kwargs)))
    given = {id(x) for x in held}
    before = [(x, copy.copy(x)) for x in held if type(x) in (dict, list)]
    try:
        found = _traced((fn(*args, **kwargs), args, kwargs))
        return [x[...] if is_ref(x) else x for x in found if id(x) not in given]
    finally:
        for container, contents in before:
            old = {id(x) for x in _parts(contents)}
            if _traced([x for x in _parts(container) if id(x) not in old]):
                container.clear()
                (container.update if type(container) is dict else container.extend)(contents)


def with_refs(run: Callable[[], Any], jaxpr: Any) -> Callable[[], Any]:
    """`run`, which also returns what it left in the refs that it closes over, and resets them."""
    refs = list({id(x): x for x in constants(jaxpr) if is_ref(x)}.values())

    def run_and_reset() -> Any:
        before = [ref[...] for ref in refs]
        try:
            return jax.block_until_ready((run(), [ref[...] for ref in refs]))
        finally:
            for ref, value in zip(refs, before, strict=True):
                ref[...] = value

    return run_and_reset
