"""Known ways to misread the attention contract, each as the call that the code really answers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.call import Call
from . import packing
from .calls import batched
from .options import Option, Rule, applied
from .visibility import visible

FAR = 10**6


def factors(call: Call) -> dict[str, float]:
    return {"scale": call.options.get("scale", call.arrays["query"].shape[-1] ** -0.5)}


def of_the_scale(call: Call) -> Iterator[tuple[str, Call]]:
    default = call.arrays["query"].shape[-1] ** -0.5
    scale = call.options.get("scale", default)
    wrong = {"the logits are not scaled": 1.0, "the scale is applied twice": scale**2}
    if "scale" in call.options:
        wrong["scale multiplies the default scale"] = scale * default
        wrong |= {"the logits are divided by scale": 1 / scale} if scale else {}
    for text, value in wrong.items():
        yield text, call.with_options(scale=value)


def of_the_residual(call: Call) -> Iterator[tuple[str, Call]]:
    """Libraries differ here, so each comes with the line that makes it the right answer."""
    loose, points = call.reading.loose, {"residual-base": ("is in base 2", "is in base e")}
    points["residual-empty"] = ("is +inf for a row with no key", "is -inf for a row with no key")
    if "sinks" in call.arrays:
        points["residual-sink"] = ("leaves the sink out", "includes the sink")
    for name, (departing, holding) in points.items() if "residual" in call.results else ():
        text, kind = (holding, "strict") if name in loose else (departing, "loose")
        other = call.with_reading(loose=tuple({*loose} ^ {name}))
        yield f'the residual {text} (if that is meant, declare {kind}=["{name}"])', other


def of_the_options(call: Call, K: int) -> Iterator[tuple[str, Call]]:
    """For those that go by head and position. Each is read wrongly while the others are right."""
    G = call.arrays["query"].shape[-2] // K
    slips: dict[str, Callable[..., Any]] = {
        "has the first head's values in every head": lambda n, i, j: (0 * n, i, j),
        "has the query and the key swapped": lambda n, i, j: (n, j, i),
        "has the query's position one too high": lambda n, i, j: (n, i + 1, j),
        "has the query's position one too low": lambda n, i, j: (n, i - 1, j),
    }
    if K > 1 and G > 1:
        slips["goes by the key head (n // G)"] = lambda n, i, j: (n // G, i, j)
        slips["goes by a head's place in its group (n % G)"] = lambda n, i, j: (n % G, i, j)

    def moved(rule: Rule | None, slip: Callable[..., Any]) -> Rule | None:
        return rule and (lambda value, *indices: rule(value, *slip(*indices)))

    def times(rule: Rule, factor: float) -> Rule:
        return lambda *arguments: factor * np.asarray(rule(*arguments))

    for one in applied(call.reading.options, {**call.arrays, **call.options}):
        sees, bias = one.option.sees, one.option.bias
        wrong = {
            text: Option((), sees=moved(sees, slip), bias=moved(bias, slip))
            for text, slip in slips.items()
        }
        if bias:
            wrong["has the wrong sign"] = replace(one.option, bias=times(bias, -1))
            wrong["is scaled too"] = replace(one.option, bias=times(bias, factors(call)["scale"]))
        yield from call.ignoring([one.name])
        for text, option in wrong.items():
            own = {**call.reading.options, one.name: option}
            yield f"{one.name} {text}", call.with_reading(options=own)


def misreadings(call: Call) -> Iterator[tuple[str, Call]]:
    """Each description completes "matches the oracle when ..."."""
    arrays, options = call.arrays, call.options
    T, N, _ = arrays["query"].shape[-3:]
    S, K, _ = arrays["key"].shape[-3:]
    scale = factors(call)["scale"]
    masks_fit = "T" not in call.sample
    with_options, with_arrays = call.with_options, call.with_arrays

    def with_mask_for(name: str, mask: np.ndarray) -> Call:
        """One restriction read in another way, and the others as they are."""
        others = {key: value for key, value in options.items() if key != name}
        mask = (mask if arrays["query"].ndim == 4 else mask[0]) & arrays.get("mask", True)
        axes = {**call.axes, "mask": "BNTS"[-mask.ndim :]}
        return replace(call, arrays={**arrays, "mask": mask}, options=others, axes=axes)

    def seen(**restrictions: Any) -> np.ndarray:
        return visible(batched(call)[0], restrictions)

    yield from call.ignoring(
        ("bias", "mask", "query_seq_lengths", "key_value_seq_lengths", "sinks")
    )
    yield from call.ignoring(("scale", "is_causal", "local_window_size", "causal_alignment"))
    yield from call.ignoring(("query_offset", "logit_softcap", "query_segment_ids"))

    yield from of_the_scale(call)
    yield from of_the_residual(call)
    yield from of_the_options(call, K)

    offset = options.get("query_offset", 0)
    alignment = call.reading.aligned(options)["causal_alignment"]
    packed = "query_starts" in arrays
    if options.get("is_causal"):
        if alignment == "top-left" and not packed:
            yield "causal is aligned bottom-right", with_options(query_offset=offset + S - T)
        elif not packed and "causal_alignment" not in options:
            yield "causal is aligned top-left", with_options(causal_alignment="top-left")
        shifts = {"hides the diagonal": -1, "shows one future key": 1}
        if "local_window_size" in options and alignment == "top-left" and not packed:
            shifts["is aligned bottom-right and the window is not"] = S - T
        for text, shift in shifts.items() if masks_fit else ():
            past = seen(is_causal=True, causal_alignment=alignment, query_offset=offset + shift)
            yield f"causal {text}", with_mask_for("is_causal", past)
        if masks_fit and "local_window_size" in options and (offset or alignment == "bottom-right"):
            unmoved = with_mask_for("is_causal", seen(is_causal=True))
            yield "causal ignores the queries' offset or alignment", unmoved
    else:
        yield "the call is causal", with_options(is_causal=True)

    if "local_window_size" in options:
        left, right = np.broadcast_to(options["local_window_size"], 2)
        for text, window in (
            ("has no right edge", (left, FAR)),
            ("has no right side", (left, 0)),
            ("has no left edge", (FAR, right)),
            ("has its sides swapped", (right, left)),
            ("is one short on the left", (left - 1, right)),
            ("is one short on the right", (left, right - 1)),
            ("is one short on both sides", (left - 1, right - 1)),
            ("is one too long on the left", (left + 1, right)),
            ("is one too long on the right", (left, right + 1)),
        ):
            yield f"the window {text}", with_options(local_window_size=window)
        if masks_fit and (offset or alignment == "bottom-right"):
            unmoved = with_mask_for("local_window_size", seen(local_window_size=(left, right)))
            yield "the window ignores the queries' offset or alignment", unmoved

    if "bias" in arrays and scale > 0:
        yield "the bias is scaled too", with_arrays(bias=arrays["bias"].astype(np.float64) * scale)
    if "bias" in arrays and arrays["bias"].dtype != arrays["query"].dtype:
        narrow = arrays["bias"].astype(arrays["query"].dtype)
        yield "the bias is rounded to the input dtype", with_arrays(bias=narrow)
    if "bias" in arrays and "logit_softcap" in options:
        after = not call.reading.softcap_after_bias
        order = "after" if after else "before"
        yield f"the softcap comes {order} the bias", call.with_reading(softcap_after_bias=after)
    if "mask" in arrays:
        yield "the mask is inverted", with_arrays(mask=~arrays["mask"])

    for name in ("bias", "mask", "query_seq_lengths", "key_value_seq_lengths"):
        for letter, noun in (("B", "example"), ("N", "head")):
            if name in arrays and letter in call.axes[name]:
                first = arrays[name].take([0], axis=call.axes[name].index(letter))
                spread = np.broadcast_to(first, arrays[name].shape)
                yield f"every {noun} gets the first one's {name}", with_arrays(**{name: spread})
    for name, size in (("query_seq_lengths", T), ("key_value_seq_lengths", S)):
        for text, step in (("too long", 1), ("short", -1)) if name in arrays else ():
            moved = np.clip(arrays[name] + step, 0, size)
            yield f"{name} is one {text}", with_arrays(**{name: moved})

    if 1 < K < N:
        tiled = {name: arrays[name].take(np.arange(N) % K, axis=-2) for name in ("key", "value")}
        axes = {**call.axes, **{name: call.axes[name].replace("K", "N") for name in tiled}}
        yield "key heads are tiled (n % K), not repeated", replace(with_arrays(**tiled), axes=axes)
    if packed:
        yield from packing.misreadings(call)
