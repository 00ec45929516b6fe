"""tokamax's ring attention for TPUs, around splash. It has no public name yet."""

from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from tokamax._src.ops.splash_attention import ring_attention_kernel as ring

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="splash",
    dtypes=["bfloat16", "float32"],
    layout="BNTH",
    strict=["sharded-sequence"],
    seq_multiple=128,
    head_dims=[64],
    axes={"base2": [False, True]},  # Its own tests use the first, and its default is the second.
    unsupported=["unbatched", "sharded-batch|sharded-heads"],
)
def attention(q, k, v, *, is_causal=False, base2=False):
    mesh, mask = Mesh(jax.devices(), "ring"), np.ones((q.shape[2], k.shape[2]), bool)
    config = replace(ring.SplashConfig.get_default(), use_base2_exp=base2)
    shards = {"ring_axis": "ring", "q_seq_shards": mesh.size, "kv_seq_shards": mesh.size}
    mask = np.tril(mask) if is_causal else mask
    kernel = ring.make_ring_attention(mask, config=config, is_mqa=False, **shards)

    def local(kernel, q, k, v):
        return jax.vmap(lambda q, k, v: kernel(q, k, v, None))(q, k, v)

    split = PartitionSpec(None, None, "ring")
    specs = kernel.manual_sharding_spec(), split, split, split
    mapped = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return mapped(kernel, q * q.shape[-1] ** -0.5, k, v)  # The kernel takes no scale.
