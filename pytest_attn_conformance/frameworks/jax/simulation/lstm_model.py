"""cuDNN's LSTM in NumPy, run from the flat weights. `benchmarks/cudnn.md` lists what this assumes.

Forward:  (x, h0, c0, weights, lengths) -> (y, h_n, c_n, [workspace], reserve)
Backward: (dy, dh_n, dc_n, x, h0, c0, weights, y, reserve, dw, lengths)
          -> (dx, dh0, dc0, dw, [workspace])

A cell is one direction of one layer. The reserve space carries every cell's gates and states from
the forward call to the backward call.
"""

import math
from typing import Any

import numpy as np

from ..host_call import Shapes
from .custom_call import CustomCall, Tensor, not_modelled, require, require_tensors

_SAVED = 6  # i, f, g, o, c, h


def reserve_size(cells: int, B: int, T: int, H: int) -> int:
    return cells * B * T * _SAVED * H


def _shapes(cells: int, directions: int, I: int, H: int) -> list[tuple[int, ...]]:
    """The pieces of the flat weights: two matrices for each cell, then two biases for each."""
    widths = [I if cell < directions else directions * H for cell in range(cells)]
    matrices: list[tuple[int, ...]] = [(4 * H, n) for width in widths for n in (width, H)]
    return matrices + [(4 * H,)] * (2 * cells)


