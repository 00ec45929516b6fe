"""`jax.nn.dot_product_attention`, whose signature is the contract, with its known faults."""

from functools import partial, wraps
from typing import Any

import jax

from pytest_attn_conformance import KnownFailure, Unsupported, attention_impl

_half_precision = partial(
    KnownFailure,
    when="float16+!eager",
    kinds=["raised"],
    match="F16_F16_F32",
    versions={"jax": "<0.12.1"},
    reason="on the CPU, float16 raises under jit",
)

_through_xla = partial(jax.nn.dot_product_attention, implementation="xla")


@wraps(_through_xla)
def _short_of_a_crash(query: jax.Array, key: jax.Array, *args: Any, **options: Any) -> Any:
    """A crash cannot be a known failure, and a declared limit would change the cases' ids."""
    one_query = query.shape[-3] == 1 and query.shape[-2] == key.shape[-2]
    if one_query and query.dtype == "bfloat16" and jax.default_backend() == "cpu":
        raise Unsupported("on jax 0.7.1's CPU, one bfloat16 query for a key head can crash")
    return _through_xla(query, key, *args, **options)


xla = attention_impl(
    _short_of_a_crash if jax.__version__ == "0.7.1" else _through_xla,
    known_failures=[
        _half_precision(targets=["cpu"]),
        _half_precision(evidence=["simulated", "compiled"]),
        KnownFailure(
            when="window+!mask+!causal+!q-lengths+!kv-lengths",
            kinds=["values", "gradient"],
            versions={"jax": "<0.8.2"},
            reason="a window with no other restriction is ignored",
        ),
        KnownFailure(
            when="q-lengths+!kv-lengths+!wide-decode",
            kinds=["values", "gradient"],
            versions={"jax": "<0.7.2"},
            reason="without key lengths, rows past the query length are not zero",
        ),
    ],
)


def _raises(reason: str, match: str, *patterns: str, jax: str = "") -> list[KnownFailure]:
    versions = {"jax": jax} if jax else {}
    return [
        KnownFailure(when=when, kinds=["raised"], match=match, versions=versions, reason=reason)
        for when in patterns
    ]


_summed_gradients = partial(
    KnownFailure,
    kinds=["gradient"],
    arrays=["dbias"],
    reason="vmap(grad) gives every example the sum of all examples' bias gradients",
)

# JAX adds the mask to the bias, so most faults depend on the axes that their sum has.
_NO_HEADS = "!bias-full|bias-shared|bias-3d|bias-float32|mask-full|mask-shared|mask-3d"
_PER_EXAMPLE = "bias-per-example|bias-keys|mask-per-example|mask-keys"
_BATCH = f"bias-full|bias-float32|mask-full|{_PER_EXAMPLE}"
_NO_BATCH = f"batched+!{_BATCH}"
_MAPPED = ("vmap-all+bias|mask", "vmap-grad+mask")

cudnn = attention_impl(
    partial(jax.nn.dot_product_attention, implementation="cudnn"),
    backend="cudnn",
    dtypes=["bfloat16", "float16"],
    seq_multiple=2,
    head_dims=[32, 24, 128],  # 256 needs Hopper.
    unsupported=[
        "window-both|window-int|window-right|window-large+!causal",  # JAX documents it.
        "window+tall+!q-lengths+!kv-lengths",  # cuDNN refuses it.
        "sharded-sequence",  # JAX's rule for partitioning it does.
    ],
    known_failures=[
        KnownFailure(
            when="window+!causal",
            kinds=["values", "gradient"],
            reason="a window (L, 0) attends to the future unless the call is causal",
        ),
        _summed_gradients(when=f"vmap-grad+bias+!mask+{_NO_BATCH}"),
        _summed_gradients(when="vmap-grad+bias+!mask+!batched", versions={"jax": "<0.11.1"}),
        KnownFailure(
            when="bias-float32|weak-bias",
            kinds=["gradient", "not-finite"],
            arrays=["dbias"],
            reason="XLA has cuDNN write a float32 bias's gradient in half precision",
        ),
        *_raises(
            "a bias or mask that broadcasts over queries or keys raises",
            "Bias must have same seq length",
            "bias-keys|bias-1d+no-mask|mask-keys",
            "mask-keys|mask-rows+no-bias",
        ),
        *_raises(
            "causal with lengths and a right window raises",
            "doesn't support right window",
            "window-both|window-int|window-large+causal+q-lengths|kv-lengths",
        ),
        *_raises("vmap over an axis other than 0 raises", "only support batch_dim", "vmap-axis-1"),
        *_raises(
            "vmap with a bias or mask that broadcasts raises",
            "cannot reshape",
            *(f"{mapped}+{lacking}" for mapped in _MAPPED for lacking in (_NO_HEADS, _NO_BATCH)),
            f"vmap-query|vmap-grad+bias|mask+{_NO_HEADS}+!batched",
            f"vmap-query|vmap-grad+{_PER_EXAMPLE}+{_NO_HEADS}",
        ),
        *_raises(
            "vmap with an unmapped operand raises",
            "cannot reshape",
            "vmap-query|vmap-options",
            "vmap-grad+batched+!mask+bias-full",
            "vmap+q-lengths+!kv-lengths",
            "vmap+kv-lengths+!q-lengths",
            jax="<0.11.1",
        ),
        *(
            KnownFailure(
                when=f"bias+{form}",
                kinds=[kind],
                match=text,
                versions={"jax": "<0.8"},
                reason="only an unsharded bias [1,N,T,S] gets a gradient",
            )
            for form in (_NO_HEADS, f"batched+{_BATCH}", "sharded-heads", *_MAPPED)
            for kind, text in (("raised", "only supports bias gradient"), ("gradient", "dbias"))
        ),
        *_raises(
            "a sharded bias gets no gradient", "unbound axis", "bias+sharded-heads", jax="<0.8"
        ),
        KnownFailure(
            when="bias-float32|weak-bias",
            kinds=["values", "gradient", "not-finite"],
            versions={"jax": "<0.8.1"},
            reason="XLA has cuDNN read a float32 bias as half precision",
        ),
    ],
)
