"""Known ways to misread the LSTM contract, each as the call that the code really answers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations

import numpy as np

from ...core.call import Call
from .oracle import WEIGHTS, valid_steps

GATES = "ifgo"


def misreadings(call: Call) -> Iterator[tuple[str, Call]]:
    """Each description completes "matches the oracle when ..."."""
    arrays = call.arrays
    B, T, _ = arrays["x"].shape
    H = arrays["h0"].shape[-1]

    def changing(
        prefixes: str | tuple[str, ...], change: Callable[[np.ndarray], np.ndarray]
    ) -> Call:
        changed = {
            n: change(a.astype(np.float64)) for n, a in arrays.items() if n.startswith(prefixes)
        }
        return call.with_arrays(**changed)

    yield from call.ignoring(("seq_lengths", "mask", "reverse"))
    for order in map("".join, permutations(GATES)):
        if order != GATES:
            columns = np.arange(4 * H).reshape(4, H)[[order.index(gate) for gate in GATES]].ravel()
            reordered = changing(WEIGHTS, partial(np.take, indices=columns, axis=-1))
            yield f"the gates are read in the order {', '.join(order)}", reordered

    yield "the bias is added twice", changing("bias", lambda bias: 2 * bias)
    yield "the bias is ignored", changing("bias", np.zeros_like)
    forget = np.arange(4 * H) // H == 1
    yield "the forget gate gets an extra bias of 1", changing("bias", lambda bias: bias + forget)
    for names in ("kernel", "recurrent_kernel", ("kernel", "recurrent_kernel")):
        which = f"{names} is" if isinstance(names, str) else "both kernels are"
        yield (
            f"{which} reshaped, not transposed",
            changing(names, lambda w: w.reshape(w.shape[::-1]).T),
        )

    yield "h0 and c0 are swapped", call.with_arrays(h0=arrays["c0"], c0=arrays["h0"])
    for names in ("h0", "c0", ("h0", "c0")):
        which = names if isinstance(names, str) else "the initial state"
        yield f"{which} is ignored", changing(names, np.zeros_like)

    if "mask" in arrays:
        counted = np.arange(T) < valid_steps(arrays, B, T).sum(1, keepdims=True)
        yield "the mask is read as right padding", call.with_arrays(mask=counted)
    if "seq_lengths" in arrays:
        for text, step in (("too long", 1), ("short", -1)):
            moved = np.clip(arrays["seq_lengths"] + step, 0, T)
            yield f"seq_lengths is one {text}", call.with_arrays(seq_lengths=moved)
    if call.options.get("bidirectional"):
        pairs = [
            (f"{name}_{i}", f"{name}_{i ^ 1}") for name in WEIGHTS for i in range(len(arrays["h0"]))
        ]
        yield (
            "the directions' weights are swapped",
            call.with_arrays(**{a: arrays[b] for a, b in pairs}),
        )
