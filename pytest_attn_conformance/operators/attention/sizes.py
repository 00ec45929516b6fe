"""The sizes of an attention case, what they cost, and those that a `paths` case tries."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import lcm

import numpy as np

from ...core.call import Sizes
from ...core.operator import Sweep
from ...core.sampling import Sample, some
from ...errors import SetupError
from ...planning.axes import Case
from . import packing
from .axes import LENGTHS, SHARDINGS
from .declaration import AttentionDeclaration, HeadsDeclaration
from .shapes import HEADS, NEXT_VALUE_DIM, SHAPES, SIZED_SHAPES, shape_name

HUNDREDS = 320  # Of heads times examples: more than any GPU has multiprocessors.
MOST_HEADS = 2 * HUNDREDS  # That any `paths` case tries.
PAST_16_BITS = 2**16 + 2**10
LONGEST_SQUARE = 9216  # Tracing may build a T x S mask in NumPy.
LEAST_ROWS = 32
UNEVEN = (
    "wide-odd|tall-one-key|square-192|wide-under-block|wide-over-block|tall-over-block"
    "|square-over-block"
)


def sizes(case: Case, declaration: AttentionDeclaration, given: Sizes) -> dict[str, int]:
    """All different where the case allows, since equal sizes hide swapped axes."""
    multiple = _multiple(case, declaration)
    nominal = (SHAPES | SIZED_SHAPES).get(case["shape"], SHAPES["wide"])
    T, S = (-(-n // multiple) * multiple for n in nominal)
    if case.has("wide-under-block"):
        T, S = (n - n % multiple for n in SHAPES["wide-under-block"])
    if case.has("square-blocks") and multiple >= T:
        T = S = 2 * multiple
    if case.has("wide-decode"):
        T = 1
    if T == S and not case.has("square"):
        T, S = (T, S + multiple) if case.has("wide") else (T + multiple, S)
    B = 1 if not case.has("batched") else 4 if T * S < 64 * 64 else 2
    N, K = (HEADS | head_counts(declaration))[case["heads"]]
    if case.has("batched+square-equal|gqa-many"):
        B = N if case.has("square-equal") else 2
    if case.has("batched") and case["shape"] in SIZED_SHAPES:
        B = -(-HUNDREDS // N) if case.has("batched-many") else 2
    H = given.get("H") or int(case["head_dim"].rpartition("-")[2])
    size = {"B": B, "T": T, "S": S, "N": N, "K": K, "H": H, "V": value_dim(case, H), **given}
    if not declaration.packed:
        return size
    sequences = given.get("B") or (max(B, packing.SEQUENCES) if case.has("batched") else 1)
    return packing.packed(size, sequences, multiple)


def value_dim(case: Case, H: int) -> int:
    return {
        "value-dim-smaller": max(H // 16 * 8, 1),
        "value-dim-smaller-next": NEXT_VALUE_DIM.get(H, max(H * 3 // 32 * 8, 1)),
        "value-dim-larger": 2 * H,
    }.get(case["value_dim"], H)


def lean(case: Case, size: Sizes) -> Sizes:
    """Fewer heads and examples, where a case is not about their number."""
    if case.has("sharded|square-equal|batched-many"):
        return size
    heads = {"mha": {"N": 3, "K": 3}, "mqa": {"N": 3}}.get(case["heads"], {})
    # With two examples, none has NaN before it, and none has an offset past 2^31.
    many = case.has(f"{LENGTHS}|strides-far") or (case.has("nan-neighbour") and not case.extra)
    return {**size, **heads, "B": size["B"] if many else min(size["B"], 2)}


def derived(size: Sizes, declaration: AttentionDeclaration) -> dict[str, int]:
    return {**size, **(packing.longest(size) if declaration.packed else {})}


def shape_values(size: Sizes) -> list[str]:
    T, S, N, K = (size[letter] for letter in "TSNK")
    if N % K:
        raise SetupError(f"N={N} is not a multiple of K={K}")
    family = "square" if T == S else "wide" if T < S else "tall"
    return [family, head_family(N, K), "batch-of-one" if size["B"] == 1 else "batched"]


def _multiple(case: Case, declaration: AttentionDeclaration) -> int:
    if case.has(f"refused+{UNEVEN}"):
        return 1  # It is these lengths that the function is to refuse.
    is_ring = "sharded-sequence" in declaration.strict  # It splits them in any sharded case.
    if case.has("sharded" if is_ring else "sharded-sequence"):
        # Each device's share is a length that the function takes, and even.
        return SHARDINGS[case["transform"]][1] * lcm(declaration.seq_multiple, 2)
    return declaration.seq_multiple


def head_counts(declaration: HeadsDeclaration) -> dict[str, tuple[int, int]]:
    """The declared ones, by their value on the heads axis."""
    return {f"{head_family(N, K)}-{N}x{K}": (N, K) for N, K in declaration.heads or ()}


def head_family(N: int, K: int) -> str:
    return "mha" if K == N else "mqa" if K == 1 else "gqa"


def affordable(declaration: AttentionDeclaration, row: Mapping[str, str]) -> bool:
    """For the grid of sizes."""
    B, T, S, N, H = map(sizes(Case("", "", row), declaration, {}).__getitem__, "BTSNH")
    # A kernel that takes only whole blocks has no small call.
    limit = 6_000_000 if declaration.seq_multiple >= 64 else 2_200_000
    return limit >= B * N * ((T + S) * H + T * S)


def size_values(size: Sizes, declaration: AttentionDeclaration) -> dict[str, str]:
    size = packing.unpacked(size) if declaration.packed else size
    return {
        "shape": shape_name(size["T"], size["S"]),
        "batch": "batched" if size["B"] > 1 else "batch-of-one",
        **head_values(size, declaration),
    }


def head_values(size: Sizes, declaration: HeadsDeclaration) -> dict[str, str]:
    N, K = size["N"], size["K"]
    heads = head_family(N, K)
    if declaration.heads:
        heads += f"-{N}x{K}"
    elif heads == "gqa" and N > 8 * K:
        heads = "gqa-many"
    return {"head_dim": f"head-dim-{size['H']}", "heads": heads}


def sweeps(letter: str, declaration: AttentionDeclaration) -> list[Sweep]:
    def when_packed(sweep: Sweep, usual: Sizes, n: int) -> Sizes:
        sequences = n if letter == "B" else usual["C"] - 1
        dense = sweep.at(packing.unpacked(usual), n)
        return packing.packed(dense, sequences, declaration.seq_multiple)

    dense = _dense_sweeps(letter, declaration)
    return [replace(s, at=partial(when_packed, s)) for s in dense] if declaration.packed else dense


def _dense_sweeps(letter: str, declaration: AttentionDeclaration) -> list[Sweep]:
    step = declaration.seq_multiple

    def sweep(label: str, allowed: range | list[int], letters: str) -> Sweep:
        return Sweep(label, allowed, lambda usual, n: few(usual) | dict.fromkeys(letters, n))

    def few(usual: Sizes) -> dict[str, int]:
        return _few(usual) | {a: usual[a] for a in "NK" if declaration.heads}

    def with_heads(usual: Sizes, K: int, G: int) -> Sizes:
        return _few(usual) | {"K": K, "N": K * G}

    if (letter in "NG" and declaration.heads) or (letter == "T" and declaration.decode_only):
        return []
    lengths = range(step, PAST_16_BITS + 1, step)
    return {
        "B": [sweep("B", range(1, PAST_16_BITS + 1), "B")],
        "T": [sweep("T", lengths, "T"), sweep("T=S", lengths[: LONGEST_SQUARE // step], "TS")],
        "S": [sweep("S", lengths, "S")],
        "N": [
            Sweep(
                "K", range(1, HUNDREDS + 1), lambda u, K: with_heads(u, K, min(u["N"] // u["K"], 2))
            )
        ],
        "G": [Sweep("G", range(1, 161), lambda u, G: with_heads(u, min(u["K"], 2), G))],
        "H": [sweep("H", sorted(declaration.head_dims or range(16, 257, 8)), "HV")],
    }[letter]


def _few(usual: Sizes) -> dict[str, int]:
    """At most two examples, two key heads, and two query heads for each."""
    K = min(usual["K"], 2)
    return {**usual, "B": min(usual["B"], 2), "K": K, "N": K * min(usual["N"] // usual["K"], 2)}


def run_bytes(size: Sizes) -> int:
    B, T, S, N, K, H = (size[letter] for letter in "BTSNKH")
    return B * (64 * (T * N + S * K) * H + 16 * N * T * S)


def oracle_bytes(size: Sizes) -> int:
    B, T, S, N, H = (size[letter] for letter in "BTSNH")
    return 8 * B * N * (14 * T * S + 24 * (T + S) * H)  # So many arrays are alive at once.


def sample(size: Sizes, limit: float) -> Sample:
    """Fewer queries first, then fewer examples, then fewer key heads with their groups."""
    count, G = dict(size), size["N"] // size["K"]
    for letter, least in (("T", LEAST_ROWS), ("B", 4), ("K", 2)):
        while oracle_bytes(count | {"N": count["K"] * G}) > limit and count[letter] > least:
            count[letter] = max(count[letter] // 2, least)
    chosen = {a: some(size[a], count[a]) for a in "TBK" if count[a] < size[a]}
    if "K" in chosen:
        chosen["N"] = (chosen["K"][:, None] * G + np.arange(G)).ravel()
    return chosen
