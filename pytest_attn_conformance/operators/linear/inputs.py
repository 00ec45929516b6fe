"""The arrays of a case. Heads forget at very different rates, so that some reach across chunks."""

from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call
from ...core.draws import Draws, rounded
from ...core.sampling import zero_outside
from ...core.sequences import cut
from ...planning.axes import Case
from .answers import Reading
from .sizes import NEIGHBOURS

AXES = {"query": "BTNK", "key": "BTNK", "value": "BTMV", "output": "BTMV", "beta": "BTM"}
STATES = ("initial_state", "final_state")
# The mean of -log_decay for each head, from the last back, since a sample keeps the last.
RATES = {
    "ordinary": (0.01, 0.2, 0.002),
    "strong-decay": (8.0, 2.0, 50.0),  # exp overflows within 16 tokens, 64 and 2.
    "zero-decay": (0.0,),
    "steady-decay": (2**-10, 2**-5, 2**-16),
    **dict.fromkeys(("alike-keys", "same-keys", "large-state"), (0.001, 0.0, 0.02)),
}
DECODED = 8
"""Tokens at the end of a sequence in pieces."""


def call(case: Case, declared: object, draws: Draws) -> Call:
    size, dtype, sample = draws.sizes, case["dtype"], draws.sample
    axes = AXES | dict.fromkeys(STATES, "SMKV" if "S" in size else "BMKV")
    axes |= {"log_decay": "BTMK" if case.has("decay-channel") else "BTM", "starts": "E"}
    shape = {name: tuple(size.get(a, 1) for a in letters) for name, letters in axes.items()}
    x = {name: draws.normal(name, shape[name]) for name in ("query", "key", "value", "beta")}
    x["beta"] = 1 / (
        1 + np.exp(-x["beta"] - 4 * case.has("alike-keys") - 40 * case.has("same-keys"))
    )
    if case.has("extreme-beta"):
        x["beta"] = np.clip(8 * x["beta"] - 3.5, 0, 1)
    if case.has("alike-keys"):  # As after a convolution and a SiLU. Queries look for such keys.
        x |= {name: 0.2 * x[name] + x["key"][:, :1] for name in ("query", "key")}
    if case.has("same-keys"):
        x["key"] = x["key"][:, np.arange(size["T"]) // 100]
    if case.has("strides-expanded"):  # As Mamba-2 shares them among its heads.
        x |= {name: x[name][:, :, :1].repeat(size["N"], 2) for name in ("query", "key")}
    if case.has("extreme-norms"):  # Zero, near the epsilon, and with a square past float16.
        x["query"] *= np.resize([1, 0, 3e-4, 300, 0.02], size["T"])[:, None, None]
        x["key"] *= np.resize([1, 300, 3e-4, 0.02, 1, 0, 1], size["T"])[:, None, None]
    if case.has("beta+plain-keys"):
        x["key"] /= np.linalg.norm(x["key"], axis=-1, keepdims=True)

    arrays = {
        name: rounded(a, dtype) for name, a in x.items() if name != "beta" or case.has("beta")
    }
    if case.has("decay"):
        arrays["log_decay"] = rounded(_log_decay(case, shape["log_decay"], draws), "float32")
    if case.has("initial-state"):
        state = draws.normal("initial_state", shape["initial_state"])
        arrays["initial_state"] = rounded(
            state * (100 if case.has("large-state") else 1), "float32"
        )
    if case.has("packed"):
        arrays["starts"] = _starts(case, size["T"], size["S"], draws)
    options = {"scale": 0.37} if case.has("scale") else {}
    options |= {"normalize_qk": True} if case.has("normalized") else {}

    results = {
        "output": (shape["output"], (dtype,)),
        "final_state": (shape[STATES[1]], ("float32",)),
    }
    cotangents = {}
    for name, (whole, dtypes) in results.items():
        # A zero key's gradient is 1,000 times its direction's, and has to fit in float16.
        drawn = draws.cotangent(name, whole) / (64 if case.has("extreme-norms") else 1)
        cotangents[name] = rounded(zero_outside(drawn, axes[name], sample), dtypes[0])
    made = Call(arrays, options, cotangents, results, axes, Reading(), sample=sample)
    return _piece(made, 0) if case.has("generation") else made


def _log_decay(case: Case, shape: tuple[int, ...], draws: Draws) -> np.ndarray:
    rates = np.resize(RATES.get(case["data"], RATES["ordinary"]), shape[2])[::-1]
    if len(shape) == 4:
        rates = rates[:, None] * np.resize([1.0, 0.2, 1.5, 0.5, 0.05], shape[3])
    drawn = draws.normal("log_decay", shape)
    if case.has("mixed-decay"):  # A few tokens wipe the state, and half of the others keep it all.
        return -np.where(drawn > 1.7, 50 * drawn, rates * np.maximum(drawn, 0))
    return -rates * (np.ones(shape) if case.has("steady-decay") else 1.25 * abs(drawn))


def _starts(case: Case, T: int, S: int, draws: Draws) -> np.ndarray:
    lengths = np.diff(np.arange(S + 1) * T // S)
    if len(NEIGHBOURS) + 1 == S and sum(NEIGHBOURS) < T:
        lengths = np.insert(NEIGHBOURS, 1, T - sum(NEIGHBOURS))
    starts = np.cumsum([0, *draws.lengths("starts", list(lengths), S)], dtype=np.int32)
    if case.has("empty-sequences") and S > 1:  # The first, one in the middle, and the last.
        starts[[1, S // 2, -2]] = 0, starts[S // 2 + 1], T
    return starts


def _piece(whole: Call, start: int) -> Call:
    """Two parts of a prefill, which meet off the grid, and then one token at a time."""
    T = whole.arrays["query"].shape[1]
    end = next((n for n in (T // 2 + 2, T - DECODED) if n > start), start + 1)
    part = replace(cut(whole, {"T": np.arange(start, end)}), sample=whole.sample)
    return part.with_reading(whole=whole, piece=range(start, end))


def next_call(call: Call, results: Arrays) -> Call | None:
    whole, start = call.reading.whole, call.reading.piece.stop
    if whole is None or start == whole.arrays["query"].shape[1]:
        return None
    return _piece(whole, start).with_arrays(initial_state=results["final_state"])
