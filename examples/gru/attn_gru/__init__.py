"""The GRU as an operator: its contract, its axes and its inputs.

    gru(x[B,T,I], h0[B,H], kernel[I,3H], recurrent_kernel[H,3H], bias[3H], *,
        seq_lengths=None, reverse=False) -> (y[B,T,H], h_n[B,H])

The gates are in the order r, z, n. Past its length a sequence keeps its state, and y is zero.
"""

from functools import partial

import numpy as np

from pytest_attn_conformance.extending import (
    Axis,
    Call,
    Case,
    Contract,
    Declaration,
    Draws,
    Expected,
    Explaining,
    Operator,
    Precision,
    Space,
    bounded_by_trials,
)

from .oracle import solve

ARRAYS = ("x", "h0", "kernel", "recurrent_kernel", "bias")
CONTRACT = Contract(
    "gru",
    positional=ARRAYS,
    keywords={"seq_lengths": "lengths", "reverse": "reverse"},
    differentiable=ARRAYS,
)

# B, T, I and H all differ, since equal sizes hide swapped axes.
SHAPES = {"short": (4, 7, 3, 6), "one-step": (4, 1, 3, 6), "long": (2, 70, 11, 5)}
SPACE = Space(
    axes=(
        Axis("shape", "core", tuple(SHAPES)),
        Axis("padding", "masks", ("no-padding", "lengths")),
        Axis("direction", "masks", ("forward", "reverse")),
    ),
    named={"masks": ("lengths+reverse",)},
    inputs={"saturated": "", "zero-length": "lengths"},
)
LETTERS = {"x": "BTI", "h0": "BH", "kernel": "IG", "recurrent_kernel": "HG", "bias": "G"}
LETTERS |= {"seq_lengths": "B", "y": "BTH", "h_n": "BH"}


def inputs(case: Case, declared: Declaration, draws: Draws) -> Call:
    (B, T, I, H), dtype = SHAPES[case["shape"]], case["dtype"]
    floats = {
        "x": draws.normal("x", (B, T, I)),
        "h0": np.tanh(draws.normal("h0", (B, H))),
        "kernel": draws.normal("kernel", (I, 3 * H)) / I**0.5,
        # The recurrence contracts, or rounding errors would grow until they hid any fault.
        "recurrent_kernel": 0.6 * draws.normal("recurrent_kernel", (H, 3 * H)) / H**0.5,
        "bias": 0.5 * draws.normal("bias", (3 * H,)),
    }
    if case.has("saturated"):  # Far enough out that exp overflows in float32.
        floats["bias"][::4] = 100 * np.sign(floats["bias"][::4])
    arrays = {name: array.astype(dtype) for name, array in floats.items()}
    if case.has("lengths"):
        shortest = 0 if case.has("zero-length") else 1
        arrays["seq_lengths"] = draws.lengths("seq_lengths", [T // 2 + 1, shortest, T], B)
    shapes = {"y": (B, T, H), "h_n": (B, H)}
    return Call(
        arrays,
        options={"reverse": True} if case.has("reverse") else {},
        cotangents={name: draws.cotangent(name, s).astype(dtype) for name, s in shapes.items()},
        results={name: (shape, (dtype,)) for name, shape in shapes.items()},
        axes=LETTERS,
    )


def oracle(call: Call, precision: Precision) -> dict[str, Expected]:
    return bounded_by_trials(partial(solve, call), precision)


GRU = Operator(
    CONTRACT,
    SPACE,
    inputs,
    oracle,
    Explaining(nouns={"B": "example", "T": "step", "H": "unit"}, pictured="BT"),
)
gru_impl = GRU.declare
