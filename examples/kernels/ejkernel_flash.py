"""ejkernel's flash attention, in plain JAX and in Pallas for TPUs."""

import jax.numpy as jnp
from ejkernel import kernel_registry

from pytest_attn_conformance import attention_impl

KEYWORDS = {
    "scale": "softmax_scale",
    "is_causal": "causal",
    "local_window_size": "sliding_window",
    "logit_softcap": "logits_soft_cap",
    "query_segment_ids": "q_segment_ids",
    "key_value_segment_ids": "kv_segment_ids",
}


def adapter(platform, chip, **declared):
    kernel = kernel_registry.get("flash_attention", platform, chip)

    @attention_impl(keywords=KEYWORDS, softcap_after_bias=True, **declared)
    def attention(q, k, v, *, bias=None, logits_soft_cap=None, **options):
        if bias is not None:
            bias = jnp.broadcast_to(bias, (q.shape[0], q.shape[2], q.shape[1], k.shape[1]))
        return kernel(q, k, v, bias=bias, logits_soft_cap=logits_soft_cap, **options)

    return attention


LACKS = ["unbatched", "mask", "q-lengths", "kv-lengths"]
TPU = {"backend": "pallas", "target": "tpu-v5e", "seq_multiple": 128, "head_dims": [64, 128]}
xla = adapter("xla", "any", loose=["logits"], unsupported=LACKS)
tpu = adapter("pallas", "tpu", **TPU, unsupported=[*LACKS, "float16", "sharded"])
