"""The ring attention of the `ringattention` package, in plain JAX."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from ringattention import ringattention_jax

from pytest_attn_conformance import attention_impl

CHUNK = 16
LACKS = ["gqa", "mqa", "unbatched", "sharded-batch|sharded-heads"]


@attention_impl(strict=["sharded-sequence"], seq_multiple=CHUNK, unsupported=LACKS)
def attention(q, k, v, *, is_causal=False):
    options = {
        "causal_block_size": 1 if is_causal else None,
        "query_chunk_size": CHUNK,
        "key_chunk_size": CHUNK,
        "deterministic": True,
        "dropout_rng": None,
        "attn_pdrop": 0.0,
        "dtype": jnp.float32,
        "policy": jax.checkpoint_policies.nothing_saveable,
        "precision": None,
        "prevent_cse": True,
    }

    def local(q, k, v):
        return ringattention_jax(q, k, v, None, None, None, "ring", True, options)

    mesh, split = Mesh(jax.devices(), "ring"), PartitionSpec(None, "ring")
    mapped = jax.shard_map(local, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    return mapped(q, k, v)
