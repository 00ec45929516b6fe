"""Flax linen: its attention function, and its `RNN` over an LSTM cell."""

from typing import Any

import jax.numpy as jnp
from flax import linen
from jax import Array

from pytest_attn_conformance import KnownFailure, attention_impl, lstm_impl

Results = tuple[Array, Array, Array]


@attention_impl(
    value_dim=True,
    unsupported=["gqa", "mqa"],
    strict=["jvp"],
    loose=["logits"],
    known_failures=[
        KnownFailure(
            when="float16+overflow",
            kinds=["gradient"],
            versions={"jax": "<0.12.1"},
            reason="jax.nn.softmax has a wrong gradient in float16 once a row's sum passes 256",
        )
    ],
)
def linen_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    bias: Array | None = None,
    mask: Array | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: Array | None = None,
) -> Array:
    # By default Flax shares one dropout mask among all examples and heads.
    return linen.dot_product_attention(
        query,
        key,
        value,
        bias,
        mask,
        broadcast_dropout=False,
        dropout_rng=dropout_rng,
        dropout_rate=dropout_rate,
    )


@lstm_impl(
    stacked=True,
    strict=["jvp"],
    known_failures=[
        KnownFailure(
            when="zero-length",
            kinds=["values", "gradient"],
            reason="at length 0 Flax takes the state of step -1, the last, for the initial one",
        )
    ],
)
def lstm(
    x: Array,
    h0: Array,
    c0: Array,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    seq_lengths: Array | None = None,
    reverse: bool = False,
    bidirectional: bool = False,
) -> Results:
    """Flax's carry is (c, h)."""

    def rnn() -> Any:
        return linen.RNN(linen.OptimizedLSTMCell(h0.shape[-1]))

    def run(module: Any, params: Any, x: Array, carry: Any, **options: bool) -> Any:
        options |= {"return_carry": True, "keep_order": True}
        variables = {"params": params}
        return module.apply(variables, x, initial_carry=carry, seq_lengths=seq_lengths, **options)

    if h0.ndim == 2:
        params = _params(kernel, recurrent_kernel, bias)
        (c_n, h_n), y = run(rnn(), params, x, (c0, h0), reverse=reverse)
        return y, h_n, c_n

    cells = list(map(_params, kernel, recurrent_kernel, bias))
    carries = list(zip(c0, h0, strict=True))
    for i in range(0, len(cells), 2 if bidirectional else 1):
        if bidirectional:
            both = {"forward_rnn": cells[i], "backward_rnn": cells[i + 1]}
            carries[i : i + 2], x = run(
                linen.Bidirectional(rnn(), rnn()), both, x, carries[i : i + 2]
            )
        else:
            carries[i], x = run(rnn(), cells[i], x, carries[i])
    return x, jnp.stack([h for _, h in carries]), jnp.stack([c for c, _ in carries])


def _params(kernel: Array, recurrent_kernel: Array, bias: Array) -> dict[str, Any]:
    """Flax keeps a pair of dense layers for each gate, with the bias on the recurrent one."""
    cell = {}
    by_gate = (jnp.split(weight, 4, axis=-1) for weight in (kernel, recurrent_kernel, bias))
    for gate, W, U, b in zip("ifgo", *by_gate, strict=True):
        cell[f"i{gate}"] = {"kernel": W}
        cell[f"h{gate}"] = {"kernel": U, "bias": b}
    return {"cell": cell}
