"""What a function's code refers to, read without calling it, and so whose arrays it takes."""

import dis
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..core.decorating import layers

DEPTH, WIDTH = 5, 500
"""How many calls deep the code is read, and how many things at each depth."""
_FRAMEWORKS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "jnp": "jax"}
_NOT_READ = {*_FRAMEWORKS, "numpy", "triton", "builtins", __name__.partition(".")[0]}
_EXPONENTIALS = (np.exp, np.exp2, np.logaddexp)


def package_of(thing: Any) -> str:
    """Of a module, a function, a class or an instance."""
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0]
    owner = thing if inspect.isroutine(thing) or isinstance(thing, type) else type(thing)
    return str(getattr(owner, "__module__", "")).partition(".")[0]


def names_in(function: Any, opcodes: str = "") -> set[str]:
    """The globals, attributes and modules that its own code looks up, or only some of them."""

    def within(code: CodeType) -> set[str]:
        steps = (x for x in dis.get_instructions(code) if x.opcode in dis.hasname)
        names = {x.argval.partition(".")[0] for x in steps if x.opname.startswith(opcodes)}
        return names.union(*(within(x) for x in code.co_consts if isinstance(x, CodeType)))

    own = (x for x in layers(function) if isinstance(x, FunctionType | MethodType))
    return set[str]().union(*(within(x.__code__) for x in own if package_of(x) not in _NOT_READ))


def strings_in(function: Any) -> set[str]:
    """The constants of its own code, such as a name that it gives to `getattr`."""
    own = (x for x in layers(function) if isinstance(x, FunctionType | MethodType))
    return {x for layer in own for x in layer.__code__.co_consts if isinstance(x, str)}


def reached(function: Any) -> Iterator[list[Any]]:
    """The function itself, then what it refers to, then what those refer to, and so on."""
    seen: dict[int, Any] = {}
    level: Iterable[Any] = layers(function)
    for _ in range(DEPTH):
        new = {id(x): x for x in level if id(x) not in seen}
        seen |= new
        yield (things := list(new.values())[:WIDTH])
        level = [x for thing in things for x in _referred_to(thing)]


def _referred_to(thing: Any) -> Iterator[Any]:
    if isinstance(thing, partial):
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif isinstance(thing, MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, FunctionType):
        yield from _of_a_function(thing)
    elif callable(thing) and package_of(thing) not in _NOT_READ:
        kind = thing if isinstance(thing, type) else type(thing)
        yield from (*kind.__bases__, *filter(callable, vars(kind).values()))


def _of_a_function(function: FunctionType) -> Iterator[Any]:
    yield getattr(function, "__wrapped__", None)
    if package_of(function) in _NOT_READ:
        return
    names, home = names_in(function), function.__globals__
    found = [home[name] for name in sorted(names_in(function, "LOAD_GLOBAL") & home.keys())]
    found += function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            found.append(cell.cell_contents)
    for x in found:  # It grows, so that `a.b.c` is followed to its end.
        if isinstance(x, ModuleType):
            members = (member for name, member in list(vars(x).items()) if name in names)
            found += [member for member in members if not any(member is y for y in found)]
    yield from found


def frameworks_of(function: Callable[..., Any], annotations: Mapping[str, str]) -> set[str]:
    """Those that the most direct evidence names. With none it is empty, and it may hold two."""

    def among(words: Iterable[str]) -> set[str]:
        return {_FRAMEWORKS[word] for word in words if word in _FRAMEWORKS}

    words, names = set(re.findall(r"\w+", " ".join(annotations.values()))), names_in(function)
    if found := among(words):
        return found
    things: list[Any] = []
    for depth, level in enumerate(reached(function)):
        things += level
        imported = names_in(function, "IMPORT_NAME") if depth == 1 else ()
        if found := among([*map(package_of, level), *imported]):
            return found
    if any("array_namespace" in name for name in names):
        return set()  # It takes any array.
    # A softmax gets its exponential from somewhere. Any function may use the rest of NumPy.
    if "ndarray" in words or any(x is exp for x in things for exp in _EXPONENTIALS):
        return {"numpy"}
    homes = (getattr(x, "__globals__", {}) for x in layers(function))
    home = [
        x
        for g in homes
        if "pytest_attn_conformance" not in g.get("__name__", "")
        for x in g.values()
    ]
    return among(map(package_of, home))
