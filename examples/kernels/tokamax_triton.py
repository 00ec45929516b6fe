"""The Triton implementation of tokamax 0.0.12, which is a Pallas kernel."""

import jax.numpy as jnp
import tokamax
from absl import flags

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="pallas",
    target="h100",
    value_dim=True,
    unsupported=["sharded"],  # XLA cannot partition a Pallas kernel.
)
def attention(q, k, v, *, bias=None, mask=None, **options):
    flags.FLAGS.mark_as_parsed()  # Else tokamax parses pytest's command line as its own.
    # tokamax asks for every axis of a bias or a mask, even those that broadcast.
    bias, mask = (None if x is None else jnp.array(x, ndmin=q.ndim) for x in (bias, mask))
    return tokamax.dot_product_attention(q, k, v, bias, mask, implementation="triton", **options)
