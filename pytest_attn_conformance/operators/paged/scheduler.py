"""Batches as a scheduler makes them: how many queries and keys each sequence has."""

from dataclasses import dataclass

import numpy as np

from ...core.call import Sizes
from .axes import RANDOM

# A letter for each sequence in turn: a fresh prompt, a chunk over a cached prefix, a decode step,
# a few speculative tokens, empty, or idle with keys in the cache.
MIXTURE = "cdpsdpd"
ROLES = {
    "only-decode": "d",
    "only-prompts": "p",
    "only-chunks": "c",
    "only-drafts": "s",
    "only-drafts-uneven": "s",
    "one-long-prompt": "dpddddddddd",
    "empty-sequences": "eceedpd",
    "empty-sequences-last": "d",
    "empty-sequences-cached": "dicidpi",
    "empty-sequences-only": "ei",
    "shared-prefix": "cddsdpd",
    "shared-prefix-all": "dcds",
    "generation": "p",
}
UNPADDED = ("only-prompts", "one-long-prompt", "last-page-full", *RANDOM[::2])
LAST_PAGE = {"last-page-full": 0, "last-page-one": 1, "last-page-short": -1}
DECODE_STEPS = 17


@dataclass(frozen=True)
class Batch:
    queries: np.ndarray
    lengths: np.ndarray

    @property
    def cached(self) -> np.ndarray:
        return self.lengths - self.queries


def batches(
    name: str, size: Sizes, window: int, most: int, stream: np.random.RandomState
) -> list[Batch]:
    """One batch, or for a generation one for each step. No sequence has over `most` queries."""
    B, room = size["B"], size["M"] * size["L"]
    roles = np.resize(list(ROLES.get(name, MIXTURE)), B)
    if name in RANDOM:
        roles = stream.choice(list(MIXTURE), B)
    if name == "empty-sequences-last":
        roles[B - B // 3 - (B == 2) :] = "e"
    queries = np.minimum(_queries(name, roles, size["Q"], stream), min(room, most))
    if name != "generation":
        lengths = _lengths(name, roles, queries, room, size["L"], window, stream)
        return [Batch(queries, np.where(roles == "e", 0, lengths.clip(queries, room)))]
    chunk, one = queries.clip(1, max((room - DECODE_STEPS) // 3, 1)), np.ones(B, int)
    steps = [chunk, chunk, np.where(np.arange(B) % 2, chunk, one), *[one] * DECODE_STEPS]
    return [b for b in map(Batch, steps, np.cumsum(steps, axis=0)) if b.lengths.max() <= room]


def _queries(name: str, roles: np.ndarray, Q: int, stream: np.random.RandomState) -> np.ndarray:
    """Each sequence that runs gets one. Drafts get a few more, and prompts share what is left."""
    B, queries = len(roles), _within(Q, np.isin(roles, list("pcds")))
    drafts = np.full(B, min(Q // B - 1, 3)) if name == "only-drafts" else stream.randint(1, 6, B)
    queries += _within(Q - queries.sum(), drafts.clip(0) * (roles == "s"))
    left = Q - queries.sum()
    left -= 0 if name in UNPADDED else -(-left // 10)
    shares = np.cumsum(np.isin(roles, list("pc")) * stream.uniform(0.1, 1, B) ** 2)
    if shares[-1]:
        queries += np.diff((left * shares / shares[-1]).round().astype(int), prepend=0)
    return queries


def _within(budget: int, wanted: np.ndarray) -> np.ndarray:
    """First come, first served."""
    return np.diff(np.cumsum(wanted).clip(max=budget), prepend=0)


def _lengths(
    name: str,
    roles: np.ndarray,
    queries: np.ndarray,
    room: int,
    L: int,
    window: int,
    stream: np.random.RandomState,
) -> np.ndarray:
    """Spread evenly over the room of a table, unless the input is about lengths."""
    B, b = len(roles), np.arange(len(roles))
    rank = stream.permutation(B) if name in RANDOM else np.r_[B - 1, stream.permutation(B - 1)]
    share = (rank + stream.uniform(0.5 * (rank == B - 1), 1)) / B
    cached = np.where(roles == "p", 0, 1 + (share * (room - queries - 1)).astype(int))
    if name in LAST_PAGE:
        pages = -(-(cached + queries) // L) - (name == "last-page-one")
        lengths = pages * L + LAST_PAGE[name]
        return lengths + L * (lengths < queries)
    if name == "block-lengths":
        return 2 ** np.log2((cached + queries).clip(1)).astype(int) + np.resize([0, 1, -1], B)
    if name == "equal-lengths":
        return np.full(B, cached[0] + queries[0])
    if name == "short-beside-long":
        cached = np.where(b == min(B - 1, 1), room, b % 3)
    if name == "lengths-at-the-window":
        # The first key that a sequence's first query sees.
        cached = window + np.resize([L, 1, 0, L - 1, 64, -1, 63], B)
    if name.startswith("shared-prefix"):
        cached = np.where(roles == "p", 0, cached.clip(L))
        cached -= cached % L * (b % 2 == 0)  # A prefix cache hands out whole pages.
    return cached + queries
