"""The arrays of an attention case. Each is built so that a wrong reading of it shows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from ...core.call import Call
from ...core.draws import Draws, rounded
from ...core.sampling import spread, take
from ...core.workload import mapped_shape
from ...planning.axes import Case
from . import packing
from .axes import CHUNKS, FORMS, SCALES, WINDOWS
from .declaration import AttentionDeclaration, HeadsDeclaration
from .reading import Reading
from .visibility import padded_rows, visible

LOGIT_SPREAD = 1.5  # Far from a uniform softmax and from a one-hot one, both of which hide faults.
PADDING = 30.0  # Large beside real values, yet a product of two stays finite in float16.
SOFTCAP = 2.5  # Within the logits' range, so that it bends them.
LARGE_SOFTCAP = 50.0  # As in Gemma 2. Only the hard inputs reach it.
# Not one half, where keeping and dropping could be confused. PyTorch gives cuDNN only sixteenths.
DROPOUT_RATE = 5 / 16
RARE_DROPOUT = 0.002  # Under one step of a random byte, or of a uniform number in bfloat16.
QUERY_OFFSET = 3
OPPOSED = 60.0  # Alone, a bias this far down would leave a key no weight.
LARGE_IDS = 2**24 + np.arange(3, dtype=np.int32)  # Not even float32 keeps them apart.
BLOCK = 128  # Its edges are also those of every smaller power of two.

SPREADS = {"peaked-logits": 40.0, "same-sign": 0.3, "overflow": 0.3}

# The query's factor, and the offset of every logit. exp overflows float32 at 89; -1e4 is a common
# stand-in for -inf.
LOGIT_OFFSETS = {
    "high-logits": (16.0, 110.0),
    "low-logits": (-16.0, -110.0),
    "low-logits-extreme": (-128.0, -11000.0),
    "overflow": (-256.0, -1e5),  # Past float16's range, though no input is.
    "high-logits-extreme": (256.0, 1e5),
    # Only a few keys get these, upward in one query and downward in the next.
    "peaked-logits-few": (16.0, 60.0),
    "peaked-logits-few-extreme": (128.0, 20000.0),
}
VALUE_OFFSETS = {
    "overflow": 300.0,  # Their mean is finite in float16, and their sum over a long row is not.
    "same-sign": 2.0,  # Sums that never cancel are where a half-precision accumulator stalls.
}
# The size of each query and key. Logits are then near 1e10, and near 1e31.
HUGE = {"huge-logits": 4e4, "huge-logits-extreme": 2e15}
ODD_ROW = 2  # The row that an input empties.

AXES = {
    "query": "BTNH",
    "key": "BSKH",
    "value": "BSKV",
    "output": "BTNV",
    "residual": "BTN",
    "query_seq_lengths": "B",
    "key_value_seq_lengths": "B",
    "query_segment_ids": "BT",
    "key_value_segment_ids": "BS",
    "query_starts": "BC",
    "key_value_starts": "BC",
    "sinks": "N",
    "alibi_slopes": "N",
    "dropout_rng": "",
}
WEAK = {"weak-all": ("query", "key", "value"), "weak-query": ("query",), "weak-bias": ("bias",)}

Mutable = dict[str, np.ndarray]


def call(case: Case, declaration: AttentionDeclaration, draws: Draws) -> Call:
    size, sample, axes = draws.sizes, draws.sample, dict(AXES)
    for name in ("bias", "mask"):
        if case.has(name):
            axes[name] = FORMS[case[name].partition("-")[2]]
    shapes = {name: tuple(size.get(a, 1) for a in letters) for name, letters in axes.items()}
    # As in multi-query attention, and for a mask that is expanded over the heads.
    repeated = {"key", "value", "bias", "mask"} if case.has("strides-expanded") else set()
    whole = {name: shapes[name] for name in repeated & shapes.keys()}
    shapes |= {n: tuple(1 if a in "NK" else size.get(a, 1) for a in axes[n]) for n in whole}
    options = options_of(case, declaration)
    reading = Reading.of(declaration, declaration.loose_in(case))
    reading = replace(reading, only_finite=case["data"] in HUGE)

    scale = options.get("scale", size["H"] ** -0.5)
    arrays = operands(case, shapes, scale, draws, rounded_logits="logits" in reading.loose)
    arrays |= _restrictions(case, size, shapes, draws)
    if declaration.packed:
        arrays |= packing.starts(case, size, draws)
        options |= packing.longest(size)
    _fill_padding(arrays, np.nan if case.has("nan-padding") else PADDING)
    if case.has("bias"):
        sharing = draws.sharing("bias", prod(mapped_shape(case)))
        seen = (
            visible(arrays | _restrictions(case, size, shapes, other), reading.aligned(options))
            for other in sharing
        )
        arrays["bias"] = _bias(case, shapes["bias"], seen, draws)
    arrays |= {name: np.broadcast_to(arrays[name], shape).copy() for name, shape in whole.items()}
    if case.has("sinks"):
        arrays["sinks"] = rounded(1.0 + draws.normal("sinks", shapes["sinks"]), case["dtype"])
    if case.has("alibi_slopes"):
        arrays["alibi_slopes"] = slopes(size["N"], draws)
    if case.has("dropout"):
        arrays["dropout_rng"] = np.array(
            draws.seed % 2**16 * 16 + draws.position("dropout_rng"), "i4"
        )

    # What a row holds is open if it sees no key, so nothing may flow back from it.
    rows = {"T": sample["T"]} if "T" in sample else {}
    defined = np.asarray(
        visible(arrays, reading.aligned(options), rows.get("T")).swapaxes(1, 2).any(-1)
    )
    if case.has("lowest-bias") and "T" in axes["bias"] and size["T"] > ODD_ROW:
        defined[:, rows.get("T", np.arange(size["T"])) == ODD_ROW] = False
    if "padded-rows" not in reading.loose:
        defined = defined | take(padded_rows(arrays), "BT1", rows)
    defined = take(defined, "B-N", sample)[..., None]
    cotangent = draws.cotangent("output", (*defined.shape[:3], size["V"])) + case.has("same-sign")
    if case["data"] in HUGE:
        cotangent /= 256  # Or the true gradients could overflow float16.
    cotangent = rounded(cotangent * defined, case["dtype"])
    cotangents = {"output": spread(cotangent, "BTNV", sample, shapes["output"], 0.0)}

    if case.has("unbatched") or declaration.packed:
        for group in (arrays, cotangents):
            group.update({n: a[0] for n, a in group.items() if axes[n][:1] in ("B", "1")})
        axes = {
            n: letters[1:] if letters[:1] in ("B", "1") else letters for n, letters in axes.items()
        }
    shape = cotangents["output"].shape
    results: dict[str, Any] = {"output": (shape, (case["dtype"],))}
    if case.has("residual"):
        results["residual"] = (shape[:-1], tuple(dict.fromkeys([case["dtype"], "float32"])))
    weak = WEAK.get(case["data"], ())
    return Call(arrays, options, cotangents, results, axes, reading, weak, sample)


def options_of(case: Case, declaration: HeadsDeclaration) -> dict[str, Any]:
    by_value: dict[str, tuple[str, Any]] = {
        **{name: ("scale", scale) for name, scale in SCALES.items()},
        **{name: ("local_window_size", window) for name, window in WINDOWS.items()},
        **{name: ("attention_chunk", chunk) for name, chunk in CHUNKS.items()},
        **{name: (word, x) for word, xs in declaration.added.items() for name, x in xs.items()},
        "causal": ("is_causal", True),
        **dict.fromkeys(("explicit-not-causal", "not-causal"), ("is_causal", False)),
        "residual": ("return_residual", True),
        "bottom-right": ("causal_alignment", "bottom-right"),
        "query-offset": ("query_offset", QUERY_OFFSET),
        "query-offset-negative": ("query_offset", -QUERY_OFFSET),
        "softcap": ("logit_softcap", SOFTCAP),
        "softcap-large": ("logit_softcap", LARGE_SOFTCAP),
        "dropout": ("dropout_rate", DROPOUT_RATE),
        "dropout-rare": ("dropout_rate", RARE_DROPOUT),
        "dropout-zero": ("dropout_rate", 0.0),
    }
    return dict(by_value[value] for value in case.values.values() if value in by_value)


def slopes(N: int, draws: Draws) -> np.ndarray:
    """Over ALiBi's range, but in no order, and none that half precision holds."""
    stream = draws.structure("alibi_slopes")
    return (2.0 ** -(7 * stream.permutation(N) / N + stream.uniform(0.5, 1, N))).astype(np.float32)


