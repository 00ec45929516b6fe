"""tokamax's `kimi_delta_attention`, whose heads come first and whose sequences are segments."""

import jax.numpy as jnp
from tokamax._src.ops.kda.api import kimi_delta_attention

from pytest_attn_conformance import linear_attention_impl


def adapter(implementation, **declared):
    @linear_attention_impl(decays=["head", "channel"], **declared)
    def attention(
        query,
        key,
        value,
        *,
        log_decay,
        beta,
        scale=None,
        initial_state=None,
        normalize_qk=False,
        starts=None,
    ):
        (B, T, N, K), V = key.shape, value.shape[-1]
        arrays = query, key, value, log_decay.reshape(B, T, N, -1), beta
        packing = {}
        if starts is not None:
            ids = jnp.searchsorted(starts, jnp.arange(T), side="right")[None]
            packing = {"segment_ids": ids, "max_num_segments": len(starts) - 1}
        elif implementation == "mosaic" and T % 64:  # Only with segments does it take any length.
            packing = {"segment_ids": jnp.ones((B, T), int), "max_num_segments": 1}
        output, state = kimi_delta_attention(
            *(jnp.moveaxis(x, 2, 0) for x in arrays),
            scale=scale,
            initial_state=None if initial_state is None else initial_state.reshape(B, -1, N, K, V),
            output_final_state=True,
            use_qk_l2norm=normalize_qk,
            per_channel_gate=log_decay.ndim == 4,
            implementation=implementation,
            **packing,
        )
        return jnp.moveaxis(output, 0, 2), state.reshape(-1, N, K, V)

    return attention


xla = adapter("xla", unsupported=["gqa|mqa"])
mosaic_tpu = adapter(
    "mosaic",
    backend="pallas",
    target="tpu-v6e",
    dtypes=["float32", "bfloat16"],
    unsupported=["gqa|mqa"],
)
