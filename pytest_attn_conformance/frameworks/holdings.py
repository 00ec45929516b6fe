"""All that a function or an object holds, which is where a step keeps its state and its results."""

import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

_ATOMS = (str, bytes, int, float, bool, type(None))
_CODE = (FunctionType, type, staticmethod, classmethod, property)
# Their objects belong to the test runner, to other threads, or to the world outside the process.
_CLOSED = {"_pytest", "pytest", "pluggy", "logging", "contextlib", "_io", "socket", "weakref"}
_CLOSED |= {"asyncio", "concurrent", "multiprocessing", "queue", "threading"}
# Their globals and classes hold nothing of a user's, and lead far.
_FOUNDATIONS = {"jax", "jaxlib", "numpy", "scipy", "torch", "triton", __name__.partition(".")[0]}
_FOUNDATIONS |= _CLOSED | sys.stdlib_module_names


def package(module: object) -> str:
    return str(module).partition(".")[0]


def is_users(module: object, installed: bool = False) -> bool:
    """Of a module's name. With `installed`, a package that pip installed may be the user's too."""
    if package(module) in _FOUNDATIONS:
        return False
    path = str((_attributes(sys.modules.get(str(module))) or {}).get("__file__"))
    return installed or not ("site-packages" in path or "dist-packages" in path)


def is_a(value: Any, kinds: Any) -> bool:
    return issubclass(type(value), kinds)  # isinstance would wake lazy modules and proxies.


@dataclass(eq=False)
class Globals:
    """The variables of a module, and the names that one function uses."""

    variables: dict[str, Any]
    names: list[str]

    def named(self) -> list[Any]:
        return [self.variables[name] for name in self.names if name in self.variables]


def reachable(root: Any, leaves: Any = (), installed: bool = False) -> Iterator[Any]:
    """The root and all that it holds, nearest first. `leaves` are types to stop at.

    `installed` adds the data in the globals and classes of installed packages, as far as the root
    names them itself. Following their code too would take minutes for a Keras model.
    """
    seen, waiting = {}, deque([root])
    while waiting:
        if type(value := waiting.popleft()) in _ATOMS:
            yield value
        elif id(value) not in seen and not _is_closed(value):
            seen[id(value)] = value
            yield value
            if not is_a(value, leaves):
                waiting += _parts(value, installed)


def _is_closed(value: Any) -> bool:
    return package(type(value).__module__) in _CLOSED


def _parts(value: Any, installed: bool) -> list[Any]:
    if is_a(value, Globals):
        return _followed(value.named(), value.variables.get("__name__"))
    if is_a(value, ModuleType):
        return []  # The function that holds it names the variables that matter.
    if is_a(value, type):
        own = is_users(value.__module__, installed)
        return [*_followed(vars(value).values(), value.__module__), *value.__bases__] if own else []
    if is_a(value, MethodType):
        return [value.__self__, value.__func__]
    if is_a(value, BuiltinMethodType):
        return [value.__self__]
    if is_a(value, FunctionType):
        held = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value)]
        return [*held, *_globals(value, installed)]
    if is_a(value, staticmethod | classmethod):
        return [value.__func__]
    if is_a(value, property):
        return [value.fget, value.fset]
    return [*_elements(value), *slots(value).values(), _attributes(value), type(value)]


def _followed(values: Iterable[Any], module: object) -> list[Any]:
    return list(values) if is_users(module) else [x for x in values if not is_a(x, _CODE)]


def _elements(value: Any) -> list[Any]:
    if is_a(value, dict):
        return [*dict.values(value), *(k for k in dict.keys(value) if type(k) is not str)]
    kinds: Any = (kind for kind in (list, tuple, deque, set, frozenset) if is_a(value, kind))
    return next((list(kind.__iter__(value)) for kind in kinds), [])


def slots(value: Any) -> dict[Any, Any]:
    """By their descriptors, the attributes outside `__dict__`, such as a partial's arguments."""
    descriptors = [vars(CellType)["cell_contents"]] * is_a(value, CellType)
    for owner in type(value).__mro__:
        if owner.__module__ != "builtins":
            descriptors += [x for x in vars(owner).values() if type(x) is MemberDescriptorType]
    found = {}
    for slot in descriptors:
        with suppress(AttributeError, ValueError):  # It has no value yet.
            found[slot] = slot.__get__(value)
    return found


def _attributes(value: Any) -> Any:
    with suppress(AttributeError, TypeError):
        kind = threading.local if is_a(value, threading.local) else object
        return kind.__getattribute__(value, "__dict__")


def _globals(function: FunctionType, installed: bool) -> list[Globals]:
    """Its own module's, and those that it can name through other modules, as in `state.cache`."""
    if not is_users(function.__globals__.get("__name__"), installed):
        return []
    names = list(dict.fromkeys(_names(function.__code__)))
    found = {id(function.__globals__): Globals(function.__globals__, names)}
    waiting = [*found[id(function.__globals__)].named(), *map(sys.modules.get, names)]
    waiting += [x for cell in function.__closure__ or () for x in slots(cell).values()]
    while waiting:
        module = waiting.pop()
        variables = _attributes(module) if is_a(module, ModuleType) else None
        new = variables and id(variables) not in found
        if variables and new and is_users(variables.get("__name__"), installed):
            found[id(variables)] = Globals(variables, names)
            waiting += found[id(variables)].named()
    return list(found.values())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _names(inner)