def operands(
    case: Case,
    shapes: Mapping[str, tuple[int, ...]],
    scale: float,
    draws: Draws,
    rounded_logits: bool,
) -> Mutable:
    query, key, value = (draws.normal(name, shapes[name]) for name in ("query", "key", "value"))
    if size := HUGE.get(case["data"]):
        query, key = (size * (1 + np.tanh(x) / 2) for x in (query, key))
    elif scale:
        query *= SPREADS.get(case["data"], LOGIT_SPREAD) / (abs(scale) * query.shape[-1] ** 0.5)
    if case["data"] in LOGIT_OFFSETS and not (case.has("overflow") and rounded_logits):
        # One feature carries the offset, the same for all keys. Rounding a scaled query then
        # shifts a whole row and is harmless, while rounding the logits themselves is not.
        factor, offset = LOGIT_OFFSETS[case["data"]]
        query[..., 0] = factor
        key[..., 0] = offset / (factor * (scale or 1.0))
    if case.has("peaked-logits-few"):
        query[:, 1::2, :, 0] *= -1
        key[..., 0] *= _peaks(key.shape[1])[:, None]
    if case.has("opposed-bias"):
        query[..., 0] = 16.0
        key[..., 0] = _opposed(key.shape[1])[:, None] / (16.0 * (scale or 1.0))
    value += VALUE_OFFSETS.get(case["data"], 0.0)
    named = {"query": query, "key": key, "value": value}
    return {name: rounded(array, case["dtype"]) for name, array in named.items()}


