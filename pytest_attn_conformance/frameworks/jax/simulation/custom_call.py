"""A custom call as the vendor's library sees it, and the ways in which a model turns one down."""

from dataclasses import dataclass
from typing import Any

from ....errors import CannotRun, NotModelled


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class CustomCall:
    target: str
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    config: dict[str, Any]


class Refused(ValueError):
    """cuDNN would not take this call."""


def require(condition: object, why: str) -> None:
    if not condition:
        raise Refused(f"the model of cuDNN refuses this call: {why}")


def require_tensors(what: str, got: tuple[Tensor, ...], want: list[Tensor]) -> None:
    listed = [", ".join(map(str, tensors)) for tensors in (got, want)]
    require(list(got) == want, f"its {what} are ({listed[0]}), not ({listed[1]})")


def not_modelled(feature: str) -> NotModelled:
    return NotModelled(f"the model of cuDNN does not cover {feature}; run this on a GPU")


LEFT_OPEN = "no source says what cuDNN gives for "


def left_open(feature: str) -> CannotRun:
    """cuDNN takes the call, so all can be checked but its values."""
    return CannotRun(LEFT_OPEN + feature)
