"""Random steps that keep state in every kind of place, for the tests of both frameworks."""

import collections
import functools
import itertools
import random
import threading
import types

import numpy as np

ENDINGS = ("passes", "fails", "raises")


class Failure(Exception):
    pass


class Slotted:
    __slots__ = ("unset", "value")


def _attribute(owner, value):
    owner.value = value
    return (lambda: owner.value), (lambda new: setattr(owner, "value", new))


def _item(container, key):
    return (lambda: container[key]), functools.partial(type(container).__setitem__, container, key)


def _closure(value):
    def write(new):
        nonlocal value
        value = new

    return (lambda: value), write


def _global(value):
    names = {"value": value}
    exec("def read(): return value\ndef write(new):\n global value; value = new", names)
    return names["read"], names["write"]


def _inherited(value):
    base = type("Base", (), {"value": value})
    instance = type("Derived", (base,), {})()
    return (lambda: instance.value), (lambda new: setattr(type(instance), "value", new))


def _default(value):
    def access(*new, memory=[value]):  # noqa: B006
        memory += new
        return memory[-1]

    return access, access


def _growing(container):
    return (lambda: container[-1]), container.append


PLACES = [
    lambda value: _attribute(types.SimpleNamespace(), value),
    lambda value: _attribute(type("Trainer", (), {}), value),
    lambda value: _attribute(type("Trainer", (), {})(), value),
    lambda value: _attribute(Slotted(), value),
    lambda value: _attribute(threading.local(), value),
    lambda value: _attribute(lambda: None, value),
    lambda value: _item({"key": value}, "key"),
    lambda value: _item(collections.OrderedDict(key=value), "key"),
    lambda value: _item([value], 0),
    lambda value: _growing([value]),
    lambda value: _growing(collections.deque([value], 1)),
    _closure,
    _global,
    _inherited,
    _default,
]
"""Each takes a value, and gives functions that read and replace it."""


def _sources(seed):
    """Each with how to advance it, and how to see its state."""
    return [
        (random, lambda x: x.random(), lambda x: x.getstate()),
        (np.random, lambda x: x.rand(), lambda x: repr(x.get_state())),
        (random.Random(seed), lambda x: x.random(), lambda x: x.getstate()),
        (np.random.RandomState(seed), lambda x: x.rand(), lambda x: repr(x.get_state())),
        (np.random.default_rng(seed), lambda x: x.random(), lambda x: x.bit_generator.state),
        (itertools.count(), next, repr),
        (iter([1, 2]), next, lambda x: x.__length_hint__()),
        (np.zeros(2), lambda x: x.fill(1), repr),
        ({0}, lambda x: x.add(1), repr),
        ({"a": 1, "b": 2}, lambda x: x.update(a=x.pop("a")), repr),
        (Slotted(), lambda x: setattr(x, "unset", 1), lambda x: hasattr(x, "unset")),
    ]


def stateful_step(seed, ending, work, new_array, updated, more=()):
    """A step that changes all its state, and a function that describes that state.

    Each kind of place holds an array, and is itself kept in a random place, as is each source.
    """
    rng = random.Random(seed)
    arrays = [rng.choice(PLACES)(place(new_array()))[0] for place in PLACES]
    sources = [(rng.choice(PLACES)(x)[0], *rest) for x, *rest in (*_sources(seed), *more)]

    def step(x):
        out = work(x)
        for find in arrays:
            read, write = find()
            write(updated(read(), out))
        for find, advance, _ in sources:
            advance(find())
        if ending == "raises":
            raise Failure
        return out

    def state():
        held = [find()[0]() for find in arrays]
        return [(id(x), repr(x)) for x in held], [see(find()) for find, _, see in sources]

    return step, state
