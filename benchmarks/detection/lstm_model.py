"""An LSTM in float32 with its backward pass, and a name for each step."""

import numpy as np

from pytest_attn_conformance import lstm_impl

from .steps import Model

F32 = np.float32
WEIGHTS = ("kernel", "recurrent_kernel", "bias")


def facts(given):
    holds = {
        "half": given["x"].dtype.itemsize == 2,
        "lengths": "seq_lengths" in given,
        "mask": "mask" in given,
        "reverse": given.get("reverse"),
        "stacked": given["h0"].ndim == 3,
        "bidirectional": given.get("bidirectional"),
        "deep": "kernel_1" in given and len(given["h0"]) > 1 + given.get("bidirectional", 0),
    }
    return [word for word, true in holds.items() if true]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def forward(s):
    given = s.given
    s.dtype = given["x"].dtype
    s.stacked = given["h0"].ndim == 3
    s.B, s.T, _ = given["x"].shape
    s.H = given["h0"].shape[-1]
    s.h0, s.c0 = (given[name].astype(F32).reshape(-1, s.B, s.H) for name in ("h0", "c0"))
    s.lengths = given.get("seq_lengths", np.full(s.B, s.T))
    s.mask = given.get("mask", np.ones((s.B, s.T), bool))
    s.valid = s.mask & (np.arange(s.T) < s.lengths[:, None])
    s.directions = 2 if given.get("bidirectional") else 1
    s.layers = [range(i, i + s.directions) for i in range(0, len(s.h0), s.directions)]
    s.tapes, finals = {}, []
    s.x = given["x"].astype(F32)
    for layer in s.layers:
        s.outputs = [_direction(s, index, finals) for index in layer]
        s.x = np.concatenate(s.outputs, -1)
    s.y = s.x
    s.h_n, s.c_n = (np.stack(states) for states in zip(*finals, strict=True))
    shape = given["h0"].shape
    found = {"y": s.y, "h_n": s.h_n.reshape(shape), "c_n": s.c_n.reshape(shape)}
    s.results = {name: x.astype(s.dtype) for name, x in found.items()}
    return s.results


def _direction(s, index, finals):
    s.index = index
    s.weight_index, s.state_index = index, index
    s.W, s.U, s.b = (s.given[_name(s, name, s.weight_index)].astype(F32) for name in WEIGHTS)
    s.reverse = s.given.get("reverse", False) != bool(index % s.directions)
    s.order = list(range(s.T))[:: -1 if s.reverse else 1]
    s.steps = s.valid
    s.h, s.c = s.h0[s.state_index], s.c0[s.state_index]
    y, tape = np.zeros((s.B, s.T, s.H), F32), []
    for t in s.order:
        s.t = t
        s.live = s.steps[:, s.t, None]
        s.z = s.x[:, s.t] @ s.W + s.h @ s.U + s.b
        s.zi, s.zf, s.zg, s.zo = s.z.reshape(s.B, 4, s.H).swapaxes(0, 1)
        s.i, s.f, s.g, s.o = sigmoid(s.zi), sigmoid(s.zf), np.tanh(s.zg), sigmoid(s.zo)
        s.new_c = s.f * s.c + s.i * s.g
        s.squashed = np.tanh(s.new_c)
        s.new_h = s.o * s.squashed
        s.emitted = np.where(s.live, s.new_h, 0)
        y[:, s.t] = s.emitted
        tape.append({n: vars(s)[n] for n in ("t", "live", "h", "c", *"ifgo", "squashed")})
        s.next_h, s.next_c = np.where(s.live, s.new_h, s.h), np.where(s.live, s.new_c, s.c)
        s.h, s.c = s.next_h, s.next_c
    s.sequence = y
    s.final = s.h, s.c
    finals.append(s.final)
    s.tapes[index] = s.x, s.W, s.U, tape
    return s.sequence


def backward(s):
    s.dy = s.cotangents["y"].astype(F32)
    s.dh_n, s.dc_n = (s.cotangents[n].astype(F32).reshape(s.h0.shape) for n in ("h_n", "c_n"))
    found = {"h0": np.zeros_like(s.h0), "c0": np.zeros_like(s.c0)}
    for layer in reversed(s.layers):
        shares = zip(layer, np.split(s.dy, s.directions, -1), strict=True)
        s.dxs = [direction_backward(s, index, share, found) for index, share in shares]
        s.dy = sum(s.dxs)
    s.gradients = {n: g.reshape(s.given[n].shape) for n, g in {**found, "x": s.dy}.items()}
    return s.gradients


def direction_backward(s, index, dy, found):
    x, W, U, tape = s.tapes[index]
    dx = np.zeros_like(x)
    s.dW, s.dU, s.db = np.zeros_like(W), np.zeros_like(U), np.zeros(4 * s.H, F32)
    s.dh, s.dc = s.dh_n[index], s.dc_n[index]
    for saved in reversed(tape):
        vars(s).update(saved)
        s.live_again = s.live
        s.d_new_h = s.live_again * (s.dh + dy[:, s.t])
        s.d_new_c = s.live_again * (s.dc + s.d_new_h * s.o * (1 - s.squashed**2))
        s.dzi, s.dzf = s.d_new_c * s.g * s.i * (1 - s.i), s.d_new_c * s.c * s.f * (1 - s.f)
        s.dzg, s.dzo = s.d_new_c * s.i * (1 - s.g**2), s.d_new_h * s.squashed * s.o * (1 - s.o)
        s.dz = np.concatenate([s.dzi, s.dzf, s.dzg, s.dzo], -1)
        dx[:, s.t] = s.dz @ W.T
        s.dW, s.dU, s.db = s.dW + x[:, s.t].T @ s.dz, s.dU + s.h.T @ s.dz, s.db + s.dz.sum(0)
        s.earlier_dh = np.where(s.live_again, s.dz @ U.T, s.dh)
        s.earlier_dc = np.where(s.live_again, s.d_new_c * s.f, s.dc)
        s.dh, s.dc = s.earlier_dh, s.earlier_dc
    found["h0"][index], found["c0"][index] = s.dh, s.dc
    found |= {_name(s, n, index): g for n, g in zip(WEIGHTS, (s.dW, s.dU, s.db), strict=True)}
    return dx


def _name(s, name, index):
    return f"{name}_{index}" if s.stacked else name


def declare(function, **declared):
    @lstm_impl(stacked=True, **declared)
    def lstm(x, h0, c0, kernel, recurrent_kernel, bias, **options):
        arrays = {n: options.pop(n) for n in ("seq_lengths", "mask") if n in options}
        for name, weight in zip(WEIGHTS, (kernel, recurrent_kernel, bias), strict=True):
            listed = isinstance(weight, list)
            arrays |= {f"{name}_{i}": w for i, w in enumerate(weight)} if listed else {name: weight}
        found = function({"x": x, "h0": h0, "c0": c0, **arrays}, options)
        return found["y"], found["h_n"], found["c_n"]

    return lstm


LOOP = Model(forward, backward, facts, declare)
