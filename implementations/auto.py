"""A dispatcher: cuDNN on a GPU, splash on a TPU, and the reference everywhere else.

It decides from shapes, dtypes and options before it calls anything, so it catches no exception,
and `why_not` can say what kept it from a kernel.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import attention_impl

from . import reference, splash

# Before this version, JAX cannot differentiate every form of bias through cuDNN.
_CUDNN_TAKES_A_BIAS = jax.__version_info__ >= (0, 8, 1)


def _window(options: dict[str, Any]) -> tuple[int, int] | None:
    """The window's edges, with causal masking applied to the right one."""
    size = options.get("local_window_size")
    if size is None:
        return None
    left, right = (size, size) if isinstance(size, int) else size
    return left, 0 if options.get("is_causal") else right


def _against_cudnn(query: Array, key: Array, options: dict[str, Any]) -> Iterator[str]:
    (T, _, H), S = query.shape[-3:], key.shape[-3]
    capability = getattr(jax.devices()[0], "compute_capability", "")
    if not capability[:1].isdigit() or float(capability) < 8:
        yield "cuDNN needs an NVIDIA GPU of compute capability 8.0 or more"
    if query.dtype not in (jnp.bfloat16, jnp.float16):
        yield f"cuDNN takes bfloat16 or float16, not {query.dtype}"
    if H % 8 or H > 128:
        yield f"cuDNN takes head dims that are multiples of 8 up to 128, not {H}"
    if T % 2 or S % 2:
        yield f"JAX differentiates cuDNN only for even lengths, not {T} and {S}"
    if (bias := options.get("bias")) is not None:
        if bias.dtype != query.dtype:
            yield f"cuDNN returns the gradient of a bias in {query.dtype}, not in {bias.dtype}"
        if not _CUDNN_TAKES_A_BIAS:
            yield "the gradient of a bias through cuDNN needs jax 0.8.1"
    if (window := _window(options)) is not None:
        if window[1]:
            yield "cuDNN's window cannot reach to the right"
        if T > S:
            yield "cuDNN's window needs at least as many keys as queries"


def _against_splash(query: Array, key: Array, options: dict[str, Any]) -> Iterator[str]:
    if query.dtype not in (jnp.bfloat16, jnp.float32):
        yield f"splash takes bfloat16 or float32, not {query.dtype}"
    for name in ("bias", "mask"):
        if options.get(name) is not None:
            yield f"splash takes no {name}"
    if options.get("return_residual"):
        yield "splash cannot be differentiated when it returns the residual"


def why_not(query: Array, key: Array, value: Array, **options: Any) -> list[str]:
    """Every reason why `attention` would use the reference for this call. Empty if it would not."""
    platform = jax.default_backend()
    if platform not in ("gpu", "tpu"):
        return [f"there is no fused kernel for the {platform.upper()}"]
    reasons = list((_against_cudnn if platform == "gpu" else _against_splash)(query, key, options))
    if not query.dtype == key.dtype == value.dtype:
        reasons.append("query, key and value differ in dtype")
    if value.shape[-1] != query.shape[-1]:
        reasons.append("the value's head dim differs from the query's")
    return reasons


def _mapped_alike(arrays: dict[str, Array]) -> dict[str, Array]:
    """The same arrays; but if `vmap` maps any of them, it maps all of them, along axis 0.

    JAX's batching of cuDNN is right only in that form. XLA removes the selection again.
    """
    anchor = jnp.stack([x[(0,) * x.ndim] == 0 for x in arrays.values()]).any()
    return {name: jnp.where(anchor, x, x) for name, x in arrays.items()}


def _spread_like(rows: Array, x: Array, shape: tuple[int, ...]) -> Array:
    """`x` broadcast to `shape` and sharded as `rows` are: JAX hands cuDNN each shard as it is."""
    x = jnp.broadcast_to(x, shape)
    return jnp.where(rows == 0, x, x)


def _cudnn(query: Array, key: Array, value: Array, options: dict[str, Any]) -> Any:
    (B, T, N, _), S = query.shape, key.shape[1]
    arrays = {"query": query, "key": key, "value": value}
    for name in ("bias", "mask"):
        if name in options:
            arrays[name] = _spread_like(query[:, 0, :, 0, None, None], options[name], (B, N, T, S))
    if "query_seq_lengths" in options or "key_value_seq_lengths" in options:
        for name, full in (("query_seq_lengths", T), ("key_value_seq_lengths", S)):
            arrays[name] = _spread_like(query[:, 0, 0, 0], options.get(name, jnp.int32(full)), (B,))
    if (window := _window(options)) is not None:
        # cuDNN's window has only a left edge; causal masking supplies the right one.
        options = options | {"local_window_size": window, "is_causal": True}
    options = options | _mapped_alike(arrays)
    return jax.nn.dot_product_attention(**options, implementation="cudnn")


def _splash(query: Array, key: Array, value: Array, options: dict[str, Any]) -> Array:
    (B, T, _, _), S = query.shape, key.shape[1]
    if S % splash.BLOCK:
        options = {"key_value_seq_lengths": jnp.full(B, S, jnp.int32)} | options
    padded = (
        jnp.pad(x, ((0, 0), (0, -x.shape[1] % splash.BLOCK), (0, 0), (0, 0)))
        for x in (query, key, value)
    )
    options = {name: x for name, x in options.items() if name != "return_residual"}
    return splash.attention(*padded, **options)[:, :T]


def _cudnn_is_promised(case: Any) -> bool:
    """The conditions above once more, in the words of the suite's cases."""
    odd = "wide-decode|wide-odd|tall-one-key|wide-under-block"
    odd += "|tall-over-block|square-over-block|wide-over-block"
    leaves = [f"float32|bias-float32|weak-bias|head-dim-256|{odd}", "window+tall"]
    leaves += ["window-both|window-int|window-right|window-large+!causal"]
    leaves += [] if _CUDNN_TAKES_A_BIAS else ["bias"]
    return not any(map(case.has, leaves))


@attention_impl(
    on={
        # Float32 always takes the reference on a GPU, so as the default it would hide the kernel.
        "gpu": {
            "backend": "cudnn",
            "dtypes": ["bfloat16", "float16"],
            "fused_when": _cudnn_is_promised,
        },
        "tpu": {"backend": "splash", "fused_when": "!float16+!bias+!mask+!residual"},
    }
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    bias: Array | None = None,
    mask: Array | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: Array | None = None,
    key_value_seq_lengths: Array | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    return_residual: bool = False,
) -> Any:
    """`jax.nn.dot_product_attention`'s contract, on the fastest kernel that is right for it."""
    given = {
        "bias": bias,
        "mask": mask,
        "scale": scale,
        "is_causal": is_causal,
        "query_seq_lengths": query_seq_lengths,
        "key_value_seq_lengths": key_value_seq_lengths,
        "local_window_size": local_window_size,
        "return_residual": return_residual,
    }
    options: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
    query, key, value = jnp.asarray(query), jnp.asarray(key), jnp.asarray(value)
    if why_not(query, key, value, **options):
        return reference.attention(query, key, value, **options)
    kernel: Any = _cudnn
    if jax.default_backend() == "tpu":
        splash.require_whole_sequences(query=query, key=key, value=value)
        kernel = _splash
    if query.ndim == 4:
        return kernel(query, key, value, options)
    return jax.tree.map(lambda x: x[0], kernel(query[None], key[None], value[None], options))
