"""`jax.nn.dot_product_attention`, whose signature is the contract, with its known faults."""

from functools import partial

import jax

from pytest_attn_conformance import attention_impl

xla = attention_impl(
    partial(jax.nn.dot_product_attention, implementation="xla"),
)

cudnn = attention_impl(
    partial(jax.nn.dot_product_attention, implementation="cudnn"),
    backend="cudnn",
    dtypes=["bfloat16", "float16"],
    seq_multiple=2,
    unsupported=[
        "window-both|window-int|window-right|window-large+!causal",  # JAX says so.
        "window+tall+!q-lengths+!kv-lengths",  # cuDNN says so.
    ],
)
