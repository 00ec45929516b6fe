import jax.numpy as jnp
import pytest

rnn = pytest.importorskip("jax.experimental.rnn")


def test_length_zero_returns_the_last_state_and_not_the_first():
    half, W, b = jnp.full((1, 1, 1), 0.5), {0: jnp.ones((4, 1))}, {0: jnp.zeros(4)}
    lengths = jnp.zeros(1, jnp.int32)
    _, h, c = rnn.lstm_ref(
        jnp.ones((1, 2, 1)), half, half, W, W, b, b, lengths, 1, 1, 1, 0.0, False
    )
    assert (h.item(), c.item()) == pytest.approx((0.792, 1.750), abs=1e-3)
