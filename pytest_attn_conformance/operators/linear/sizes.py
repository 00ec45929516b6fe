"""The sizes of a case, and what they cost. S counts packed sequences, and E their starts."""

from collections.abc import Mapping

import numpy as np

from ...core.call import Sizes
from ...core.operator import Sweep
from ...core.sampling import Sample, some
from ...errors import SetupError
from ...planning.axes import Case
from .declaration import LinearDeclaration

HEADS = {"mha": (3, 3), "gqa": (2, 6), "mqa": (1, 3), "gqa-many": (18, 72)}
BATCHES = {"batched": 2, "batch-of-one": 1, "packed": 5, "batched-many": 70, "packed-many": 70}
NEIGHBOURS = (67, 1, 5, 16)
"""The lengths around the packed sequence that has the case's own, which comes second."""
LARGEST = {"T": 2**16 + 2**10, "B": 2**12, "K": 256, "V": 256}
TOKEN_BYTES = 20_000  # A token takes the oracle as long as filling so much memory.


def of_case(case: Case, declared: object, given: Sizes) -> dict[str, int]:
    (K, V), (N, M) = map(int, case["dims"][5:].split("x")), HEADS[case["heads"]]
    N, M = (2, 2) if case["heads"] == "mha" and K * V > 2048 else (N, M)
    T = given.get("T") or int(case["shape"].split("-")[1])
    size = {"B": BATCHES[case["batch"]], "T": T, "N": N, "M": M, "K": K, "V": V, **given}
    if not case.has("packed"):
        return size
    S = max(size["B"], BATCHES["packed"])
    T = T * S if T < 8 else T if given else T + sum(NEIGHBOURS)
    return size | {"B": 1, "T": T, "S": S, "E": S + 1}


def affordable(row: Mapping[str, str]) -> bool:
    """For the grid of sizes, in which the largest heads get the shorter lengths."""
    size = of_case(Case("", "", {**row, "batch": "batched"}), None, {})
    return size["T"] * size["K"] * size["V"] < 2.2e6


def shape_values(size: Sizes) -> list[str]:
    if size["M"] % size["N"]:
        raise SetupError(f"the {size['N']} key heads do not divide the {size['M']} value heads")
    return ["sized", "mha" if size["M"] == size["N"] else "gqa" if size["N"] > 1 else "mqa"]


def size_values(size: Sizes, declared: LinearDeclaration) -> dict[str, str]:
    batch = "packed" if "S" in size else "batched" if size["B"] > 1 else "batch-of-one"
    return {"shape": f"tokens-{size['T']}", "dims": f"dims-{size['K']}x{size['V']}", "batch": batch}


def sweeps(letter: str, declared: LinearDeclaration) -> list[Sweep]:
    def at(usual: Sizes, n: int) -> Sizes:
        size = {**usual, letter: n}
        if "S" in size:  # B then stands for the sequences, of which none may become empty.
            S = n if letter == "B" else min(size["S"], size["T"])
            size |= {"B": 1, "T": max(size["T"], S), "S": S, "E": S + 1}
        return size

    least = 16 if letter in "KV" else 1
    sizes = range(least, LARGEST[letter] + 1, 8 if least > 1 else 1)
    return [] if declared.dims and letter in "KV" else [Sweep(letter, sizes, at)]


def oracle_bytes(size: Sizes) -> int:
    """It holds few states, but the time for each counts as memory."""
    B, T, M, K, V = (size[letter] for letter in "BTMKV")
    return B * M * (100 * T * (K + V) + K * (K + V) * (T + 100 * size.get("S", 1)))


def run_bytes(size: Sizes) -> int:
    """With a kernel that holds a state for every token, and the oracle of one head."""
    B, T, M, K, V = (size[letter] for letter in "BTMKV")
    kernel = B * M * (40 * T * (K + V) + K * V * (T + 40 * size.get("S", 1)))
    return kernel + oracle_bytes({**size, "B": 1, "M": 1}) + T * TOKEN_BYTES


def sample(size: Sizes, limit: float, whole_groups: bool = False) -> Sample:
    """Some examples and key heads, and the same value heads of each of those."""
    every = {"B": size["B"], "N": size["N"], "G": size["M"] // size["N"]}
    least, count = {"B": 2, "N": 1, "G": every["G"] if whole_groups else 2}, dict(every)
    for a in "BNG":
        while count[a] > least[a] and limit < oracle_bytes(
            {**size, "B": count["B"], "M": count["N"] * count["G"]}
        ):
            count[a] = max(count[a] // 2, least[a])
    # Of two neighbours in a group, at most one can get the right key head by a wrong rule.
    B, N, G = *(some(every[a], count[a]) for a in "BN"), np.arange(count["G"])
    found = {"B": B, "N": N, "M": np.add.outer(N * every["G"], G).ravel()}
    return {a: indices for a, indices in found.items() if len(indices) < size[a]}
