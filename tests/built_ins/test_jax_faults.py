"""JAX's faults, confirmed by direct calls with no plan, oracle or bound of ours.

cuDNN is simulated here, so a wrong value rests on the model that benchmarks/cudnn.md describes.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention
from packaging.version import Version

from pytest_attn_conformance import target

pytestmark = pytest.mark.jax_version

JAX = Version(jax.__version__)
xla = partial(jax.nn.dot_product_attention, implementation="xla")
cudnn = partial(jax.nn.dot_product_attention, implementation="cudnn")
X = np.random.RandomState(0).standard_normal((3, 2, 6, 4, 8)).astype(jnp.bfloat16)
BIAS = np.zeros((1, 4, 6, 6), jnp.bfloat16)
LENGTHS = np.array([6, 4], np.int32)


def close(a, b):
    return np.allclose(np.asarray(a, float), np.asarray(b, float), atol=0.1)


def raises(call, text):
    try:
        call()
    except Exception as error:
        assert text in str(error)
        return True
    return False


@pytest.mark.parametrize("keys", [255, 257])
def test_a_float16_softmax_loses_a_term_of_its_gradient_past_a_sum_of_256_before_0_12_1(keys):
    # The weights sum to 1 whatever the logits, so the gradient of their sum is 0.
    gradient = jax.grad(lambda x: jax.nn.softmax(x).sum())(jnp.zeros(keys, "float16"))
    assert (abs(gradient[0]) * keys > 0.5) == (keys > 256 and Version("0.12.1") > JAX)


def test_a_lone_window_is_ignored_before_0_8_2():
    assert close(xla(*X, local_window_size=0), xla(*X)) == (Version("0.8.2") > JAX)


def test_float16_raises_under_jit_before_0_12_1():
    call = partial(jax.jit(xla), *X.astype("float16"))
    assert raises(call, "F16_F16_F32") == (Version("0.12.1") > JAX)


@pytest.fixture
def h100():
    with target("h100"):
        yield


def test_a_left_window_attends_to_the_future(h100):
    band = np.triu(np.ones((6, 6), bool), -2)
    assert close(cudnn(*X, local_window_size=(2, 0)), xla(*X, mask=band))
    assert not close(xla(*X, mask=band), xla(*X, mask=np.tril(band)))


def bias_gradient(attention):
    def loss(bias, x):
        return (attention(x, x, x, bias) * x[::-1]).astype("float32")[..., 0].sum()

    return jax.grad(loss)


def test_vmap_of_grad_sums_a_shared_bias_over_the_examples(h100):
    got, want = (jax.vmap(bias_gradient(f), (None, 0))(BIAS, X) for f in (cudnn, xla))
    assert close(got[0], want.sum(0)) and not close(got[0], want[0])


def test_a_bias_for_each_example_gets_no_gradient_before_0_8(h100):
    call = partial(bias_gradient(cudnn), BIAS.repeat(2, 0), X[0])
    assert (raises(call, "bias gradient") or not call().any()) == (Version("0.8") > JAX)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda f: f(*X, mask=np.ones((2, 1, 1, 6), bool)), "same seq length"),
        (lambda f: jax.vmap(f)(X, X, X, mask=np.ones((3, 2, 1, 6, 6), bool)), "cannot reshape"),
        (lambda f: jax.vmap(f, in_axes=1)(X, X, X), "batch_dim"),
        (
            lambda f: f(*X, is_causal=True, query_seq_lengths=LENGTHS, local_window_size=2),
            "right window",
        ),
    ],
    ids=["key-mask", "vmap-mask", "vmap-axis-1", "right-window"],
)
def test_cudnn_raises_where_xla_answers(h100, call, text):
    # In float32: for bfloat16 at these sizes, LLVM aborts on some CPUs under jax 0.12.1.
    def control(*qkv, **options):
        return xla(*(x.astype("float32") for x in qkv), **options)

    assert np.isfinite(call(control)).all()
    assert raises(lambda: call(cudnn), text)


def test_an_unmapped_operand_raises_before_0_11_1(h100):
    call = partial(jax.vmap(cudnn, (0, None, None)), X, X[0], X[0])
    assert raises(call, "cannot reshape") == (Version("0.11.1") > JAX)


def test_tpu_flash_gives_nan_when_the_first_key_block_has_an_infinite_bias():
    x, bias = np.ones((1, 1, 256, 128), np.float32), np.zeros((1, 1, 256, 256), np.float32)
    bias[..., 0, :128] = bias[..., 1, 128:] = -np.inf
    with target("tpu-v5e"):
        output = np.asarray(flash_attention(x, x, x, bias))[0, 0]
    assert np.isnan(output[0]).all() and close(output[1:], 1)
