"""Linear attention in NumPy, with one planted fault at a time."""

from itertools import pairwise

import numpy as np

from pytest_attn_conformance import linear_attention_impl


def planted(fault=None, **declared):
    @linear_attention_impl(framework="numpy", **{"decays": ["head", "channel"], **declared})
    def kernel(
        query,
        key,
        value,
        *,
        log_decay=None,
        beta=None,
        scale=None,
        initial_state=None,
        normalize_qk=False,
        starts=None,
    ):
        (B, T, N, K), (M, V) = key.shape, value.shape[2:]
        q, k, v = (x.astype("f4") for x in (query, key, value))
        if normalize_qk and fault != "never normalises":
            epsilon = 1e-5 if fault == "other epsilon" else 1e-6
            q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + epsilon) for x in (q, k))
        heads = np.arange(M) % N if fault == "tiled heads" else np.arange(M) // (M // N)
        q, k = (
            q[:, :, heads] * (scale or (V if fault == "scale of V" else K) ** -0.5),
            k[:, :, heads],
        )
        g = np.zeros((B, T, M, 1), "f4") if log_decay is None else log_decay.reshape(B, T, M, -1)
        decay = {"no logarithm": g, "base 2": np.exp2(g)}.get(fault, np.exp(g))[..., None]
        if fault == "decay as a ratio":
            running = np.exp(np.cumsum(g, 1) - g)
            decay = (running * np.exp(g) / running)[..., None] if T < 16 else decay
        if fault == "rounded decay":
            decay = decay.astype(value.dtype).astype("f4")
        beta = np.ones((B, T, M)) if beta is None and fault == "beta of 1" else beta
        bounds = [0, T] if starts is None else starts
        states = np.zeros(((len(bounds) - 1) * B, M, K, V), "f4")
        states[:] = 0 if initial_state is None else initial_state
        states = states.swapaxes(2, 3).copy() if fault == "transposed" else states
        output = np.empty(v.shape, "f4")
        for n, (start, end) in enumerate(pairwise(bounds)):
            S = states[n * B : n * B + B] * (end > start or fault != "forgets an empty one")
            S = S + 0 * v[:, start - 1, :, None] if fault == "reads its neighbour" and n else S
            for t in range(start, end):
                S = S * (t - start != {"loses a chunk": 64, "loses a late one": 4096}.get(fault))
                D = S if fault == "late decay" else decay[:, t] * S
                u = v[:, t]
                if beta is not None:
                    read = (k[:, t, ..., None] * (S if fault == "undecayed read" else D)).sum(-2)
                    b = beta[:, t, :, None].astype("f4")
                    u = (np.maximum(b, 0.01) if fault == "least beta" else b) * (u - read)
                S = D + k[:, t, ..., None] * u[..., None, :]
                S = S * decay[:, t] if fault == "late decay" else S
                output[:, t] = (q[:, t, ..., None] * S).sum(-2)
            S = S * np.float32(1 + 2e-7 * (fault == "depends on its batch" and len(bounds) > 2))
            if fault == "decode rounds its state" and T == 1:
                S = S.astype(value.dtype)
            states[n * B : n * B + B] = S
        return output.astype(value.dtype), states.swapaxes(
            2, 3
        ) if fault == "transposed" else states

    return kernel