def _peaks(S: int) -> np.ndarray:
    """A few keys, late ones among them, so that a running maximum has to jump."""
    return np.isin(np.arange(S), [S // 3, S * 2 // 3, S - 2])


def _opposed(S: int) -> np.ndarray:
    """What the scores give each key and the bias takes away: in whole blocks, if it has them."""
    return OPPOSED * (np.arange(S) >= (BLOCK if S > BLOCK else S // 2))


def _restrictions(
    case: Case, size: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]], draws: Draws
) -> Mutable:
    B, T, S = size["B"], size["T"], size["S"]
    arrays: Mutable = {}
    if case.has("mask"):
        arrays["mask"] = _mask(case, shapes["mask"], draws)
    for value, name, whole, choices in (
        ("q-lengths", "query_seq_lengths", T, [T * 3 // 4, T // 3, T, 1]),
        ("kv-lengths", "key_value_seq_lengths", S, [S // 2 - 1, S, 1, S - 1]),
    ):
        if case.has(value):
            if case.has("block-lengths"):
                block = min(BLOCK, 2 ** max(whole - 1, 1).bit_length() // 2)
                choices = [block + 1, block]
            choices = [min(max(length, 1), whole) for length in choices]
            if case.has("zero-length"):
                choices[1] = 0
            arrays[name] = draws.lengths(name, choices, B)
    if case.has("segments"):
        # Three runs whose ids are not sorted and include 0, which is no padding here.
        cuts = np.sort(draws.structure("query_segment_ids").uniform(0.15, 0.85, (B, 2, 1)), axis=1)
        for name, length in (("query_segment_ids", T), ("key_value_segment_ids", S)):
            # The runs follow the diagonal, or a window along it would meet no key of its segment.
            shift = length - min(T, S) if case.has("bottom-right") else 0
            run = (np.arange(length) - shift >= cuts * min(T, S)).sum(1)
            arrays[name] = np.array([2, 0, 5], np.int32)[run]
            if case.has("scattered-ids|crossed-ids"):
                # Ids recur. Scattered ones are the same for queries and keys, crossed ones are not.
                stream = draws.structure(name if case.has("crossed-ids") else "query_segment_ids")
                arrays[name] = stream.choice(LARGE_IDS, (B, length))
    return arrays


def _mask(case: Case, shape: tuple[int, ...], draws: Draws) -> np.ndarray:
    """Random, since a triangular mask hides behind causal. Alone it empties no row unasked."""
    scores = draws.structure("mask").uniform(size=shape)
    S = shape[-1]
    if case.has("left-padding"):
        scores[..., : S * 3 // 4] = -1.0
    if case.has("right-padding"):
        scores[..., -(-S // 4) :] = -1.0
    if case.has("tiled-mask"):
        # Full, empty and mixed tiles in turn: kernels treat each kind apart, and chance gives one.
        *leading, i, j = np.indices(shape, sparse=True)
        scores += np.array([1.0, -1.0, 0.0])[(sum(leading) + i // BLOCK - j // BLOCK) % 3]
    mask = scores > 0.3
    if not case.has("mask-rows"):
        mask |= scores == scores.max(-1, keepdims=True)
    row = min(ODD_ROW, shape[-2] - 1)
    if case.has("empty-row"):
        # Where one row serves all queries, only the first example loses it.
        (mask if shape[-2] > 1 else mask[:1])[..., row, :] = False
    if case.has("emptied-row"):
        mask[..., row, :] = np.arange(S) > row
    return mask


def _bias(
    case: Case, shape: tuple[int, ...], seen: Iterable[np.ndarray], draws: Draws
) -> np.ndarray:
    """`seen` holds the visible keys of each mapped call that gets this bias."""
    # A weak float32 bias may be rounded to its neighbours' dtype, so it holds values that survive.
    dtype = "float32" if case.has("bias-float32") else case["dtype"]
    bias = draws.normal("bias", shape).reshape((1,) * (4 - len(shape)) + shape)
    T, S = bias.shape[2:]
    if case.has("bias-float32"):
        bias += 200.0  # Out here half precision loses the variation.
    if case.has("huge-bias"):
        bias += 1000.0 * (-1.0) ** np.arange(T)[:, None]
    if case.has("opposed-bias"):
        bias -= _opposed(S)
    if case.has("infinite-bias|lowest-bias"):
        hidden = draws.structure("bias").uniform(size=bias.shape) < 0.3
        hidden[..., ::2, : max(S - 4, 0)] = True  # Whole blocks of keys, in every other row.
        # Each query keeps the last key that it sees. Libraries give NaN for a row of -inf.
        for keys in seen:
            b, n, t = np.nonzero(keys.any(-1))
            last = S - 1 - keys[..., ::-1].argmax(-1)[b, n, t]
            hidden[b % hidden.shape[0], n % hidden.shape[1], t % T, last] = False
        if case.has("lowest-bias"):
            hidden[..., ODD_ROW : ODD_ROW + 1, :] = True  # As for a padded query, in many models.
        bias[hidden] = -np.inf if case.has("infinite-bias") else ml_dtypes.finfo(dtype).min
    bias = rounded(bias.reshape(shape), dtype)
    return rounded(bias, "float32") if case.has("weak-bias") else bias


def _fill_padding(arrays: Mutable, factor: float) -> None:
    for name, side in (("query", "query"), ("key", "key_value"), ("value", "key_value")):
        lengths = arrays.get(f"{side}_seq_lengths", ())
        if f"{side}_starts" in arrays:
            lengths = arrays[f"{side}_starts"][:, -1]
        for example, length in zip(arrays[name], lengths, strict=False):
            example[length:] = as_padding(example[length:], factor)


def as_padding(x: np.ndarray, factor: float = PADDING) -> np.ndarray:
    real = x.astype(np.float32)
    largest = np.maximum(abs(real), 8 * PADDING)  # What a hard input made large stays so.
    return (real * factor).clip(-largest, largest).astype(x.dtype)
