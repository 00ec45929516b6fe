"""JAX's Pallas kernel for one decoding step on GPUs. jax 0.12 lacks it."""

from jax.experimental.pallas.ops.gpu.decode_attention import gqa

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="pallas",
    target="h100",
    gradients=False,
    decode_only=True,
    seq_multiple=256,
    head_dims=[64, 32, 128],
    axes={"k_splits": [2, 1]},
    keywords={"key_value_seq_lengths": "lengths"},
    unsupported=["unbatched", "sharded"],
)
def attention(q, k, v, *, scale=None, lengths=None, k_splits=2):
    return gqa(q[:, 0], k, v, kv_seq_len=lengths, sm_scale=scale, k_splits=k_splits)[:, None]
