"""MLX's attention on the CPU. It takes arrays of its own, and says "causal" in place of a mask."""

import mlx.core as mx
import numpy as np

from pytest_attn_conformance import attention_impl


def to_mlx(x):
    if x is None or x.dtype == bool:
        return x if x is None else mx.array(x)
    return mx.array(x.astype(np.float32)).astype(getattr(mx, x.dtype.name))


@attention_impl(
    framework="numpy",
    layout="BNTH",
    value_dim=True,
    causal_alignment="bottom-right",
    keywords={"bias": "mask"},
    loose=["logits"],
    unsupported=["unbatched", "bias-float32", "causal+bias|mask", "window+!causal"],
)
def attention(
    q, k, v, *, scale=None, mask=None, is_causal=False, local_window_size=None, sinks=None
):
    output = mx.fast.scaled_dot_product_attention(
        *map(to_mlx, (q, k, v)),
        scale=q.shape[-1] ** -0.5 if scale is None else scale,
        mask="causal" if is_causal else to_mlx(mask),
        window_size=-1 if local_window_size is None else int(np.ravel(local_window_size)[0]) + 1,
        sinks=to_mlx(sinks),
    )
    return np.array(output.astype(mx.float32)).astype(q.dtype)
