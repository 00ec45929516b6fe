"""All that a function computes: what it returns, and what it writes into objects or refs."""

import functools
import types
from collections.abc import Callable
from typing import Any

import jax

from ...holdings import is_a, reachable
from ..private import private
from .iterators import is_iterator, stand_in
from .state import ARRAYS, unchanged

# Before jax 0.7.2 it is array_ref.
_new_ref: Any = getattr(jax, "new_ref", None) or vars(jax)["array_ref"]


def is_ref(value: Any) -> bool:
    """Of a ref, a tracer of one, or a variable for one."""
    return isinstance(getattr(value, "aval", None), private("jax._src.state.types", "AbstractRef"))


def _rebuilt(fn: Any) -> Any:
    """A Flax NNX model refuses to be updated unless it was made inside the trace."""
    if type(fn) is functools.partial:
        args, keywords = _rebuilt((fn.args, fn.keywords))
        return functools.partial(_rebuilt(fn.func), *args, **keywords)
    if isinstance(fn, types.MethodType):
        return types.MethodType(fn.__func__, _rebuilt(fn.__self__))
    return jax.tree.map(stand_in, fn, is_leaf=is_iterator)


def of_call(fn: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    """While tracing: the arrays that `fn` returns, or leaves in anything that it holds."""
    fn, (args, kwargs) = _rebuilt(fn), _rebuilt((args, kwargs))
    step = fn, args, kwargs
    trace = private("jax._src.core", "trace_ctx").trace
    with unchanged(step) as given:
        found = reachable((fn(*args, **kwargs), step), ARRAYS, installed=True)
        traced = [x for x in found if is_a(x, jax.core.Tracer) and x._trace is trace]
        return [x[...] if is_ref(x) else x for x in traced if id(x) not in given]


def on_copies_of_refs(jaxpr: Any) -> Callable[..., Any] | None:
    """If the jaxpr closes over refs: a function that runs it on copies, and returns those too."""
    contents = {id(x): x[...] for x in jaxpr.consts if is_ref(x)}

    def function(*args: Any) -> Any:
        copies = {key: _new_ref(value) for key, value in contents.items()}
        constants = [copies.get(id(x), x) for x in jaxpr.consts]
        return jax.core.eval_jaxpr(jaxpr.jaxpr, constants, *args), [x[...] for x in copies.values()]

    return function if contents else None
