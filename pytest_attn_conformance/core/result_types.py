"""The check of a result's shape and dtype. It is pasted into scripts, so it stands alone."""

from collections.abc import Sequence
from typing import Any


class WrongResult(Exception):
    """A result that cannot be differentiated or compared. Its arguments are a kind and a text."""


def type_fault(
    name: str, result: Any, shape: tuple[int, ...], dtypes: Sequence[str], swapped: int = 0
) -> tuple[str, str] | None:
    """Its kind and text. The function sees the axis `swapped` and the next the other way round."""

    def theirs(shape: Sequence[int]) -> list[int]:
        sizes = list(shape)
        if 0 < -swapped <= len(sizes):
            sizes[swapped], sizes[swapped + 1] = sizes[swapped + 1], sizes[swapped]
        return sizes

    want = " or ".join(f"{dtype}{theirs(shape)}" for dtype in dtypes)
    if not hasattr(result, "shape"):
        got = "missing" if result is None else f"a {type(result).__name__}"
        return "shape", f"{name} is {got}, want an array {want}"
    dtype = str(result.dtype).rpartition(".")[2]
    if result.shape == shape and dtype in dtypes:
        return None
    kind = "shape" if result.shape != shape else "dtype"
    return kind, f"{name} is {dtype}{theirs(result.shape)}, want {want}"


def require_usable(
    name: str,
    result: Any,
    shape: tuple[int, ...],
    dtypes: Sequence[str],
    differentiated: bool,
    swapped: int,
) -> None:
    """Raise only if the calls cannot go on with this result. The rest is for the judge."""
    if differentiated:
        usable = getattr(result, "shape", None) == shape and "float" in str(result.dtype)
    else:
        usable = result is None or hasattr(result, "shape")
    if not usable and (fault := type_fault(name, result, shape, dtypes, swapped)):
        raise WrongResult(*fault)
