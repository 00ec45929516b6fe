"""All that a function computes: what it returns, and what it writes into objects or refs."""

import functools
import types
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jax

from ..private import private

# Before jax 0.7.2 it is array_ref.
_new_ref: Any = getattr(jax, "new_ref", None) or vars(jax)["array_ref"]


def is_ref(value: Any) -> bool:
    """Of a ref, a tracer of one, or a variable for one."""
    return isinstance(getattr(value, "aval", None), private("jax._src.state.types", "AbstractRef"))


def _slots(value: Any) -> dict[Any, Any]:
    """Attributes that lie outside `__dict__`, a partial's arguments among them."""
    found = {}
    for owner in type(value).__mro__:
        for slot in vars(owner).values() if owner.__module__ != "builtins" else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    found[slot] = slot.__get__(value)
    return found


def _parts(value: Any) -> list[Any]:
    if isinstance(value, jax.core.Tracer | jax.Array | type | types.ModuleType):
        return []
    if isinstance(value, dict | list | tuple | deque):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, types.FunctionType):
        return list(value.__closure__ or ())
    if isinstance(value, types.CellType):
        with suppress(ValueError):  # The variable has no value yet.
            return [value.cell_contents]
    return [*_slots(value).values(), getattr(value, "__dict__", None)]


def _within(value: Any) -> Iterator[Any]:
    """The value and all that it holds."""
    seen, waiting = {}, [value]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            yield value
            waiting += _parts(value)


def _contents(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else _slots(value) or _parts(value)


def _restore(value: Any, contents: Any) -> None:
    if isinstance(value, dict | list | deque):
        value.clear()
        (value.update if isinstance(value, dict) else value.extend)(contents)
    elif isinstance(value, types.CellType):
        value.cell_contents = contents[0] if contents else None
    elif isinstance(contents, dict):
        for slot in contents.keys() & _slots(value).keys():
            if slot.__get__(value) is not contents[slot]:
                slot.__set__(value, contents[slot])


def _rebuilt(fn: Any) -> Any:
    """A Flax NNX model refuses to be updated unless it was made inside the trace."""
    if type(fn) is functools.partial:
        args, keywords = _rebuilt((fn.args, fn.keywords))
        return functools.partial(_rebuilt(fn.func), *args, **keywords)
    if isinstance(fn, types.MethodType):
        return types.MethodType(fn.__func__, _rebuilt(fn.__self__))
    return jax.tree.map(lambda leaf: leaf, fn)


def of_call(fn: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    """While tracing: the arrays that `fn` returns, or leaves in its arguments or in itself.

    The caller's own objects get their contents back, or they would be left holding tracers.
    """
    fn = _rebuilt(fn)
    before = [(x, _parts(x), _contents(x)) for x in _within((fn, args, kwargs))]
    given, trace = {id(x) for x, _, _ in before}, private("jax._src.core", "trace_ctx").trace
    try:
        found = _within((fn(*args, **kwargs), fn, args, kwargs))
        traced = [x for x in found if isinstance(x, jax.core.Tracer) and x._trace is trace]
        return [x[...] if is_ref(x) else x for x in traced if id(x) not in given]
    finally:
        for value, parts, contents in before:
            old = set(map(id, parts))
            added = [x for x in _parts(value) if id(x) not in old]
            if any(isinstance(x, jax.core.Tracer) for x in _within(added)):
                _restore(value, contents)


def on_copies_of_refs(jaxpr: Any) -> Callable[..., Any] | None:
    """If the jaxpr closes over refs: a function that runs it on copies, and returns those too."""
    contents = {id(x): x[...] for x in jaxpr.consts if is_ref(x)}

    def function(*args: Any) -> Any:
        copies = {key: _new_ref(value) for key, value in contents.items()}
        constants = [copies.get(id(x), x) for x in jaxpr.consts]
        return jax.core.eval_jaxpr(jaxpr.jaxpr, constants, *args), [x[...] for x in copies.values()]

    return function if contents else None
