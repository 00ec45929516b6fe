"""Variants that go by head and position: a user's own, and those of the contract that fit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ...errors import SetupError
from ...frames import describe

Rule = Callable[[Any, np.ndarray, np.ndarray, np.ndarray], Any]
_KINDS = {"sees": ("b", "booleans"), "bias": ("iuf", "numbers")}
HIDING = -1e6
"""A bias this low is a mask. Beside it, float32 would keep next to nothing of a logit."""


@dataclass(frozen=True)
class Option:
    """A keyword of your function that changes the answer, and is absent by default.

        Option([2, 3], sees=lambda step, head, query, key: (query - key) % step == 0)

    Each callable gets a value, and NumPy integer arrays that broadcast: the query's head, and the
    positions of query and key in their own sequence, after any alignment.

    Args:
        values: Those to pass: numbers, strings, booleans or tuples of them.
        sees: Gives booleans. A query sees a key only where they are true.
        bias: Gives what is added to each logit, after the scale and any softcap.
    """

    values: Sequence[Any]
    _: KW_ONLY
    sees: Rule | None = None
    bias: Rule | None = None


BUILT_IN = {
    "alibi_slopes": Option((), bias=lambda slopes, head, i, j: -slopes[head] * abs(i - j)),
    "attention_chunk": Option((), sees=lambda chunk, head, i, j: i // chunk == j // chunk),
}


@dataclass(frozen=True)
class Applied:
    """An option with the value that one call passes."""

    name: str
    option: Option
    value: Any

    def __str__(self) -> str:
        return f"the option {self.name}={self.value!r}"

    def evaluate(self, rule: str, *indices: np.ndarray) -> np.ndarray:
        """`indices` are those of the heads, the queries and the keys."""
        shape, (kinds, wanted) = np.broadcast_shapes(*(x.shape for x in indices)), _KINDS[rule]
        try:
            with np.errstate(all="ignore"):  # It may well be undefined where no key is seen.
                copies = (x.astype(np.int64) for x in indices)
                found = np.asarray(getattr(self.option, rule)(self.value, *copies))
        except Exception as error:
            raise SetupError(
                f"{self}: {rule}(value, head, query, key) raised {describe(error)}. It got arrays, "
                f"with heads up to {indices[0].max()} and keys up to {indices[2].max(initial=0):,}"
            ) from None
        sizes = zip(found.shape[::-1], shape[::-1], strict=False)
        if found.ndim > len(shape) or any(got not in (1, want) for got, want in sizes):
            raise SetupError(
                f"{self}: {rule} returns the shape {found.shape}, want one that broadcasts to "
                f"{shape}, as its arguments do"
            )
        if found.dtype.kind not in kinds:
            raise SetupError(f"{self}: {rule} returns {found.dtype.name}, want {wanted}")
        return found


def applied(own: Mapping[str, Option], arguments: Mapping[str, Any]) -> Iterator[Applied]:
    """Those that a call passes, given its arrays and options."""
    for name, option in {**BUILT_IN, **own}.items():
        if name in arguments:
            yield Applied(name, option, arguments[name])


def effect(
    options: Sequence[Applied], seen: np.ndarray, *indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """What is still seen, and what is added to the logits, if anything."""
    for one in (one for one in options if one.option.sees):
        seen = seen & one.evaluate("sees", *indices)
    biases = {one.name: one.evaluate("bias", *indices) for one in options if one.option.bias}
    for name, bias in biases.items():
        if (seen & ~(bias < np.inf)).any():
            raise SetupError(
                f"the option {name}: bias returns NaN or +inf for a key that is seen. If it is for "
                "causal calls only, declare the others unsupported"
            )
        seen = seen & (bias > HIDING)
    finite = [np.where((bias > HIDING) & (bias < np.inf), bias, 0.0) for bias in biases.values()]
    return seen, sum(finite, np.zeros(())) if finite else None
