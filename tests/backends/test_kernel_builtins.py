"""The dispatcher's decisions, and unmodified Keras under a target."""

import os
import subprocess
import sys
from importlib import import_module, util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from pytest_attn_conformance import assert_fused, fused_calls, target
from pytest_attn_conformance.frameworks.jax.devices import sharding_devices

pytestmark = pytest.mark.jax_version

auto = import_module("pytest_attn_conformance.implementations.auto")
X = np.random.default_rng(0).normal(size=(2, 8, 2, 16)).astype(jnp.bfloat16)


@pytest.mark.parametrize(
    ("name", "x", "options", "reason"),
    [
        ("cpu", X, {}, "no fused kernel for the CPU"),
        ("h100", X.astype("f"), {}, "not float32"),
        ("h100", X[:, :7], {}, "even lengths"),
        ("a100", X[..., :12], {}, "multiples of 8"),
        ("h100", X, {"local_window_size": 2}, "to the right"),
        ("tpu-v5e", X, {"mask": np.ones((8, 8), bool)}, "no mask"),
    ],
)
def test_auto_says_why_it_takes_no_kernel(name, x, options, reason):
    with target(name):
        (given,) = auto.why_not(x, x, x, **options)
        assert fused_calls(auto.attention, x, x, x, **options) == []
    assert reason in given


@pytest.mark.parametrize(("name", "backend"), [("a100", "cudnn"), ("tpu-v6e", "splash")])
def test_auto_takes_the_kernel_and_agrees_with_the_reference(name, backend):
    def attention(x):
        return auto.attention(x, x, x, local_window_size=(2, 0))

    step = jax.value_and_grad(lambda x: attention(x).astype("f").var())
    with target(name):
        assert auto.why_not(X, X, X, local_window_size=(2, 0)) == []
        assert "1 layer uses" in str(assert_fused(step, X, backend=backend))
        got = jax.jit(attention)(X)
    np.testing.assert_allclose(np.float32(got), np.float32(jax.jit(attention)(X)), atol=0.04)


def test_auto_swallows_nothing(monkeypatch):
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda: None)
    with target("h100"), pytest.raises(TypeError):
        auto.attention(X, X, X)


@pytest.mark.parametrize(
    ("axis_type", "fn"),
    [(AxisType.Auto, auto.attention), (AxisType.Explicit, jax.jit(auto.attention))],
    ids=["eager", "explicit"],
)
def test_auto_refuses_a_sharded_sequence_on_splash(axis_type, fn):
    mesh = Mesh(np.array(sharding_devices(2)), ("x",), axis_types=(axis_type,))
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec(None, "x")))
    with target("tpu-v5e"), pytest.raises(ValueError, match="sequence axis of query is sharded"):
        fn(x, x, x)


def test_splash_runs_over_explicit_mesh_axes():
    mesh = Mesh(np.array(sharding_devices(2)), ("x",), axis_types=(AxisType.Explicit,))
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec("x")))
    with target("tpu-v5e"):
        got = jax.jit(auto.attention)(x, x, x)
    np.testing.assert_allclose(np.float32(got), np.float32(auto.attention(X, X, X)), atol=0.04)


@pytest.mark.skipif(util.find_spec("keras") is None, reason="needs the extra keras")
def test_unmodified_keras_reaches_each_kernel():
    script = """if True:
        import jax, keras, numpy as np
        from pytest_attn_conformance import assert_fused
        x = np.random.default_rng(0).normal(size=(1, 128, 2, 128)).astype(jax.numpy.bfloat16)
        step = jax.grad(lambda x: keras.ops.dot_product_attention(x, x, x).astype("f").var())
        print(assert_fused(step, x))
        print(assert_fused(step, x, backend="splash"))
        layer, x = keras.layers.LSTM(4), np.ones((2, 5, 3), "f")
        layer.build(x.shape)
        print(assert_fused(jax.grad(lambda x: layer(x).sum()), x))
    """
    environment = {**os.environ, "KERAS_BACKEND": "jax"}
    output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert output.count("both ways") == 3
