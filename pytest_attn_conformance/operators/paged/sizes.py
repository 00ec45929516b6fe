"""The sizes of a paged case, what they cost, and those that a `paths` case tries."""

from collections.abc import Iterable, Mapping

from ...core.call import Sizes
from ...core.operator import Sweep
from ...core.sampling import Sample, some
from ...errors import SetupError
from ...planning.axes import Case
from ..attention.sizes import (
    LEAST_ROWS,
    PAST_16_BITS,
    head_counts,
    head_family,
    head_values,
    value_dim,
)
from . import latent
from .axes import HEADS, SHAPES, SIZED_SHAPES, shape_name
from .declaration import PagedDeclaration

SPARE_PAGES = 3


def sizes(case: Case, declaration: PagedDeclaration, given: Sizes) -> dict[str, int]:
    B, Q, S = (SHAPES | SIZED_SHAPES | latent.SHAPES).get(case["shape"], SHAPES["ragged"])
    N, K = (HEADS | latent.HEADS | head_counts(declaration))[case["heads"]]
    L, H = (int(case[axis].rpartition("-")[2]) for axis in ("page", "head_dim"))
    least_pages = 2 if B > 32 else 3
    size = {"B": B, "Q": Q, "S": max(S, least_pages * L), "L": L, "N": N, "K": K, "H": H, **given}
    if not declaration.latent:
        return size | ({"V": value_dim(case, size["H"])} if case.has("value-dim") else {})
    if size["K"] != 1 or size["H"] not in declaration.value_dims:
        raise SetupError("a shape of a latent cache has K=1, and one of the H that latent declares")
    return size | {"V": declaration.value_dims[size["H"]]}


def derived(size: Sizes, declaration: object = None) -> dict[str, int]:
    """With the table's width M, the pages P and the starts C."""
    M = -(-size["S"] // size["L"])
    return {**size, "M": M, "P": size["B"] * M + SPARE_PAGES, "C": size["B"] + 1}


def affordable(declaration: PagedDeclaration, row: Mapping[str, str]) -> bool:
    """For the grid of sizes."""
    B, Q, S, N, K, H = map(sizes(Case("", "", row), declaration, {}).__getitem__, "BQSNKH")
    if declaration.latent:  # Its one cache serves all heads, and a real model's call is no smaller.
        return B * S * H + Q * N * S <= 6_000_000
    return B * S * (K + N // 8) * H + Q * N * S <= 3_000_000


def shape_values(size: Sizes) -> list[str]:
    if size["N"] % size["K"]:
        raise SetupError(f"N={size['N']} is not a multiple of K={size['K']}")
    if size["Q"] < size["B"]:
        raise SetupError(f"Q={size['Q']} rows are too few for B={size['B']} sequences")
    family = "decode" if size["Q"] == size["B"] else "ragged"
    heads = head_family(size["N"], size["K"])
    return [family, heads, f"?page-{size['L']}", f"?head-dim-{size['H']}"]


def size_values(size: Sizes, declaration: PagedDeclaration) -> dict[str, str]:
    shape = shape_name(size["B"], size["Q"], size["S"])
    return {"shape": shape, "page": f"page-{size['L']}", **head_values(size, declaration)}


def sweeps(letter: str, declaration: PagedDeclaration) -> list[Sweep]:
    def along(letter: str, allowed: Iterable[int]) -> list[Sweep]:
        return [Sweep(letter, sorted(allowed), lambda usual, n: {**usual, letter: n})]

    def with_sequences(usual: Sizes, B: int) -> Sizes:
        S = min(usual["S"], 2 * usual["L"]) if B > 64 else usual["S"]
        return {**usual, "B": B, "Q": B + usual["Q"] - usual["B"], "S": S}

    def with_rows(usual: Sizes, Q: int) -> Sizes:
        return {**usual, "B": min(Q, 2), "Q": Q, "S": max(usual["S"], min(Q, 4096))}

    def with_keys(usual: Sizes, S: int) -> Sizes:
        return {**usual, "B": 2, "Q": 2 if usual["Q"] == usual["B"] else usual["Q"], "S": S}

    def with_page(usual: Sizes, L: int) -> Sizes:
        return {**usual, "L": L, "S": max(usual["S"], 3 * L)}

    def with_group(usual: Sizes, G: int) -> Sizes:
        return {**usual, "N": usual["K"] * G}

    counts = range(1, PAST_16_BITS + 1)
    return {
        "B": [Sweep("B", range(1, 4200), with_sequences)],
        "Q": [] if declaration.decode_only else [Sweep("Q", counts, with_rows)],
        "S": [Sweep("S", counts, with_keys)],
        "L": [Sweep("L", sorted(declaration.page_sizes or range(1, 1100)), with_page)],
        "G": [] if declaration.heads else [Sweep("G", range(1, 161), with_group)],
        "H": [] if declaration.latent else along("H", declaration.head_dims or range(16, 257, 8)),
    }[letter]


def run_bytes(size: Sizes) -> int:
    B, Q, S, N, K, H = (size[letter] for letter in "BQSNKH")
    return 64 * (Q * N + B * S * K) * H + 16 * N * Q * S


def oracle_bytes(size: Sizes) -> int:
    """It takes one sequence at a time, which may own nearly all rows."""
    rows = max(size["Q"] - size["B"], 1)
    return size["S"] * (64 * size["N"] * rows + 48 * size["K"] * size["H"])


def sample(size: Sizes, limit: float) -> Sample:
    rows = max(int(min(limit / (64 * size["N"] * size["S"]), size["Q"])), LEAST_ROWS)
    return {"Q": some(size["Q"], rows)} if rows < size["Q"] - size["B"] else {}
