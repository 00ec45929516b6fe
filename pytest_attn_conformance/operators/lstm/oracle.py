"""The LSTM and its backpropagation through time, in NumPy float64.

Every array may have leading axes beyond the contract's; the bounds use them to run many trials at
once, with `Rounding` disturbing each value that an implementation would round.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...core.call import Arrays
from ..rounding import EXACT, Rounding

WEIGHTS = ("kernel", "recurrent_kernel", "bias")
Backward = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, ...]]


def valid_steps(arrays: Arrays, B: int, T: int) -> np.ndarray:
    """Boolean [B,T]."""
    in_length = np.arange(T) < arrays.get("seq_lengths", np.full(B, T))[:, None]
    return in_length & arrays.get("mask", True)


def solve(
    arrays: Arrays, options: Mapping[str, Any], cotangents: Arrays, r: Rounding = EXACT
) -> dict[str, np.ndarray]:
    """The three results, and with cotangents the gradients. `y` is zero at padded steps."""
    a = {name: array.astype(np.float64) for name, array in {**arrays, **cotangents}.items()}
    valid = valid_steps(arrays, *a["x"].shape[:2])
    stacked = "kernel" not in a
    h0, c0 = (a[name] if stacked else a[name][None] for name in ("h0", "c0"))
    names = [[f"{name}_{i}" if stacked else name for name in WEIGHTS] for i in range(len(h0))]
    directions = 2 if options.get("bidirectional") else 1
    layers = [range(i, i + directions) for i in range(0, len(h0), directions)]

    y, passes = a["x"], {}
    for layer in layers:
        for i in layer:
            reverse = options.get("reverse", False) != bool(i % directions)
            W, U, b = (a[name] for name in names[i])
            passes[i] = _direction(y, h0[i], c0[i], W, U, b, valid, reverse, r)
        y = np.concatenate([passes[i][0] for i in layer], axis=-1)

    def states(parts: dict[int, Any], position: int) -> np.ndarray:
        each = np.broadcast_arrays(*(parts[i][position] for i in range(len(h0))))
        return np.stack(each, axis=-3) if stacked else each[0]

    result = {"y": y, "h_n": states(passes, 1), "c_n": states(passes, 2)}
    if not cotangents:
        return result

    dh_n, dc_n = (a[name] if stacked else a[name][None] for name in ("h_n", "c_n"))
    dy, gradients = a["y"], {}
    for layer in reversed(layers):
        for i, share in zip(layer, np.split(dy, directions, axis=-1), strict=True):
            gradients[i] = passes[i][3](share, dh_n[i], dc_n[i])
        dy = r(np.sum([gradients[i][0] for i in layer], axis=0))
    result |= {"dx": dy, "dh0": states(gradients, 1), "dc0": states(gradients, 2)}
    for i, weights in enumerate(names):
        result |= {f"d{name}": g for name, g in zip(weights, gradients[i][3:], strict=True)}
    return result


def _direction(
    x: np.ndarray,
    h: np.ndarray,
    c: np.ndarray,
    W: np.ndarray,
    U: np.ndarray,
    b: np.ndarray,
    valid: np.ndarray,
    reverse: bool,
    r: Rounding,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Backward]:
    """One layer in one direction: y, h_n, c_n, and the function that runs it backward."""
    T = valid.shape[1]
    order = range(T - 1, -1, -1) if reverse else range(T)
    ys, saved = {}, {}
    for t in order:
        live = valid[:, t, None]
        z = r(r(r.dot(x[..., t, :], W) + b) + r.dot(h, U))
        zi, zf, zg, zo = np.split(z, 4, axis=-1)
        # A sigmoid may be computed through tanh, and then its error does not shrink near zero.
        i, f, o = (r(0.5 + 0.5 * np.tanh(gate / 2), 1.0) for gate in (zi, zf, zo))
        g = r(np.tanh(zg), 1.0)
        new_c = r(r(f * c) + r(i * g))
        squashed = r(np.tanh(new_c), 1.0)
        new_h = r(o * squashed)
        saved[t] = h, c, i, f, g, o, squashed
        ys[t] = np.where(live, new_h, 0.0)
        h, c = np.where(live, new_h, h), np.where(live, new_c, c)

    def backward(dy: np.ndarray, dh: np.ndarray, dc: np.ndarray) -> tuple[np.ndarray, ...]:
        dxs, dzs = {}, {}
        for t in reversed(order):
            live = valid[:, t, None]
            _, old_c, i, f, g, o, squashed = saved[t]
            d_new_h = np.where(live, r(dh + dy[..., t, :]), 0.0)
            d_new_c = np.where(live, r(dc + r(d_new_h * o * (1 - squashed**2))), 0.0)
            d_gates = (
                d_new_c * g * i * (1 - i),
                d_new_c * old_c * f * (1 - f),
                d_new_c * i * (1 - g**2),
                d_new_h * squashed * o * (1 - o),
            )
            dz = dzs[t] = r(r(np.concatenate(d_gates, axis=-1)))
            dxs[t] = r.dot(dz, W.T)
            dh, dc = np.where(live, r.dot(dz, U.T), dh), np.where(live, r(d_new_c * f), dc)
        inputs = [(x[..., t, :], saved[t][0], np.ones((len(valid), 1))) for t in dzs]
        dW, dU, db = (r.summed(each, list(dzs.values())) for each in zip(*inputs, strict=True))
        return np.stack([dxs[t] for t in range(T)], axis=-2), dh, dc, dW, dU, db[..., 0, :]

    return np.stack([ys[t] for t in range(T)], axis=-2), h, c, backward