def _cells(flat: np.ndarray, cells: int, directions: int, I: int, H: int) -> list[list[np.ndarray]]:
    """For each cell, views of its input matrix, recurrent matrix and two biases."""
    shapes = _shapes(cells, directions, I, H)
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    views = [x.reshape(shape) for x, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
    return [views[2 * n : 2 * n + 2] + views[2 * (cells + n) :][:2] for n in range(cells)]


def describe(call: CustomCall) -> dict[str, Any]:
    """What `execute` needs to know of the call. Raises for a call that cuDNN would refuse."""
    backward, config = "_bwd" in call.target, call.config
    if config["dropout"]:
        raise not_modelled("dropout between LSTM layers")
    x, h0 = call.operands[3:5] if backward else call.operands[:2]
    require(len(x.shape) == len(h0.shape) == 3, f"x and h0 need three axes, not {x} and {h0}")
    (B, T, I), (cells, _, H) = x.shape, h0.shape
    require(min(B, T, I, H, cells) > 0, "an axis is empty")
    directions = 2 if config["bidirectional"] else 1
    require(cells % directions == 0, f"h0 is {h0}, but each layer has two directions")
    I, H = config.get("input_size", I), config.get("hidden_size", H)
    cells = config.get("num_layers", cells // directions) * directions

    x, y = Tensor("f32", (B, T, I)), Tensor("f32", (B, T, directions * H))
    state, lengths = Tensor("f32", (cells, B, H)), Tensor("i32", (B,))
    flat = Tensor("f32", (sum(map(math.prod, _shapes(cells, directions, I, H))),))
    reserve = Tensor("f32", (reserve_size(cells, B, T, H),))
    if backward:
        operands = [y, state, state, x, state, state, flat, y, reserve, flat, lengths]
        require_tensors("operands", call.operands, operands)
        require_tensors("results", call.results[:4], [x, state, state, flat])
    else:
        require_tensors("operands", call.operands, [x, state, state, flat, lengths])
        require_tensors("results", call.results[:3] + call.results[-1:], [y, state, state, reserve])
    return {"backward": backward, "directions": directions}


def _steps(lengths: np.ndarray, cell: int, directions: int) -> list[tuple[int, np.ndarray]]:
    """Each time in the cell's order, with the examples that are long enough to have it."""
    times = range(lengths.max())[:: -1 if cell % directions else 1]
    return [(t, np.flatnonzero(t < lengths)) for t in times]


def _cell_input(x: np.ndarray, saved: np.ndarray, cell: int, directions: int) -> np.ndarray:
    first = cell - cell % directions
    return np.concatenate(list(saved[first - directions : first, :, :, 5]), -1) if first else x


def _forward(directions: int, operands: list[np.ndarray], shapes: Shapes) -> list[np.ndarray]:
    x, h0, c0, flat, lengths = operands
    (B, T, I), (cells, _, H) = x.shape, h0.shape
    saved = np.zeros((cells, B, T, _SAVED, H), np.float32)
    h_n, c_n = h0.copy(), c0.copy()
    for cell, (W, R, b_W, b_R) in enumerate(_cells(flat, cells, directions, I, H)):
        projected = _cell_input(x, saved, cell, directions) @ W.T + b_W + b_R
        h, c = h_n[cell], c_n[cell]
        for t, b in _steps(lengths, cell, directions):
            gates = (projected[b, t] + h[b] @ R.T).reshape(-1, 4, H).swapaxes(0, 1)
            (i, f, _, o), g = 1 / (1 + np.exp(-gates)), np.tanh(gates[2])
            c[b] = f * c[b] + i * g
            h[b] = o * np.tanh(c[b])
            saved[cell, b, t] = np.stack([i, f, g, o, c[b], h[b]], axis=1)
    workspace = [np.zeros(shape) for shape in shapes[3:-1]]
    return [_cell_input(x, saved, cells, directions), h_n, c_n, *workspace, saved.ravel()]


def _backward(directions: int, operands: list[np.ndarray]) -> list[np.ndarray]:
    d_above, dh_n, dc_n, x, h0, c0, flat, y, reserve, d_flat, lengths = operands
    (B, T, I), (cells, _, H) = x.shape, h0.shape
    saved, d_flat = reserve.reshape(cells, B, T, _SAVED, H).copy(), d_flat.copy()
    saved[-directions:, :, :, 5] = np.split(y, directions, -1)
    weights, d_weights = (_cells(w, cells, directions, I, H) for w in (flat, d_flat))
    dh0, dc0, real = dh_n.copy(), dc_n.copy(), np.arange(T) < lengths[:, None]
    for first in reversed(range(0, cells, directions)):
        below = _cell_input(x, saved, first, directions)
        d_below = np.zeros_like(below)
        for cell, dy in enumerate(np.split(d_above, directions, -1), first):
            (W, R, _, _), (dW, dR, db_W, db_R) = weights[cell], d_weights[cell]
            steps, state = _steps(lengths, cell, directions), np.stack([c0[cell], h0[cell]], 1)
            before = np.zeros((B, T, 2, H), np.float32)
            for t, b in steps:
                before[b, t], state[b] = state[b], saved[cell, b, t, 4:]
            d_gates = np.zeros((B, T, 4 * H), np.float32)
            for t, b in reversed(steps):
                i, f, g, o, c, _ = saved[cell, b, t].swapaxes(0, 1)
                dh = dh0[cell, b] + dy[b, t]
                dc = dc0[cell, b] + dh * o * (1 - np.tanh(c) ** 2)
                d_i, d_f = dc * g * i * (1 - i), dc * before[b, t, 0] * f * (1 - f)
                d_g, d_o = dc * i * (1 - g * g), dh * np.tanh(c) * o * (1 - o)
                d_gates[b, t] = np.concatenate([d_i, d_f, d_g, d_o], -1)
                dh0[cell, b], dc0[cell, b] = d_gates[b, t] @ R, dc * f
            d_below[real] += d_gates[real] @ W
            dW += d_gates[real].T @ below[real]
            dR += d_gates[real].T @ before[real][:, 1]
            db_W += d_gates[real].sum(0)
            db_R += d_gates[real].sum(0)
        d_above = d_below
    return [d_above, dh0, dc0, d_flat]


def execute(spec: dict[str, Any], operands: list[np.ndarray], shapes: Shapes) -> list[np.ndarray]:
    lengths, T = operands[-1], operands[0].shape[1]
    require(((lengths >= 0) & (lengths <= T)).all(), f"lengths {lengths} not in 0..{T}")
    # Both failures are reported from hardware in https://github.com/jax-ml/jax/issues/17966.
    if spec["backward"]:
        require(lengths.all(), "the backward pass fails when any sequence has length 0")
        return _backward(spec["directions"], operands)
    require(lengths.any(), "the forward pass fails when every sequence has length 0")
    return _forward(spec["directions"], operands, shapes)
