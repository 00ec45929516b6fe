"""Known ways to misread the contract, and where in its chunks a call first goes wrong."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from ...core.call import Arrays, Call
from ...core.operator import Symptoms
from .answers import Reading
from .declaration import CONTRACT
from .oracle import dot, step


def _no_logarithm(S: np.ndarray, x: Arrays) -> tuple[np.ndarray, ...]:
    return step(x["log_decay"] * S, {**x, "log_decay": np.zeros(())})


def _decay_last(S: np.ndarray, x: Arrays) -> tuple[np.ndarray, ...]:
    S, D, r = step(S, {**x, "log_decay": np.zeros(())})
    return np.exp(x["log_decay"]) * S, D, r


def _undecayed_read(S: np.ndarray, x: Arrays) -> tuple[np.ndarray, ...]:
    return step(S, {**x, "value": x["value"] - dot(x["key"], -np.expm1(x["log_decay"]) * S)})


def misreadings(call: Call) -> Iterator[tuple[str, Call]]:
    """Each description completes "matches the oracle when ..."."""
    call, x = replace(call, reading=Reading()), call.arrays
    (N, K), (M, V) = x["key"].shape[2:], x["value"].shape[2:]
    yield from call.ignoring(word for word in CONTRACT.keywords if word != "starts")
    if "log_decay" in x:
        rules = {"log_decay is taken for the decay itself, not its logarithm": _no_logarithm}
        rules["the decay is applied after the update"] = _decay_last
        if "beta" in x:
            rules["the delta rule reads the state before its decay"] = _undecayed_read
        yield from ((text, call.with_reading(rule=rule)) for text, rule in rules.items())
        yield "log_decay is read to base 2", call.with_arrays(log_decay=x["log_decay"] * np.log(2))
    yield "beta is 1", call.with_arrays(beta=np.ones(x["value"].shape[:3]))
    if not call.options.get("normalize_qk"):
        yield "query and key are normalised unasked", call.with_options(normalize_qk=True)
    if K == V:
        turned = {name: x[name].swapaxes(2, 3) for name in x.keys() & {"initial_state"}}
        yield (
            "the state is transposed, as [V,K]",
            call.with_arrays(**turned).with_reading(transposed=True),
        )
        if turned:
            yield "initial_state alone is transposed", call.with_arrays(**turned)
            yield "final_state alone is transposed", call.with_reading(transposed=True)
    if 1 < N < M and not call.sample:
        tiled = {name: np.tile(x[name], (M // N, 1)) for name in ("query", "key")}
        yield "value head m uses key head m % N", call.with_arrays(**tiled)


def describe(call: Call, results: Arrays, wrong: Arrays) -> list[str]:
    piece, rows = call.reading.piece, np.flatnonzero(wrong["output"].any((0, 2, 3)))
    if piece.start:
        later = f"T={len(piece)} from token {piece.start} on, and the last call's final_state"
        return [f"it fails in a later call than the one shown, which has {later}"]
    if not len(rows):
        return ["every output is right"] * bool(wrong["final_state"].any())
    starts = call.arrays.get("starts", np.array([0, wrong["output"].shape[1]]))
    n = np.searchsorted(starts, rows[0], "right") - 1
    t, length = rows[0] - starts[n], starts[n + 1] - starts[n]
    token = f"token {t}" + f" of sequence {n} (t={rows[0]})" * ("starts" in call.arrays)
    size = next((size for size in (64, 32, 16) if t and t % size == 0), 64)
    chunk = f"{'in' if t % size else 'the first of'} chunk {t // size}"
    chunk += ", the last and partial one" * int(0 < length // size == t // size)
    return [f"the first wrong output is {token}: {chunk}, if chunks have {size} tokens"]


def hint(seen: Symptoms) -> str | None:
    if re.search(r"state is \w+\[(\d+, \d+), (\d+), (\d+)\], want \w+\[\1, \3, \2", seen.message):
        return "the state is transposed. The contract's is [K,V], so swap it in a wrapper"
    if seen.case.has("gqa|mqa") and seen.misreading is None:
        return 'if it takes as many key heads as value heads only, declare unsupported=["gqa|mqa"]'
    for given, other in permutations({"head", "channel"}):
        unfit = other not in seen.declared.decays and seen.case.has(f"decay-{given}")
        if unfit and all("raised" in seen.kinds_of(f"tokens-{n}+decay-{given}") for n in (7, 150)):
            return f'if its decay is one for each {other}, declare decays=["{other}"]'
    return None
