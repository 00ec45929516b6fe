"""Walk and rebuild jaxprs, open or closed, with everything that is nested in them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
from jax.extend import core


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def with_equations(jaxpr: Any, eqns: list[Any], effects: Iterable[Any] = ()) -> Any:
    """`jaxpr` with other equations, or the same object (which JAX's caches know) if none differ.

    `effects` are those that the new equations add.
    """
    if len(eqns) == len(jaxpr.eqns) and all(a is b for a, b in zip(eqns, jaxpr.eqns, strict=True)):
        return jaxpr
    changes = {"eqns": eqns, "effects": {*jaxpr.effects, *effects}}
    if isinstance(jaxpr, core.Jaxpr):
        return jaxpr.replace(**changes)
    return jaxpr.replace(jaxpr=jaxpr.jaxpr.replace(**changes))


def _with_params(eqn: Any, params: dict[str, Any]) -> Any:
    unchanged = all(params[name] is value for name, value in eqn.params.items())
    return eqn if unchanged else eqn.replace(params=params)


def map_nested(eqn: Any, change: Callable[[Any, int], Any]) -> Any:
    """Apply `change(jaxpr, index among its siblings)` to the jaxprs in an equation's parameters."""
    params = dict(eqn.params)
    for name, value in eqn.params.items():
        if _is_jaxpr(value):
            params[name] = change(value, 0)
        elif type(value) is tuple and value and all(map(_is_jaxpr, value)):
            changed = tuple(change(jaxpr, index) for index, jaxpr in enumerate(value))
            if any(a is not b for a, b in zip(changed, value, strict=True)):
                params[name] = changed
    return _with_params(eqn, params)


def map_params(jaxpr: Any, change: Callable[[Any], Any]) -> Any:
    eqns = []
    for eqn in jaxpr.eqns:
        eqn = map_nested(eqn, lambda nested, _: map_params(nested, change))
        eqns.append(_with_params(eqn, {name: change(x) for name, x in eqn.params.items()}))
    return with_equations(jaxpr, eqns)


def within(eqn: Any) -> Iterator[Any]:
    """The equation, and every equation that is nested in it."""
    yield eqn
    for value in eqn.params.values():
        for nested in filter(_is_jaxpr, value if type(value) is tuple else (value,)):
            yield from equations(nested)


def equations(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        yield from within(eqn)


def as_function(jaxpr: Any, traced: Any) -> Callable[..., Any]:
    """A function that runs `jaxpr`, with the argument and result trees of `traced`."""
    results = jax.tree.structure(traced.out_info)

    def program(*args: Any) -> Any:
        return jax.tree.unflatten(results, core.jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args)))

    return program
