"""Reads back from a function which keys each query saw, forward and backward.

With queries of zero every visible key has the same weight, and one-hot arrays show those weights.
A pattern is reported only if it accounts for what the function gave.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call, Rerun
from ...core.findings import KeysSeen
from ...core.precision import Precision
from ...core.sampling import take
from .bounds import bounded_answers
from .calls import batched, plain, with_only_mask
from .oracle import solve
from .reading import ADDED
from .visibility import padded_rows

MOST_RUNS = 64
SHOWN = (64, 96)
"""Queries and keys, around the first that is wrong."""
FAINT = 1e-3
"""Less than this share of a visible key's weight is none."""


def read(calls: Sequence[Call], run: Rerun, wrong: Arrays, precision: Precision) -> KeysSeen | None:
    """`wrong` holds those of the first call's results and gradients that are wrong."""
    call = calls[0]
    (T, N, H), (S, K, V) = call.arrays["query"].shape[-3:], call.arrays["value"].shape[-3:]
    if call.sample or call.options.get("dropout_rate"):
        return None
    level = [_level(call) for call in calls]
    arrays, cotangent = batched(first := plain(level[0]))
    right = solve(arrays, first.options, cotangent, call.reading)
    judged = np.asarray(right.seen.any(-1, keepdims=True))  # What an empty row holds is open.

    if "output" in wrong and S <= MOST_RUNS * V:
        least = least_weight(arrays.get(ADDED, np.zeros(1)), S, precision)
        saw = np.where(judged & (least > 0), weights(level, run)[0] > least, right.seen)
        expected = bounded_answers(with_only_mask(call, saw), precision)["output"]
        close = abs(wrong["output"].astype(np.float64) - expected.want) <= expected.bound
        explained = (close | np.isnan(expected.bound)).all() and saw.any()
        return _drawn("the output", "", saw, right.seen) if explained else None
    if wrong.keys() & {"output", "residual"}:
        return None

    if "dvalue" in wrong and T * N // K <= MOST_RUNS * V:
        got, want = _weights_in_dvalue(level, run, judged[..., 0]), right.probs
    elif "dquery" in wrong and S <= MOST_RUNS * H and right.scale:
        got, want = _weights_in_dquery(level, run) / right.scale, right.d_logits
        judged = judged & ~padded_rows(arrays)[:, None]
    else:
        return None
    # Where the right weight is too near zero to be seen, the pattern is taken to be right.
    size = abs(want).max(-1, keepdims=True)
    faint = right.seen & (abs(want) <= 0.1 * size)
    saw = np.where(judged & (size > 1e-9) & ~faint, abs(got) > FAINT * size, right.seen)
    agree = abs(got - want) <= 0.05 * size
    both = saw & right.seen & ~faint & (size > 1e-9)
    if not (np.isfinite(got).all() and both.any() and agree[both].all()):
        return None
    name = "dvalue" if want is right.probs else "dquery"
    return _drawn(name, "in the backward pass, ", saw, right.seen)


def least_weight(added: np.ndarray, keys: int, precision: Precision) -> np.ndarray:
    """Of a key that is seen, given an option's bias. It is 0 where the dtype could not show it."""
    share = np.exp(added - added.max(-1, keepdims=True))
    return np.where(
        share > np.minimum(keys * precision.underflow / FAINT, 0.5), FAINT * share / keys, 0
    )


def weights(calls: Sequence[Call], run: Rerun) -> list[np.ndarray]:
    """Each call's probabilities [B,N,T,S], read as many keys at a time as the value dim holds."""
    return _through_one_hot(calls, run, "value", "output")


def _weights_in_dquery(calls: Sequence[Call], run: Rerun) -> np.ndarray:
    """The gradient of each logit, times the scale."""
    return _through_one_hot(calls, run, "key", "dquery")[0]


def _through_one_hot(calls: Sequence[Call], run: Rerun, given: str, name: str) -> list[np.ndarray]:
    array, call = calls[0].arrays[given], calls[0]
    S, _, width = array.shape[-3:]
    blocks = []
    for start in range(0, S, width):
        one_hot = np.broadcast_to(np.eye(S, width, -start)[:, None], array.shape)
        changed = {given: one_hot.astype(array.dtype)}
        results = run([call.with_arrays(**changed) for call in calls])
        blocks.append([take(found[name], call.axes["output"], call.sample) for found in results])
    found = np.concatenate(blocks, axis=-1)[..., :S].swapaxes(-3, -2).astype(np.float32)
    return list(found.reshape(len(calls), -1, *found.shape[-3:]))


def _weights_in_dvalue(calls: Sequence[Call], run: Rerun, judged: np.ndarray) -> np.ndarray:
    """The probabilities of the backward pass. Each query of a group gets a feature of its own."""
    (B, N, T), cotangent = judged.shape, calls[0].cotangents["output"]
    S, K, V = calls[0].arrays["value"].shape[-3:]
    feature = np.arange(N)[None, :] % (N // K) * T + np.arange(T)[:, None]
    blocks = []
    for start in range(0, N // K * T, V):
        one_hot = (feature[..., None] == start + np.arange(V)) & judged.swapaxes(1, 2)[..., None]
        first = one_hot.reshape(cotangent.shape).astype(cotangent.dtype)
        silent = [replace(call, cotangents={"output": np.zeros_like(first)}) for call in calls[1:]]
        blocks.append(run([replace(calls[0], cotangents={"output": first}), *silent])[0]["dvalue"])
    found = np.concatenate(blocks, axis=-1)[..., : N // K * T].astype(np.float32)
    return np.moveaxis(found.reshape(B, S, N, T), 1, 3)


def _level(call: Call) -> Call:
    zeroed = call.arrays.keys() & {"query", "key", "bias", "sinks", "alibi_slopes"}
    return call.with_arrays(**{name: np.zeros_like(call.arrays[name]) for name in zeroed})


def _drawn(name: str, when: str, saw: np.ndarray, should: np.ndarray) -> KeysSeen | None:
    if not (differs := saw != should).any():
        return None
    b, n, t, s = map(int, np.unravel_index(differs.argmax(), differs.shape))
    marks = np.array(list(".-+#"))[2 * saw[b, n] + should[b, n]]
    top, left = (
        max(min(at - shown // 4, size - shown), 0)
        for at, shown, size in zip((t, s), SHOWN, marks.shape, strict=True)
    )
    got, want = saw[b, n, t], should[b, n, t]
    return KeysSeen(
        f"keys seen in {name}, example {b}, head {n}",
        f"{when}query {t} saw {_keys(got)}, and should see {_keys(want).removeprefix('keys ')}",
        top,
        left,
        ["".join(row) for row in marks[top : top + SHOWN[0], left : left + SHOWN[1]]],
    )


def _keys(row: np.ndarray) -> str:
    if row.sum() < 2:
        return f"only key {row.argmax()}" if row.any() else "no key"
    edges = np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2)
    runs = [f"{first}-{end - 1}" if end > first + 1 else str(first) for first, end in edges]
    return "keys " + ", ".join(runs if len(runs) <= 8 else [*runs[:6], "...", runs[-1]])
