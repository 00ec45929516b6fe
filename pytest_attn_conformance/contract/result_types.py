"""The check of a result's shape and dtype. It is pasted into scripts, so it stands alone."""

from collections.abc import Sequence
from typing import Any


class WrongResult(Exception):
    """A result that cannot be differentiated or compared. Its arguments are a kind and a text."""


def require_type(name: str, result: Any, shape: tuple[int, ...], dtypes: Sequence[str]) -> None:
    want = " or ".join(f"{dtype}{list(shape)}" for dtype in dtypes)
    if not hasattr(result, "shape"):
        got = "missing" if result is None else f"a {type(result).__name__}"
        raise WrongResult("shape", f"{name} is {got}, want an array {want}")
    dtype = str(result.dtype).removeprefix("torch.")
    if result.shape != shape or dtype not in dtypes:
        kind = "shape" if result.shape != shape else "dtype"
        raise WrongResult(kind, f"{name} is {dtype}{list(result.shape)}, want {want}")
