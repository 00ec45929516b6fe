"""Tests that a decorator or a loop has made from one function, each under a name of its own."""

from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

_MAX_DEPTH = 8


def origin(test: Any, name: str) -> str | None:
    """The name of the function that the test `name` was made from, if it was made from one."""
    if type(test) is not FunctionType or test.__code__.co_name == name:
        return None
    names = [function.__code__.co_name for function in _inside(test, _MAX_DEPTH)]
    if name in names:  # It is only decorated.
        return None
    stems = (stem for stem in names if stem.startswith("test") and name.startswith(stem + "_"))
    return max(stems, key=len, default=None)


def _inside(function: FunctionType, depth: int) -> Iterator[FunctionType]:
    yield function
    held = [vars(function).get("__wrapped__")]
    if not held[0]:
        held = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    for inner in held:
        if depth and type(inner) is FunctionType and inner is not function:
            yield from _inside(inner, depth - 1)


def _is_filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def torch_parameters(test: FunctionType) -> Mapping[str, Any] | None:
    """PyTorch's `parametrize` and its device-type tests keep them in a default argument."""
    if test.__code__.co_varnames[:2] == ("self", "param_kwargs") and test.__defaults__:
        return test.__defaults__[0]
    return None
