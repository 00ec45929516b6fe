"""Splash attention, JAX's block-sparse Pallas kernel for TPUs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jax.sharding import PartitionSpec

from pytest_attn_conformance import attention_impl

BLOCK = 128
_PADDING_SEGMENT = -(2**31)


def block_size(length: int) -> int:
    """Larger blocks for long sequences: each step of the grid has a fixed cost."""
    return 512 if length > 512 and length % 512 == 0 else BLOCK


def _static_mask(T: int, S: int, is_causal: bool, window: int | tuple[int, int] | None) -> Any:
    """A lazy mask, from which splash works out which blocks it can skip."""
    if window is None:
        return splash.CausalMask((T, S)) if is_causal else splash.FullMask((T, S))
    left, right = (window, window) if isinstance(window, int) else window
    return splash.LocalMask((T, S), (left, 0 if is_causal else right), offset=0)


def require_whole_sequences(**arrays: jax.Array) -> None:
    """Under jit only explicit mesh axes can be seen; XLA gathers a sequence over the others."""
    for name, x in arrays.items():
        sharding = jax.typeof(x).sharding if isinstance(x, jax.core.Tracer) else x.sharding
        spec = (*getattr(sharding, "spec", ()), *[None] * x.ndim)
        if axis := spec[x.ndim - 3]:
            raise ValueError(
                f"splash needs whole sequences, but the sequence axis of {name} is sharded over "
                f"{axis!r}. Shard the batch or the heads instead."
            )


def _per_device(kernel: Callable[..., jax.Array], arrays: dict[str, Any]) -> jax.Array:
    """XLA cannot partition a Pallas kernel, so give each device its own examples and heads.

    Every array is [B, heads or 1, ...].
    """
    mesh = jax.typeof(arrays["q"]).sharding.mesh
    if mesh.size <= 1 or mesh.manual_axes:
        return kernel(arrays)
    left = list(arrays["k"].shape[:2])
    over: list[list[str]] = [[], []]
    for name, size in mesh.shape.items():
        if (axis := next((n for n in (0, 1) if left[n] % size == 0), None)) is not None:
            over[axis].append(name)
            left[axis] //= size

    def spec(x: jax.Array) -> PartitionSpec:
        return PartitionSpec(*(tuple(over[n]) or None if x.shape[n] > 1 else None for n in (0, 1)))

    specs = {name: spec(x) for name, x in arrays.items()}
    if mesh.explicit_axes:
        arrays = {
            name: jax.sharding.reshard(x, jax.NamedSharding(mesh, specs[name]))
            for name, x in arrays.items()
        }
    mapped = jax.shard_map(
        kernel, mesh=mesh, in_specs=(specs,), out_specs=specs["q"], check_vma=False
    )
    return mapped(arrays)


@attention_impl(
    backend="splash",
    dtypes=["float32", "bfloat16"],
    seq_multiple=BLOCK,
    head_dims=[128, 64],
    value_dim=True,
    unsupported=["unbatched", "sharded-sequence"],
)
def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: jax.Array | None = None,
    key_value_seq_lengths: jax.Array | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    query_segment_ids: jax.Array | None = None,
    key_value_segment_ids: jax.Array | None = None,
    logit_softcap: float | None = None,
) -> jax.Array:
    """There is no `mask`: under jit, jax 0.12.1's kernel raises on a mask that is an array."""
    query, key, value = jnp.asarray(query), jnp.asarray(key), jnp.asarray(value)
    require_whole_sequences(query=query, key=key, value=value)
    (B, T, _, H), S = query.shape, key.shape[1]
    static = _static_mask(T, S, is_causal, local_window_size)
    q, kv = block_size(T), block_size(S)
    blocks = splash.BlockSizes(q, kv, block_q_dkv=q, block_kv_dkv=kv, block_q_dq=q, block_kv_dq=kv)
    # The kernel takes no scale, and its heads come before its sequence.
    query = (query * (H**-0.5 if scale is None else scale)).astype(query.dtype)
    arrays = {"q": query.swapaxes(1, 2), "k": key.swapaxes(1, 2), "v": value.swapaxes(1, 2)}
    if key_value_seq_lengths is not None or query_segment_ids is not None:
        q_ids = jnp.zeros((B, T), jnp.int32) if query_segment_ids is None else query_segment_ids
        kv_ids = 0 if key_value_segment_ids is None else key_value_segment_ids
        lengths = S if key_value_seq_lengths is None else key_value_seq_lengths[:, None]
        kv_ids = jnp.where(jnp.arange(S) < lengths, kv_ids, _PADDING_SEGMENT)
        arrays |= {"q_ids": q_ids[:, None], "kv_ids": jnp.broadcast_to(kv_ids, (B, S))[:, None]}

    def kernel(x: dict[str, Any]) -> jax.Array:
        mask = splash.MultiHeadMask([static] * x["q"].shape[1])
        one_example = splash.make_splash_mha_single_device(
            mask, block_sizes=blocks, attn_logits_soft_cap=logit_softcap
        )
        ids = splash.SegmentIds(x["q_ids"][:, 0], x["kv_ids"][:, 0]) if "q_ids" in x else None
        return jax.vmap(one_example)(x["q"], x["k"], x["v"], ids)

    out = _per_device(kernel, arrays).swapaxes(1, 2)
    if query_seq_lengths is None:
        return out
    return jnp.where((jnp.arange(T) < query_seq_lengths[:, None]).reshape(B, T, 1, 1), out, 0)
