"""The record that says which values may meet in one row."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Constraint:
    """A row is valid when `allows(*(row[axis] for axis in scope))` is true.

    Axes and values are both indices. Keep the scope small: every combination in it is tried.
    """

    scope: tuple[int, ...]
    allows: Callable[..., bool]
