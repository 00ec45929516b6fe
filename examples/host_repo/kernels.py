"""A repository's own attention: heads first, its own keyword names, and one fault."""

import jax

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="cudnn",
    layout="BNTH",
    keywords={"is_causal": "causal", "scale": "sm_scale"},
    dtypes=["bfloat16"],
    head_dims=[64],
    seq_multiple=2,
    unsupported=["unbatched", "vmap", "sharded"],
    shapes=[dict(B=2, T=256, S=256, N=8, K=2, H=64, options="causal")],
)
def flash(q, k, v, *, causal=False, sm_scale=None):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    scale = sm_scale or q.shape[-1] ** -0.5  # The fault: 0.0 is a scale too.
    out = jax.nn.dot_product_attention(
        q, k, v, scale=scale, is_causal=causal, implementation="cudnn"
    )
    return out.swapaxes(1, 2)
