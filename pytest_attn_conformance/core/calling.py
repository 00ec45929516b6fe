"""Calls a function by its own names and in its own layout. It is pasted into scripts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .result_types import WrongResult


@dataclass(frozen=True)
class Calling:
    """From the contract's names to the function's."""

    positional: tuple[str, ...]
    results: tuple[str, ...] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)
    omitted: tuple[str, ...] = ()
    """The keywords that the function does not take."""
    own: Mapping[str, Any] = field(default_factory=dict)
    """The function's own keywords, with this case's values."""
    swapped: Mapping[str, int] = field(default_factory=dict)
    """For an array or a result, the first of two neighbouring axes that it has swapped."""
    usual: Mapping[str, Any] = field(default_factory=dict)
    """What is passed for a keyword that a call lacks."""

    def swap(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """From the contract's layout to the function's, or back."""
        found = dict(arrays)
        for name, axis in self.swapped.items():
            if getattr(found.get(name), "ndim", 0) >= -axis:
                found[name] = found[name].swapaxes(axis, axis + 1)
        return found

    def swapped_in(self, name: str) -> int:
        """For a result or a gradient, the first of the two axes, or else 0."""
        return self.swapped.get(name if name in self.results else name[1:], 0)


@dataclass(frozen=True)
class Transformation:
    """All that an executor needs to transform the function and to place its arguments."""

    name: str
    mapped_shape: tuple[int, ...]
    in_axes: Mapping[str, int | None]
    differentiable: tuple[str, ...]
    results: Mapping[str, tuple[tuple[int, ...], tuple[str, ...]]]
    """Each one's shape, and the dtypes that it may have."""
    flowing: tuple[str, ...]
    """The results that get a cotangent."""
    weak: tuple[str, ...]
    seeds: tuple[str, ...]
    parts: int
    """Over how many devices the arrays are split."""
    split: Mapping[str, int]
    """The axis of each array that is."""


def invoke(
    function: Callable[..., Any],
    arrays: Mapping[str, Any],
    options: Mapping[str, Any],
    calling: Calling,
) -> dict[str, Any]:
    """The arrays are in the function's layout, and the results come back in the contract's."""
    keywords = {**calling.usual, **arrays, **options}

    def operand(name: str) -> Any:
        """Arrays that are numbered, as in `name_0`, go as one list."""
        parts: list[Any] = []
        while f"{name}_{len(parts)}" in keywords:
            parts.append(keywords.pop(f"{name}_{len(parts)}"))
        return parts or keywords.pop(name)

    operands = [operand(name) for name in calling.positional]
    spelt = {
        calling.spellings.get(k, k): v for k, v in keywords.items() if k not in calling.omitted
    }
    return calling.swap(by_name(function(*operands, **spelt, **calling.own), calling.results))


def by_name(returned: Any, names: Sequence[str]) -> dict[str, Any]:
    """A lone array is the first result, and the others are then None."""
    if len(names) == 1 or not isinstance(returned, tuple | list):
        return dict.fromkeys(names) | {names[0]: returned}
    parts = list(returned)
    if 1 < len(parts) < len(names) and isinstance(parts[0], tuple | list):
        parts[:1] = parts[0]
    if len(parts) == len(names) + 1 and parts[-1] is None:  # In place of an array that was None.
        parts.pop()
    if len(parts) != len(names):
        got = f"{len(parts)} result{'s' * (len(parts) != 1)}"
        raise WrongResult("shape", f"it returns {got}, want ({', '.join(names)})")
    return dict(zip(names, parts, strict=True))
