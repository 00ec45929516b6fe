"""Sorts collected items into test functions, and reads each case's parameters."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, cast

import pytest

from . import generated

Source = Literal["plain", "pytest", "absl", "torch", "grouped", "suite", "generated", "unreadable"]


@dataclass(frozen=True)
class Function:
    """A test function. `rows` has the parameters of each item, unless they cannot be read."""

    key: str
    source: Source
    code: Any
    items: list[Any] = field(default_factory=list)
    rows: list[Mapping[str, Any]] = field(default_factory=list)


def read_functions(items: Iterable[Any]) -> list[Function]:
    """The functions, in the order of collection. The loop runs once a test, so it does little."""
    found: dict[object, Function] = {}
    parent, name = None, None
    for item in items:
        callspec = getattr(item, "callspec", None)
        if callspec is not None and not hasattr(item, "attn_axes"):
            if item.parent is not parent or item.originalname != name:
                parent, name = item.parent, item.originalname
                key = f"{parent.nodeid}::{name}"
                run = found.setdefault(key, Function(key, "pytest", item.function))
            run.items.append(item)
            run.rows.append(callspec.params)
            continue
        identity, source, code, row = _read_other(item)
        function = found.get(identity)
        if function is None:
            function = found[identity] = Function(str(identity), source, code)
        function.items.append(item)
        if row is not None:
            function.rows.append(row)
    functions: dict[str, Function] = {}
    for identity, function in found.items():
        if not isinstance(identity, str):
            function = _named_absl(function)
        elif 0 < len(function.rows) < len(function.items):
            function = Function(function.key, "generated", None, function.items)
        if function.key in functions:
            items = functions[function.key].items + function.items
            function = Function(function.key, "unreadable", None, items)
        functions[function.key] = function
    return list(functions.values())


def _read_other(item: Any) -> tuple[object, Source, Any, Any]:
    """What identifies the item's function, its source, its code, and the item's parameters."""
    axes = getattr(item, "attn_axes", None)
    if axes is not None:
        return item.nodeid.partition("::")[0], "suite", None, axes
    if isinstance(item, pytest.Function):
        holder: Any = item.parent
        method = getattr(holder.obj, item.name, None) if hasattr(holder, "obj") else None
        attributes = getattr(method, "__dict__", {})
        if "attn_case" in attributes:
            name, arguments = attributes["attn_case"]
            return f"{holder.nodeid}::{name}", "grouped", method, arguments
        if "__x_params_repr__" in attributes or "__x_use_name__" in attributes:
            code, row = _open_absl(method)
            return (item.parent, id(code)), "absl", code, row
        if stem := generated.origin(method, item.name):
            given = generated.torch_parameters(cast(Any, method))
            source: Source = "generated" if given is None else "torch"
            return f"{holder.nodeid}::{stem}", source, None if given is None else method, given
    stem, bracket, _ = item.name.partition("[")
    if bracket and item.nodeid.endswith(item.name):
        return item.nodeid.removesuffix(item.name) + stem, "unreadable", None, None
    return item.nodeid, "plain", None, None


def _open_absl(method: Any) -> tuple[Any, tuple[Any] | None]:
    """absl keeps the test and its parameters only in a closure, under names that are private."""
    while hasattr(method, "__wrapped__"):
        names = getattr(getattr(method, "__code__", None), "co_freevars", ())
        if "testcase_params" in names:
            cell = method.__closure__[names.index("testcase_params")]
            return method.__wrapped__, (cell.cell_contents,)
        method = method.__wrapped__
    return method, None


def _named_absl(function: Function) -> Function:
    names = [item.name for item in function.items]
    name = getattr(function.code, "__name__", "")
    if not name or not names[0].startswith(name):
        # A decorator has lost the name.
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
        name = "".join(letters[0] for letters in shared).rstrip("_0123456789")
    key = f"{function.items[0].parent.nodeid}::{name}"
    if len(function.rows) < len(names):
        return Function(key, "unreadable", None, function.items)
    boxed: Sequence[Any] = function.rows
    positional: list[str] | None = None
    rows = []
    for (row,) in boxed:
        if type(row) is not dict and not isinstance(row, Mapping):
            if isinstance(row, (str, bytes)) or not isinstance(row, Iterable):
                row = (row,)
            elif iter(row) is row:
                # Reading an iterator would use it up.
                return Function(key, "unreadable", None, function.items)
            if positional is None:
                positional = _positional_names(function.code)
            row = {
                positional[i] if i < len(positional) else f"arg{i}": v for i, v in enumerate(row)
            }
        rows.append(row)
    return Function(key, "absl", function.code, function.items, rows)


def _positional_names(method: Callable[..., Any]) -> list[str]:
    try:
        parameters = list(inspect.signature(method).parameters.values())[1:]
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def marked_names(function: Function) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """For each `parametrize` mark, the names that it sets and those that go to fixtures."""
    marked = []
    for mark in (
        function.items[0].iter_markers("parametrize") if function.source == "pytest" else ()
    ):
        names = split_names(mark.args[0] if mark.args else mark.kwargs["argnames"])
        indirect = mark.args[2] if len(mark.args) > 2 else mark.kwargs.get("indirect")
        marked.append((names, names if indirect is True else tuple(indirect or ())))
    return marked


def split_names(names: str | Sequence[str]) -> tuple[str, ...]:
    parts = names.split(",") if isinstance(names, str) else names
    return tuple(part.strip() for part in parts if part.strip())
