"""Undo what a JAX step does to Python's objects while it is traced.

JAX cannot run in a forked process, and need not: its arrays never change. All that tracing can do
is to change Python's own containers, variables and generators.
"""

import functools
import gc
import operator
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import CellType, ModuleType
from typing import Any

import jax
import numpy as np

from ...holdings import Globals, is_a, is_users, reachable, slots
from .iterators import StandIn, stand_in

ARRAYS = (jax.core.Tracer, jax.Array, np.ndarray, StandIn)
"""What holds nothing more that matters."""
_CACHED = type(functools.cache(len))


@dataclass(frozen=True)
class _Place:
    """Where references are kept, read and written as a dict."""

    read: Callable[[], Mapping[Any, Any]]
    write: Callable[[Mapping[Any, Any]], None]


@contextmanager
def unchanged(step: Any) -> Iterator[Collection[int]]:
    """Gives the ids of all that the step holds.

    What an installed library keeps for itself may be set up only once. So that is put back only if
    a tracer has got into it.
    """
    own = {id(_holder(x)): _holder(x) for x in reachable(step, ARRAYS)}
    held = {id(_holder(x)): _holder(x) for x in reachable(step, ARRAYS, installed=True)}
    modules = set(sys.modules)

    def restore(place: _Place, saved: dict[Any, Any], always: bool) -> None:
        if _same(now := place.read(), saved):
            return
        new = {key: x for key, x in now.items() if key not in saved or saved[key] is not x}
        if always or _has_tracers(list(new.values())):
            # A module is imported once, so what it has registered must stay.
            place.write(saved | {k: x for k, x in new.items() if _is_imported(x, modules)})

    with ExitStack() as stack:
        for value in (random, np.random, *own.values()):
            _keep_values(value, stack)
        places = [(p, dict(p.read()), key in own) for key, x in held.items() for p in _places(x)]
        for place, saved, always in places:
            stack.callback(restore, place, saved, always)
            if always and not _same(swapped := {k: stand_in(x) for k, x in saved.items()}, saved):
                place.write(swapped)
        for cached in (x for x in held.values() if is_a(x, _CACHED)):
            stack.callback(_forget_tracers, cached, cached.cache_info().misses)
        yield held.keys()


def _holder(value: Any) -> Any:
    return value.variables if is_a(value, Globals) else value


def _same(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
    return list(a) == list(b) and all(map(operator.is_, a.values(), b.values()))


def _has_tracers(value: Any) -> bool:
    return any(is_a(x, jax.core.Tracer) for x in reachable(value, ARRAYS))


def _is_imported(value: Any, before: set[str]) -> bool:
    if is_a(value, ModuleType):
        return value.__name__ not in before
    home = getattr(value, "__module__", None) if callable(value) else None
    return home in sys.modules and home not in before and not _has_tracers(value)


def _forget_tracers(cached: Any, misses: int) -> None:
    if cached.cache_info().misses != misses and _has_tracers(gc.get_referents(cached)):
        cached.cache_clear()


def _keep_values(value: Any, stack: ExitStack) -> None:
    """Of the objects that hold numbers, and no references."""
    if value is random or (is_a(value, random.Random) and not is_a(value, random.SystemRandom)):
        stack.callback(value.setstate, value.getstate())
    elif value is np.random or is_a(value, np.random.RandomState):
        stack.callback(value.set_state, value.get_state(legacy=False))
    elif is_a(value, np.random.Generator | np.random.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        stack.callback(setattr, bits, "state", bits.state)
    elif is_a(value, np.ndarray) and value.flags.writeable:
        stack.callback(_refill_array, np.asarray(value), np.array(value))
    elif is_a(value, bytearray):
        stack.callback(value.__setitem__, slice(None), bytes(value))


def _refill_array(array: np.ndarray, saved: np.ndarray) -> None:
    if array.tobytes() != saved.tobytes():
        array[...] = saved


def _places(value: Any) -> Iterator[_Place]:
    if is_a(value, ARRAYS):
        return
    if is_a(value, type):
        if is_users(value.__module__, installed=True):
            change = partial(type.__setattr__, value), partial(type.__delattr__, value)
            yield _Place(partial(vars, value), partial(_assign, partial(vars, value), *change))
        return
    if is_a(value, dict):
        yield _Place(partial(_items, value), partial(_refill_dict, value))
    for kind in (list, deque, set):
        if is_a(value, kind):
            yield _Place(partial(_numbered, kind, value), partial(_refill, kind, value))
    read = partial(_own_slots, value)
    put, drop = (lambda slot, x: slot.__set__(value, x)), (lambda slot: slot.__delete__(value))
    yield _Place(read, partial(_assign, read, put, drop))


def _own_slots(value: Any) -> dict[Any, Any]:
    """Those of a type that is written in C may be read-only."""
    writable = lambda kind: kind is CellType or "__slots__" in vars(kind)  # noqa: E731
    return {slot: x for slot, x in slots(value).items() if writable(slot.__objclass__)}


def _assign(read: Any, put: Any, drop: Any, wanted: Mapping[Any, Any]) -> None:
    now = dict(read())
    for key in now.keys() - wanted.keys():
        drop(key)
    for key, x in wanted.items():
        if key not in now or now[key] is not x:
            put(key, x)


def _base(mapping: Any) -> Any:
    """A subclass's own methods may count or refuse."""
    return OrderedDict if is_a(mapping, OrderedDict) else dict


def _items(mapping: Any) -> dict[Any, Any]:
    return dict(_base(mapping).items(mapping))


def _refill_dict(mapping: Any, wanted: Mapping[Any, Any]) -> None:
    """It is never emptied, since it may be the globals of running code."""
    put, drop = partial(_base(mapping).__setitem__, mapping), partial(_base(mapping).pop, mapping)
    _assign(partial(_items, mapping), put, drop, wanted)
    for key in wanted if list(_items(mapping)) != list(wanted) else ():
        put(key, drop(key))


def _numbered(kind: Any, container: Any) -> dict[int, Any]:
    return dict(enumerate(kind.__iter__(container)))


def _refill(kind: Any, container: Any, wanted: Mapping[int, Any]) -> None:
    kind.clear(container)
    (kind.update if kind is set else kind.extend)(container, wanted.values())
