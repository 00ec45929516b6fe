"""FlyWheel's Pallas flash attention for TPUs."""

from flywheel_tpu import flash_attn_func

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="pallas",
    target="tpu-v6e",
    dtypes=["bfloat16"],
    layout="BNTH",
    seq_multiple=128,
    head_dims=[128, 64],
    causal_alignment="bottom-right",
    unsupported=["unbatched", "sharded", "vmap"],  # Pallas cannot map its copies from HBM.
)
def attention(q, k, v, *, scale=None, is_causal=False):
    return flash_attn_func(q, k, v, softmax_scale=scale, causal=is_causal)
