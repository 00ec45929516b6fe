"""Dropout. Its mask is the implementation's own, so it is read back and then held to account.

With one-hot values the output is the matrix of probabilities, whose zeros are the dropped ones.
The oracle then uses that mask, so the gradients pass only if the backward pass used it too.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.call import Call, Rerun
from ...core.findings import Finding
from .calls import batched, plain
from .inputs import BLOCK
from .keys_seen import weights
from .oracle import solve

SIGMAS = 6.0  # A fair mask is this far from its expectation about once in 500 million.
READABLE = 1e-3  # A smaller probability might underflow, and look dropped.

# Steps along [B,N,T,S] at which a faulty mask may repeat. The first one that is not 0 is positive.
NEIGHBOURS = {
    "example": (1, 0, 0, 0),
    "head": (0, 1, 0, 0),
    "query": (0, 0, 1, 0),
    "key position": (0, 0, 0, 1),
    "block of queries": (0, 0, BLOCK, 0),
    "block of keys": (0, 0, 0, BLOCK),
    # A seed or a counter that is a sum of two indices.
    "example's previous head": (1, -1, 0, 0),
    "head's previous query": (0, 1, -1, 0),
    "query's previous key position": (0, 0, 1, -1),
}


def read_back(calls: Sequence[Call], run: Rerun) -> tuple[list[Call], list[Finding]]:
    rate = calls[0].options["dropout_rate"]
    keeps = _read_masks(calls, run)
    rekeyed = [
        c.with_arrays(dropout_rng=np.asarray(c.arrays["dropout_rng"] + 2**20)) for c in calls
    ]
    part = plain(calls[0])
    arrays, cotangent = batched(part)
    readable = solve(arrays, part.options, cotangent, part.reading).probs > READABLE
    texts = _statistics(keeps[0], _read_masks(rekeyed, run)[0], readable, rate)
    with_masks = [call.with_reading(keep=keep) for call, keep in zip(calls, keeps, strict=True)]
    return with_masks, [Finding("values", text) for text in texts]


def _read_masks(calls: Sequence[Call], run: Rerun) -> list[np.ndarray]:
    return [found != 0 for found in weights(calls, run)]


def _statistics(
    keep: np.ndarray, other_key: np.ndarray, readable: np.ndarray, rate: float
) -> Iterator[str]:
    def implausible(events: np.ndarray, chance: float) -> bool:
        # The added count keeps small samples, whose tails are not normal, on the safe side.
        allowed = SIGMAS * (events.size * chance * (1 - chance)) ** 0.5 + SIGMAS
        return bool(abs(events.sum() - events.size * chance) > allowed)

    dropped = ~keep[readable]
    # FlashAttention compares a random byte, and so rounds the rate up to its next step.
    by_byte = np.ceil(rate * 256) / 256
    if implausible(dropped, rate) and implausible(dropped, by_byte):
        got, want = _percent(dropped.mean()), _percent(rate)
        yield f"dropout drops {got} of {dropped.size:,} weights, want {want}"
        return
    agreements = {"another key": (keep == other_key)[readable]}
    for name, steps in NEIGHBOURS.items():
        here, there = _pairs(keep.shape, steps)
        both = readable[here] & readable[there]
        agreements[f"the next {name}"] = (keep[here] == keep[there])[both]
    rate = min(rate, by_byte, key=lambda x: abs(x - dropped.sum() / max(dropped.size, 1)))
    chance = rate**2 + (1 - rate) ** 2
    for name, agree in agreements.items():
        if implausible(agree, chance):
            got, want = _percent(agree.mean()), _percent(chance)
            yield (
                f"the dropout mask agrees with that of {name} in {got} of {agree.size:,} places; "
                f"independent masks agree in {want}"
            )


def _pairs(shape: Sequence[int], steps: Sequence[int]) -> tuple[Any, Any]:
    """Indices of weights and of their neighbours. None is in two pairs, so each is independent."""
    here = [
        np.arange(max(-step, 0), n - max(step, 0)) for n, step in zip(shape, steps, strict=True)
    ]
    first = next(axis for axis, step in enumerate(steps) if step)
    here[first] = here[first][here[first] // steps[first] % 2 == 0]
    return np.ix_(*here), np.ix_(*(i + step for i, step in zip(here, steps, strict=True)))


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
