import jax
import jax.numpy as jnp
import pytest

linen = pytest.importorskip("flax.linen")


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def test_rnn_of_length_zero_returns_the_last_state_and_not_the_first():
    ones = linen.initializers.ones
    cell = linen.OptimizedLSTMCell(1, kernel_init=ones, recurrent_kernel_init=ones)
    half = jnp.full((1, 1), 0.5)
    ((c, h), _), _ = linen.RNN(cell, return_carry=True).init_with_output(
        jax.random.key(0),
        jnp.ones((1, 2, 1)),
        initial_carry=(half, half),
        seq_lengths=jnp.array([0]),
    )
    assert (h.item(), c.item()) == pytest.approx((0.792, 1.750), abs=1e-3)


def test_nnx_refuses_a_value_dim_that_linen_takes(normal, nnx):
    q, k, v = normal(1, 2, 1, 1), normal(1, 2, 1, 1), normal(1, 2, 1, 3)
    assert linen.dot_product_attention(q, k, v).shape == (1, 2, 1, 3)
    with pytest.raises(ValueError, match="value shape should be"):
        nnx.dot_product_attention(q, k, v)


def test_nnx_refuses_causal_with_a_key_mask_only_under_dropout(normal, nnx):
    q, k, v = normal(3, 1, 4, 1, 2)
    options = {"mask": jnp.ones((1, 1, 1, 4), bool), "is_causal": True}
    assert nnx.dot_product_attention(q, k, v, **options).shape == q.shape
    with pytest.raises(ValueError, match="Incompatible types for broadcasting"):
        nnx.dot_product_attention(
            q, k, v, dropout_rate=0.1, dropout_rng=jax.random.key(0), **options
        )
