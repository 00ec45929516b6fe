"""One layer that is refused the kernel, and goes on without it, fails the kernel check."""

from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas

from pytest_attn_conformance import assert_fused, uses_cudnn_backend

pytestmark = pytest.mark.jax_version

X = np.random.default_rng(0).normal(size=(2, 8, 2, 16)).astype(jnp.bfloat16)


def attend(x, how="cudnn", **options):
    return jax.nn.dot_product_attention(x, x, x, implementation=how, **options)


def catching(x, **options):
    try:
        return attend(x, **options)
    except (NotImplementedError, TypeError, ValueError):
        return attend(x, "xla")


def suppressing(x):
    with suppress(NotImplementedError):
        return attend(x)
    return attend(x, "xla")


def in_one_loop(x):
    for dtype in (X.dtype, jnp.float32, X.dtype):
        try:
            x = attend(x.astype(dtype))
        except NotImplementedError:
            x = attend(x, "xla")
    return x


SECOND_FALLS_BACK = {
    "caught": lambda x: catching(jnp.float32(catching(x))),
    "suppressed": lambda x: suppressing(jnp.float32(suppressing(x))),
    "jitted": jax.jit(lambda x: jax.jit(catching)(jnp.float32(catching(x)))),
    "differentiated": jax.grad(lambda x: catching(jnp.float32(catching(x))).sum()),
    "in one loop": in_one_loop,
    "an option": lambda x: catching(catching(x), local_window_size=(2, 2)),
    "a wrong keyword": lambda x: catching(catching(x), sliding_window=2),
}


@pytest.mark.parametrize("name", SECOND_FALLS_BACK)
def test_the_layer_that_swallows_a_refusal_is_named(name):
    assert not uses_cudnn_backend(SECOND_FALLS_BACK[name], X)
    says = r"(?s)^1 layer falls back from cuDNN.*layer 2 as traced, .*at test_swallowed_refusals"
    with pytest.raises(AssertionError, match=says):
        assert_fused(SECOND_FALLS_BACK[name], X)


def test_a_scope_names_the_layer():
    fn = lambda x: jax.named_scope("decoder")(catching)(jnp.float32(catching(x)))  # noqa: E731
    with pytest.raises(AssertionError, match=r"in decoder at .* swallows NotImplementedError: Q"):
        assert_fused(fn, X)


def test_a_second_try_and_other_exceptions_are_no_fallback():
    again = jax.jit(lambda x: attend(x.astype(X.dtype)))

    def layer(x):
        with suppress(ImportError, ValueError):
            import a_faster_library  # noqa: F401
        with suppress(ValueError):
            attend(x[0, 0], "xla")
        try:
            return attend(jnp.float32(x))
        except NotImplementedError:
            return again(x)

    assert assert_fused(lambda x: layer(layer(x)), X, layers=2).ok


def test_a_refusal_by_the_users_own_kernel():
    def double(x, out):
        out[...] = 2 * x[...]

    def kernel(x):
        if x.dtype != jnp.float32:
            raise NotImplementedError("only float32")
        return pallas.pallas_call(double, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    def layer(x):
        try:
            return kernel(x)
        except NotImplementedError:
            return 2 * x

    x = np.ones((8, 128), np.float32)
    assert assert_fused(lambda x: layer(layer(x)), x, backend="pallas").ok
    with pytest.raises(AssertionError, match=r"layer 2 as traced, .* only float32"):
        assert_fused(lambda x: layer(jnp.float16(layer(x))), x, backend="pallas")
