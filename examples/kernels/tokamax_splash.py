"""tokamax's own splash attention for TPUs."""

import tokamax

from pytest_attn_conformance import attention_impl

splash = tokamax.ops.splash_attention


@attention_impl(
    backend="splash",
    dtypes=["bfloat16", "float32"],
    layout="BNTH",
    seq_multiple=128,
    head_dims=[128, 64],
    value_dim=True,
    keywords={
        "query_segment_ids": "q_ids",
        "key_value_segment_ids": "kv_ids",
        "logit_softcap": "cap",
    },
    unsupported=["sharded"],  # XLA cannot partition a Pallas kernel.
)
def attention(q, k, v, *, is_causal=False, q_ids=None, kv_ids=None, cap=None, sinks=None):
    q = q * q.shape[-1] ** -0.5  # The kernel takes no scale.
    segments = None if q_ids is None else (q_ids, kv_ids)
    options = {"is_causal": is_causal, "attn_logits_soft_cap": cap, "implementation": "mosaic_tpu"}
    return splash(q, k, v, None, segments, sinks, **options)
