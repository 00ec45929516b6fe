"""JAX's FlashAttention 3 for Hopper, written in Mosaic GPU."""

from jax.experimental.pallas.ops.gpu import attention_mgpu

from pytest_attn_conformance import attention_impl

BLOCKS = ("block_q", "block_kv", "block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq")
DECLARED = {
    "backend": "pallas",
    "target": "h100",
    "dtypes": ["float16"],  # It lets bfloat16 in, but its buffers are float16, so that raises.
    "seq_multiple": 128,
    "head_dims": [64, 128],
    "heads": [(1, 1), (2, 1)],  # Few, because the GPU interpreter is slow.
    "unsupported": ["unbatched", "sharded"],
}


@attention_impl(**DECLARED, gradients=False)  # The backward pass refuses a causal mask.
def forward(q, k, v, *, is_causal=False):
    blocks = dict.fromkeys(BLOCKS, 64)
    config = attention_mgpu.TuningConfig(**blocks, max_concurrent_steps=2, causal=is_causal)
    return attention_mgpu.attention(q * q.shape[-1] ** -0.5, k, v, config)  # It takes no scale.


@attention_impl(**DECLARED)
def attention(q, k, v):
    return forward(q, k, v)
