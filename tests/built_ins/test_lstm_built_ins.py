import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import rnn
from pytest_attn_conformance.implementations import lstm_auto, lstm_cudnn, lstm_reference
from pytest_attn_conformance.implementations.lstm_packing import (
    is_right_padded,
    mask_to_lengths,
    pack_weights,
    unpack_weights,
)

from pytest_attn_conformance import target, uses_cudnn_backend

pytestmark = pytest.mark.jax_version

RIGHT = np.array([[1, 1, 0], [0, 0, 0]], bool)
HOLES = np.array([[1, 0, 1], [1, 1, 1]], bool)


def normal(*shapes):
    stream = np.random.RandomState(0)
    return [jnp.asarray(stream.standard_normal(shape), "float32") for shape in shapes]


def operands():
    return normal((2, 3, 4), (2, 5), (2, 5), (4, 20), (5, 20), (20,))


def test_packing_agrees_with_jaxs_own_reading_and_unpacks_again():
    weights = normal(*[(3, 20)] * 2, *[(10, 20)] * 2), normal(*[(5, 20)] * 4), normal(*[(20,)] * 4)
    flat = pack_weights(*weights)
    W_ih, W_hh, b_ih, b_hh = rnn.unpack_lstm_weights(flat, 3, 5, 2, True)
    theirs = (
        [W_ih[i].T for i in range(4)],
        [W_hh[i].T for i in range(4)],
        [b_ih[i] + b_hh[i] for i in range(4)],
    )
    jax.tree.map(np.testing.assert_array_equal, theirs, weights)
    jax.tree.map(np.testing.assert_array_equal, unpack_weights(flat, 3, 5, 2, True), weights)


def test_packing_refuses_wrong_shapes():
    *_, kernel, recurrent, bias = operands()
    with pytest.raises(ValueError, match=r"want a kernel \[in,4H\].* got \[20, 4\]"):
        pack_weights([kernel.T], [recurrent], [bias])
    with pytest.raises(ValueError, match="take 220 weights"):
        unpack_weights(jnp.zeros(200), 4, 5)


def test_only_a_right_padded_mask_has_lengths():
    assert mask_to_lengths(RIGHT).tolist() == [2, 0]
    for mask in (HOLES, RIGHT[:, ::-1]):
        assert not jax.jit(is_right_padded)(mask)
        with pytest.raises(ValueError, match="not right-padded"):
            mask_to_lengths(mask)


def test_a_traced_mask_with_holes_is_never_read_as_right_padding():
    want = lstm_reference.lstm(*operands(), mask=HOLES)
    with target("h100"):
        auto, cudnn = (
            jax.jit(lambda m, f=f: f.lstm(*operands(), mask=m)) for f in (lstm_auto, lstm_cudnn)
        )
        for got, exact in zip(auto(HOLES), want, strict=True):
            np.testing.assert_allclose(got, exact, atol=1e-5)
        assert np.isnan(cudnn(HOLES)[0]).all()
        assert uses_cudnn_backend(auto, RIGHT)
        assert not uses_cudnn_backend(auto, HOLES)


@pytest.mark.parametrize(
    ("activation", "recurrent"),
    [
        ("tanh", "sigmoid"),
        (jnp.tanh, jax.nn.sigmoid),
        (jax.lax.tanh, jax.lax.logistic),
        ("Tanh", jax.scipy.special.expit),
    ],
    ids=["names", "jnp", "lax", "scipy"],
)
def test_auto_takes_cudnn_under_any_spelling(activation, recurrent):
    assert uses_cudnn_backend(
        lstm_auto.lstm, *operands(), activation=activation, recurrent_activation=recurrent
    )


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (list, {"activation": "relu"}, "the activation is not tanh"),
        (
            list,
            {"recurrent_activation": jax.nn.hard_sigmoid},
            "the recurrent activation is not sigmoid",
        ),
        (list, {"unroll": True}, "unrolling is asked for"),
        (list, {"mask": HOLES}, "the mask is not right-padded"),
        (lambda arrays: [*arrays[:5], None], {}, "there is no bias"),
        (
            lambda arrays: [a.astype("bfloat16") for a in arrays],
            {},
            "cuDNN takes float32, not bfloat16",
        ),
    ],
    ids=["relu", "hard-sigmoid", "unroll", "holes", "no-bias", "bfloat16"],
)
def test_auto_says_why_it_takes_the_scan(change, options, reason):
    with target("h100"):
        assert lstm_auto.why_not(*change(operands()), **options) == reason
        assert not uses_cudnn_backend(lstm_auto.lstm, *change(operands()), **options)


def test_auto_needs_a_gpu():
    assert lstm_auto.why_not(*operands()) == "the backend is cpu, not a GPU"


def test_per_example_gradients_where_only_some_masks_suit_cudnn():
    x, *rest = operands()

    def gradients(lstm):
        of_one = jax.grad(lambda x, mask: lstm(x, *rest, mask=mask)[2].sum())
        return jax.jit(jax.vmap(of_one, (None, 0)))(x, np.stack([RIGHT, HOLES]))

    with target("h100"):
        got = gradients(lstm_auto.lstm)
    np.testing.assert_allclose(got, gradients(lstm_reference.lstm), atol=1e-5)


def recurrent_gradient(arrays, **options):
    def total(U):
        return lstm_reference.lstm(*arrays[:4], U, arrays[5], **options)[0].sum()

    return jax.grad(total)(arrays[4]).astype("float32")


def test_the_reference_takes_a_float32_state_beside_bfloat16_weights():
    mixed = [x if i in (1, 2) else x.astype("bfloat16") for i, x in enumerate(operands())]
    np.testing.assert_allclose(recurrent_gradient(mixed), recurrent_gradient(operands()), atol=0.05)


def test_the_references_own_derivative_is_that_of_an_activation_with_a_traced_slope():
    def with_slope(slope):
        return recurrent_gradient(operands(), mask=HOLES, activation=lambda z: jnp.tanh(slope * z))

    want = recurrent_gradient(operands(), mask=HOLES)
    np.testing.assert_allclose(jax.jit(with_slope)(1.0), want, atol=1e-5)
    assert abs(jax.grad(lambda slope: with_slope(slope).sum())(1.0)) > 0


def test_the_reference_applies_an_activation_to_each_gate_apart():
    x, h0, c0, W, U, b = operands()
    c = lstm_reference.lstm(x[:, :1], h0, c0, W, U, b, recurrent_activation=jax.nn.softmax)[2]
    i, f, g, _ = jnp.split(x[:, 0] @ W + h0 @ U + b, 4, axis=-1)
    want = jax.nn.softmax(f) * c0 + jax.nn.softmax(i) * jnp.tanh(g)
    np.testing.assert_allclose(c, want, atol=1e-5)


def test_the_references_sigmoid_keeps_a_nearly_shut_gate_in_half_precision():
    assert float(lstm_reference.sigmoid(jnp.bfloat16(-7))) == pytest.approx(9.11e-4, rel=0.01)
