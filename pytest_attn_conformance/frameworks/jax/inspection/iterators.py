"""Stand-ins for Python's own iterators, which cannot be wound back once a step has used them."""

import copy
import functools
import warnings
from collections.abc import Iterator
from typing import Any

from ....errors import SetupError

_NO_COPY = (
    "the step draws from a {}, and the kernel check could not put back what it takes. Pass the "
    "batch or the key itself"
)


class StandIn:
    """It draws from a copy, which it makes only if the step asks for an item."""

    def __init__(self, original: Iterator[Any]) -> None:
        self._original = original

    @functools.cached_property
    def _copy(self) -> Any:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return copy.deepcopy(self._original)
        except TypeError:
            raise SetupError(_NO_COPY.format(type(self._original).__name__)) from None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._copy)

    def send(self, value: Any) -> Any:
        return self._copy.send(value)


def is_iterator(value: Any) -> bool:
    return issubclass(type(value), Iterator)


def stand_in(value: Any) -> Any:
    """What holds one and cannot be changed is rebuilt. Any other value stays itself."""
    if (kind := type(value)) is tuple:
        replaced = tuple(map(stand_in, value))
        return value if all(a is b for a, b in zip(value, replaced, strict=True)) else replaced
    if kind is functools.partial and (args := stand_in(value.args)) is not value.args:
        return functools.partial(value.func, *args, **value.keywords)
    built_in = kind.__module__ in ("builtins", "itertools")
    return StandIn(value) if built_in and is_iterator(value) else value
