"""The GRU and its gradients in float64. Each value that a kernel would round goes through `r`."""

import numpy as np

from pytest_attn_conformance.extending import Call, Rounding


def solve(call: Call, r: Rounding) -> dict[str, np.ndarray]:
    a = {name: x.astype(np.float64) for name, x in {**call.arrays, **call.cotangents}.items()}
    x, h, W, U, b = (a[name] for name in ("x", "h0", "kernel", "recurrent_kernel", "bias"))
    B, T, _ = x.shape
    valid = np.arange(T) < a.get("seq_lengths", np.full(B, T))[:, None]
    order = range(T)[:: -1 if call.options.get("reverse") else 1]

    ys, saved = {}, {}
    for t in order:
        xr, xz, xn = np.split(r(r.dot(x[:, t], W) + b), 3, axis=-1)
        hr, hz, hn = np.split(r.dot(h, U), 3, axis=-1)
        # A gate may be computed through tanh, so its error does not shrink near zero.
        reset, keep = (r(0.5 + 0.5 * np.tanh(r(gate) / 2), 1.0) for gate in (xr + hr, xz + hz))
        new = r(np.tanh(r(xn + r(reset * hn))), 1.0)
        saved[t] = h, reset, keep, new, hn
        stepped = r(r(r(1 - keep) * new) + r(keep * h))
        ys[t] = np.where(valid[:, t, None], stepped, 0.0)
        h = np.where(valid[:, t, None], stepped, h)
    answers = {"y": np.stack([ys[t] for t in range(T)], axis=-2), "h_n": h}
    if not call.cotangents:
        return answers

    dh, from_x, from_h = a["h_n"], {}, {}
    for t in reversed(order):
        old, reset, keep, new, hn = saved[t]
        d_stepped = np.where(valid[:, t, None], r(dh + a["y"][:, t]), 0.0)
        dn = r(d_stepped * (1 - keep) * (1 - new**2))
        dr = r(dn * hn * reset * (1 - reset))
        dz = r(d_stepped * r(old - new, abs(old) + abs(new)) * keep * (1 - keep))
        from_x[t] = r(np.concatenate([dr, dz, dn], axis=-1))
        from_h[t] = r(np.concatenate([dr, dz, dn * reset], axis=-1))
        dh = np.where(valid[:, t, None], r(r(d_stepped * keep) + r.dot(from_h[t], U.T)), dh)
    dxs, dhs = ([each[t] for t in range(T)] for each in (from_x, from_h))
    return answers | {
        "dx": np.stack([r.dot(d, W.T) for d in dxs], axis=-2),
        "dh0": dh,
        "dkernel": r.summed([x[:, t] for t in range(T)], dxs),
        "drecurrent_kernel": r.summed([saved[t][0] for t in range(T)], dhs),
        "dbias": r.summed([np.ones((B, 1))] * T, dxs)[..., 0, :],
    }
