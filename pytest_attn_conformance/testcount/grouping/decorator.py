"""`grouped`: parametrize a test with a covering array instead of the full product."""

import functools
import inspect
import re
import unittest
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from ...errors import SetupError
from .grid import Choice, GridAxis, plan_cases, read_axes
from .labels import distinct

Predicate = Callable[..., object]


@dataclass(frozen=True)
class Grouping:
    """Left on a test as `attn_grouping`, so that the audit need not infer its axes."""

    axes: tuple[tuple[str, ...], ...]
    strength: int


def grouped(
    *linked: Iterable[Mapping[str, Any]] | Mapping[Any, Iterable[Any]],
    strength: int = 2,
    constraints: Predicate | Sequence[Predicate] = (),
    include: Sequence[Mapping[str, Any]] = (),
    indirect: Sequence[str] = (),
    **axes: Iterable[Any],
) -> Callable[[Callable[..., Any]], Any]:
    """Run a test on few cases that together hold every combination of `strength` values.

    Works on pytest functions and methods, and on methods of a unittest or absl `TestCase`.

    Args:
        *linked: Parameters that vary together, as absl spells them, `[dict(a=1, b=2), ...]`, or as
            pytest does, `{"a,b": [(1, 2), ...]}`.
        strength: 2 covers every pair of values, 3 every triple.
        constraints: Functions that take parameters by name and say whether they may meet.
        include: Cases that must be there. A parameter left out gets its first valid value.
        indirect: Parameters to pass to the fixtures of the same names.
        **axes: Each parameter's values, which may be `pytest.param`s.
    """
    __tracebackhide__ = True
    try:
        if type(strength) is not int:
            raise SetupError(
                f"strength must be an integer, not {strength!r}. "
                'For a parameter of that name, write grouped({"strength": [...]})'
            )
        grid = read_axes(linked, axes)
        predicates = list(constraints) if isinstance(constraints, Iterable) else [constraints]
        required = [include] if isinstance(include, Mapping) else include
        cases = plan_cases(grid, strength, predicates, required)
    except SetupError as error:
        raise SetupError(f"grouped: {error}") from None
    _warn_of_unused(grid, cases)
    grouping = Grouping(tuple(tuple(axis[0].arguments) for axis in grid), strength)

    def decorate(test: Any) -> Any:
        if isinstance(test, _Method):
            raise SetupError("grouped: a method takes one @grouped; give it all the axes")
        if isinstance(test, type):
            raise SetupError(f"grouped: decorate the methods of {test.__name__}, not the class")
        test.attn_grouping = grouping
        if next(iter(inspect.signature(test).parameters), None) == "self":
            return _Method(test, cases, indirect)
        return _parametrize(cases, indirect)(test)

    return decorate


def _warn_of_unused(grid: Sequence[GridAxis], cases: Sequence[Choice]) -> None:
    """A misspelt value in a constraint can rule another one out altogether."""

    def held(choice: Choice, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(id(choice.arguments[name]) for name in names)

    for axis in grid:
        names = list(axis[0].arguments)
        used = {held(case, names) for case in cases}
        if unused := [choice.id for choice in axis if held(choice, names) not in used]:
            text = f"grouped: the constraints leave no case with {' or '.join(unused)}"
            warnings.warn(text, stacklevel=3)


def _parametrize(cases: Sequence[Choice], indirect: Sequence[str]) -> pytest.MarkDecorator:
    names = list(cases[0].arguments)
    rows = [
        pytest.param(*(case.arguments[name] for name in names), id=case.id, marks=case.marks)
        for case in cases
    ]
    return pytest.mark.parametrize(names, rows, indirect=list(indirect))


class _Method:
    """Stands for a method until its class exists: a `TestCase` ignores `parametrize` marks."""

    def __init__(
        self, test: Callable[..., Any], cases: Sequence[Choice], indirect: Sequence[str]
    ) -> None:
        functools.update_wrapper(self, test)
        self._attn_plan = test, cases, indirect
        # A decorator above may hide this object from the class, but it copies the marks.
        self._attn_mark = _parametrize(cases, indirect).mark
        self.pytestmark = [*getattr(test, "pytestmark", ()), self._attn_mark]

    def __call__(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(instance, unittest.TestCase):
            raise SetupError("grouped: in a TestCase, put @grouped above the other decorators")
        return self._attn_plan[0](instance, *args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        test, cases, indirect = self._attn_plan
        attributes = {
            key: value
            for key, value in vars(self).items()
            if key not in (*functools.WRAPPER_ASSIGNMENTS, "__wrapped__")
            and not key.startswith("_attn_")
        }
        if not issubclass(owner, unittest.TestCase):
            plain = _bind(test, None)
            vars(plain).update(attributes)
            setattr(owner, name, plain)
            return
        if indirect:
            raise SetupError("grouped: a TestCase has no fixtures to pass indirect parameters to")
        delattr(owner, name)
        marks = [mark for mark in self.pytestmark if mark is not self._attn_mark]
        # Runners split a test's name at dots, so it has to be an identifier.
        words = (re.sub(r"\W+", "_", case.id.replace("=-", "=m")).strip("_") for case in cases)
        for case, suffix in zip(cases, distinct(words, "_"), strict=True):
            method = _bind(test, case.arguments)
            vars(method).update(attributes, attn_case=(name, case.arguments))
            method.pytestmark = [*marks, *(getattr(mark, "mark", mark) for mark in case.marks)]
            method.__name__ = f"{name}_{suffix}"
            if method.__name__ in vars(owner):
                raise SetupError(f"grouped: {owner.__name__} already has {method.__name__}")
            setattr(owner, method.__name__, method)


def _bind(test: Callable[..., Any], arguments: Mapping[str, Any] | None) -> Any:
    """With no arguments of its own, the method gets them from pytest's marks."""

    def method(self: object, *args: Any, **given: Any) -> Any:
        if arguments is None and isinstance(self, unittest.TestCase):
            raise SetupError("grouped: use it in the TestCase itself, and not in a plain mixin")
        return test(self, *args, **given, **(arguments or {}))

    async def coroutine(self: object, *args: Any, **given: Any) -> Any:
        return await method(self, *args, **given)

    return functools.wraps(test)(coroutine if inspect.iscoroutinefunction(test) else method)
