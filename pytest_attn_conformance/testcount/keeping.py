"""The cases that thinning never leaves out.

A strict xfail is one: it fails on the day that it passes, and no other case can say so for it.
"""

import inspect
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import pytest

from .options import KEEP
from .reading import Function
from .syntax import decorators

_MARKS = {KEEP, "xfail"}
_ADDERS = {"applymarker", "add_marker"}
_MAX_HELPERS = 2


def must_run(function: Function) -> set[int]:
    """The `id` of each such case."""
    first = function.items[0]
    strict = _strict_by_default(first.config)

    def keeps(mark: pytest.Mark) -> bool:
        if mark.name != "xfail":
            return mark.name == KEEP
        given = mark.kwargs.get("strict")
        return bool(strict if given is None else given) and holds(mark, if_unknown=True)

    if (
        any(map(keeps, first.parent.iter_markers()))
        or _expects_failure(first.cls)
        or (function.source == "absl" and _is_written_with_keep(function.code))
        or any(map(_adds_a_mark, (function.code, *_run_for(first))))
    ):
        return set(map(id, function.items))
    kept = {
        id(item)
        for item in function.items
        for mark in item.own_markers
        if mark.name in _MARKS and keeps(mark)
    }
    if function.source != "pytest":
        holder = first.parent.obj
        kept.update(
            id(i) for i in function.items if _expects_failure(getattr(holder, i.name, None))
        )
    return kept


def holds(mark: pytest.Mark, if_unknown: bool = False) -> bool:
    """Whether a skip or an xfail applies. A string is a condition that only the run decides."""
    conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
    if mark.name == "skip" or not conditions:
        return True
    return any(if_unknown if isinstance(each, str) else each for each in conditions)


def _strict_by_default(config: pytest.Config) -> bool:
    for name in ("strict_xfail", "xfail_strict", "strict"):
        with suppress(ValueError):  # Before version 9, pytest knows only the second.
            if (setting := config.getini(name)) is not None:
                return bool(setting)
    return False


def _expects_failure(test: object) -> bool:
    return bool(getattr(test, "__unittest_expecting_failure__", False))


def _is_written_with_keep(test: Any) -> bool:
    """absl loses a mark that stands above its decorator."""
    return any(getattr(getattr(n, "func", n), "attr", None) == KEEP for n in decorators(test))


def _run_for(item: Any) -> list[Any]:
    """The fixtures and hooks that see the case before pytest reads its marks for the last time."""
    named = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    hooks = (item.ihook.pytest_runtest_setup, item.ihook.pytest_runtest_call)
    return [
        *(fixture.func for fixtures in named.values() for fixture in fixtures),
        *(each.function for hook in hooks for each in hook.get_hookimpls()),
    ]


def _adds_a_mark(function: Any, depth: int = _MAX_HELPERS) -> bool:
    """Which mark it adds as the test runs, and to which cases, cannot be known beforehand."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    return type(function) is FunctionType and _calls_an_adder(function, depth)


@lru_cache(maxsize=1024)
def _calls_an_adder(function: FunctionType, depth: int) -> bool:
    names = function.__code__.co_names
    used = [function.__globals__.get(name) for name in names]
    used += [vars(each).get(name) for each in used if type(each) is ModuleType for name in names]
    helpers = (each for each in used if depth and type(each) is FunctionType)
    return not _ADDERS.isdisjoint(names) or any(_adds_a_mark(f, depth - 1) for f in helpers)
