"""The kernel check on a Flax NNX training step, which updates its model and returns the loss."""

import functools

import jax
import jax.numpy as jnp
import pytest

from pytest_attn_conformance import assert_fused, uses_cudnn_backend

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


def attention(q, k, v, *, how, **unused):
    return jax.nn.dot_product_attention(q, k, v, implementation=how)


def model_of(how):
    rngs, function = nnx.Rngs(0), functools.partial(attention, how=how)
    layer = nnx.MultiHeadAttention(
        2, 16, dtype=jnp.bfloat16, attention_fn=function, decode=False, rngs=rngs
    )
    return nnx.Sequential(layer, nnx.Dropout(0.1, rngs=rngs), nnx.Linear(16, 1, rngs=rngs))


def step(model, x, trained=nnx.Param):
    loss = lambda model: jnp.square(model(x)).mean()  # noqa: E731
    value, gradients = nnx.value_and_grad(loss, argnums=nnx.DiffState(0, trained))(model)
    weights = nnx.state(model, trained)
    nnx.update(model, jax.tree.map(lambda w, g: w - 1e-3 * g, weights, gradients))
    return value


@pytest.mark.parametrize("wrap", [lambda f: f, nnx.jit], ids=["plain", "jit"])
def test_a_step_that_updates_its_model(wrap, normal):
    model, x = model_of("cudnn"), normal(2, 8, 16)
    before = jax.tree.leaves(nnx.state(model))
    assert "both ways" in str(assert_fused(wrap(step), model, x))
    assert all(a is b for a, b in zip(before, jax.tree.leaves(nnx.state(model)), strict=True))
    assert not uses_cudnn_backend(wrap(step), model_of("xla"), x)


def test_a_step_that_trains_only_the_head(normal):
    head = nnx.All(nnx.Param, nnx.PathContains(2))
    report = assert_fused(lambda *args: step(*args, head), model_of("cudnn"), normal(2, 8, 16))
    assert "no gradient passes" in str(report)


def test_a_model_that_is_the_function_or_is_bound_to_it(normal):
    model = model_of("cudnn")
    for fn in (model, model.__call__, functools.partial(step, model)):
        assert uses_cudnn_backend(fn, normal(2, 8, 16))


def test_a_model_that_is_closed_over_is_to_be_passed(normal):
    model = model_of("cudnn")
    with pytest.raises(Exception, match="pass a model that it updates as an argument"):
        assert_fused(lambda x: step(model, x), normal(2, 8, 16))
