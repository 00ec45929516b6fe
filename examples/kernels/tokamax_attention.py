"""`tokamax.dot_product_attention`, held to each of its implementations in turn."""

import jax.numpy as jnp
import tokamax

from pytest_attn_conformance import Unsupported, attention_impl

HALF = ["bfloat16", "float16"]
GPU = {"backend": "pallas", "target": "h100"}


def adapter(implementation, **declared):
    @attention_impl(value_dim=True, softcap_after_bias=True, **declared)
    def attention(q, k, v, *, bias=None, mask=None, logit_softcap=None, **options):
        # tokamax asks for every axis of a bias or a mask, even those that broadcast.
        bias, mask = (None if x is None else jnp.array(x, ndmin=q.ndim) for x in (bias, mask))
        options |= {"logits_soft_cap": logit_softcap, "implementation": implementation}
        try:
            return tokamax.dot_product_attention(q, k, v, bias, mask, **options)
        except NotImplementedError as refusal:  # This is how an implementation declines a call.
            raise Unsupported(str(refusal)) from refusal

    return attention


xla = adapter("xla")
xla_chunked = adapter("xla_chunked")
cudnn = adapter("cudnn", backend="cudnn", dtypes=HALF, seq_multiple=2, unsupported=["softcap"])
mosaic_gpu = adapter("mosaic", **GPU, dtypes=HALF, unsupported=["sharded"])
mosaic_tpu = adapter(
    "mosaic",
    backend="splash",
    dtypes=["bfloat16", "float32"],
    seq_multiple=128,
    unsupported=["bias", "q-lengths", "kv-lengths", "window", "mask-full", "sharded"],
)
