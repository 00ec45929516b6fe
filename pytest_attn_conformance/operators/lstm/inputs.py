"""The arrays of an LSTM case. Weights are random, since constant ones hide every gate order."""

import numpy as np

from ...core.call import Call
from ...core.draws import Draws, rounded
from ...core.sampling import zero_outside
from ...planning.axes import Case
from .axes import LAYERS
from .declaration import LstmDeclaration
from .oracle import valid_steps

PADDING = 30.0
HUGE_PADDING = 6e4  # Finite in float16, where its projection is not.


def call(case: Case, declaration: LstmDeclaration, draws: Draws) -> Call:
    (B, T, I, H), sample = (draws.sizes[letter] for letter in "BTIH"), draws.sample
    layers, directions = LAYERS[case["layers"]]
    stacked = case.has("stacked")
    state_shape, state_axes = ((layers * directions, B, H), "LBH") if stacked else ((B, H), "BH")
    axes = {"x": "BTI", "y": "BTH", "mask": "BT", "seq_lengths": "B"}
    axes |= dict.fromkeys(("h0", "c0", "h_n", "c_n"), state_axes)

    padding = _padding(case, B, T, draws)
    valid = valid_steps(padding, B, T)[..., None]
    floats = {
        "x": draws.normal("x", (B, T, I)) * np.where(valid, 1.0, PADDING),
        "h0": np.tanh(draws.normal("h0", state_shape)),
        "c0": draws.normal("c0", state_shape),
    }
    if case.has("huge-padding"):
        floats["x"] = np.where(valid, floats["x"], np.copysign(HUGE_PADDING, floats["x"]))
    if case.has("zero-state"):
        floats |= {name: np.zeros(state_shape) for name in ("h0", "c0")}
    if case.has("strides-expanded"):  # As a learned first state is.
        floats |= {name: floats[name][..., :1, :].repeat(B, -2) for name in ("h0", "c0")}
    if case.has("large-cell"):
        floats["c0"] *= 200.0  # Past where exp overflows in a naive tanh, and past any clip.
    if case.has("counting"):
        floats["c0"] += 64.0  # Steps of a tenth show here in float16, and not in bfloat16.
    for index in range(layers * directions):
        inputs = I if index < directions else directions * H
        for name, (letters, array) in _weights(case, inputs, H, index, draws).items():
            key = f"{name}_{index}" if stacked else name
            floats[key], axes[key] = array, letters

    dtype = case["dtype"]
    shapes = {"y": (B, T, directions * H), "h_n": state_shape, "c_n": state_shape}
    cotangents = {name: draws.cotangent(name, shape) for name, shape in shapes.items()}
    cotangents["y"] *= valid
    for name, x in cotangents.items():
        cotangents[name] = zero_outside(x, axes[name], sample)
    options = {"reverse": case.has("reverse")} if case.has("reverse|explicit-forward") else {}
    if directions == 2:
        options["bidirectional"] = True
    return Call(
        arrays={name: rounded(array, dtype) for name, array in floats.items()} | padding,
        options=options,
        cotangents={name: rounded(array, dtype) for name, array in cotangents.items()},
        results={name: (shape, (dtype,)) for name, shape in shapes.items()},
        axes=axes,
        weak=("h0", "c0") if case.has("weak-state") else (),
        sample=sample,
    )


def _weights(
    case: Case, inputs: int, H: int, index: int, draws: Draws
) -> dict[str, tuple[str, np.ndarray]]:
    """The recurrence contracts, or rounding errors would grow until they hid any fault."""

    def normal(name: str, *shape: int) -> np.ndarray:
        return draws.normal(f"{name} {index}", shape)

    bias = 0.5 * normal("bias", 4 * H)
    recurrent = 0.6 * H**-0.5 * normal("recurrent_kernel", H, 4 * H)
    if case.has("saturated"):
        # A third of the gates shut or open, far enough out that exp overflows in float32.
        bias[::3] = 100.0 * np.sign(bias[::3])
    if case.has("slow-forget"):
        # The first steps still reach the last, so that a truncated backward pass shows.
        bias[:H] -= 3.0
        bias[H : 2 * H] += 5.0
        recurrent *= 0.2
    if case.has("counting"):
        # Nothing is forgotten, and the cell grows by small steps that a coarse one would lose.
        bias[:H] -= 2.0
        bias[H : 2 * H] += 20.0
        bias[2 * H : 3 * H] += 2.0
        recurrent *= 0.2
    return {
        "kernel": ("IG", inputs**-0.5 * normal("kernel", inputs, 4 * H)),
        "recurrent_kernel": ("HG", recurrent),
        "bias": ("G", bias),
    }


def _padding(case: Case, B: int, T: int, draws: Draws) -> dict[str, np.ndarray]:
    if case.has("no-padding"):
        return {}
    choices = [max(length, 1) for length in (T // 2 + 1, T, 1, T - 1, 2 if T > 2 else 1)]
    if case.has("zero-length"):
        choices[3] = 0
    lengths = draws.lengths("seq_lengths", choices, B)
    if case.has("lengths"):
        return {"seq_lengths": lengths}
    mask = np.arange(T) < lengths[:, None]
    if case.has("mask-left"):
        mask = mask[:, ::-1]
    if case.has("mask-holes"):
        mask = np.array([draws.structure("mask").permutation(row) for row in mask])
        mask[0, :3] = [True, False, True][:T]
    return {"mask": mask}
