"""ejkernel's ring attention, in plain JAX."""

import jax
from ejkernel import kernel_registry
from jax.sharding import Mesh, PartitionSpec

from pytest_attn_conformance import attention_impl

ring_attention = kernel_registry.get("ring_attention", "xla", "any")


@attention_impl(
    strict=["sharded-sequence"],
    keywords={"local_window_size": "window", "logit_softcap": "cap"},
    unsupported=["unbatched", "sharded-batch|sharded-heads"],
)
def attention(q, k, v, *, scale=None, is_causal=False, window=None, cap=None):
    options = {"softmax_scale": scale, "sliding_window": window, "logits_soft_cap": cap}

    def local(q, k, v):
        return ring_attention(q, k, v, causal=is_causal, axis_name="ring", **options)

    mesh, split = Mesh(jax.devices(), "ring"), PartitionSpec(None, "ring")
    mapped = jax.shard_map(local, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    return mapped(q, k, v)
