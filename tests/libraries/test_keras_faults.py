"""Keras' faults. Those inside `target` are seen on a simulated chip."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pytest_attn_conformance import fused_calls, target, uses_cudnn_backend

keras = pytest.importorskip("keras")

flash = partial(keras.ops.dot_product_attention, flash_attention=True)
formula = jax.nn.dot_product_attention


def close(got, want, atol=1e-3):
    return np.allclose(np.asarray(got, "f4"), np.asarray(want, "f4"), atol=atol)


def test_a_float32_bias_is_rounded_to_the_inputs_dtype(normal):
    q, k, v = normal(3, 1, 8, 2, 8, dtype="bfloat16")
    bias = 200 + normal(1, 2, 8, 8)
    got = keras.ops.dot_product_attention(q, k, v, bias)
    assert close(got, formula(q, k, v, bias.astype("bfloat16")))
    assert not close(got, formula(q, k, v, bias), atol=0.1)


class TestAttentionOnGpu:
    @pytest.fixture
    def qkv(self, normal):
        with target("h100"):
            yield normal(3, 2, 8, 2, 32, dtype="bfloat16")

    def test_a_key_mask_leaves_cudnn_without_raising(self, qkv):
        assert uses_cudnn_backend(flash, *qkv, mask=jnp.ones((2, 1, 8, 8), bool))
        mask = jnp.ones((2, 1, 1, 8), bool)
        assert not uses_cudnn_backend(flash, *qkv, mask=mask)
        assert flash(*qkv, mask=mask).shape == qkv[0].shape

    def test_vmap_leaves_cudnn_without_raising(self, qkv):
        stacked = jnp.stack([qkv, qkv], axis=1)
        assert uses_cudnn_backend(jax.vmap(flash), *stacked)
        masks = jnp.ones((2, 2, 1, 8, 8), bool)
        for mapped in (jax.vmap(flash, in_axes=1), partial(jax.vmap(flash), mask=masks)):
            assert not uses_cudnn_backend(mapped, *stacked)
            assert jax.eval_shape(mapped, *stacked).shape == stacked[0].shape

    @pytest.mark.parametrize(
        ("shape", "message"), [((8, 8), "not enough values"), ((2, 1, 1, 8), "same seq length")]
    )
    def test_a_bias_that_broadcasts_raises(self, qkv, shape, message):
        with pytest.raises(ValueError, match=message):
            flash(*qkv, jnp.zeros(shape, "bfloat16"))

    def test_vmap_of_grad_sums_a_shared_bias_gradient(self, qkv, normal):
        def gradients(attend):
            loss = jax.grad(lambda bias, qkv: (attend(*qkv, bias).astype("f4") ** 2).sum() / 4)
            return jax.jit(jax.vmap(loss, in_axes=(None, 0)))(bias, jnp.stack([qkv, -qkv[::-1]]))

        bias = normal(1, 2, 8, 8, dtype="bfloat16")
        got, want = gradients(flash), gradients(formula)
        assert close(got[0], want.sum(0), atol=0.2)
        assert not close(got, want, atol=0.2)


class TestAttentionOnTpu:
    @pytest.fixture
    def qkv(self, normal):
        with target("tpu-v5e"):
            yield normal(3, 2, 128, 1, 4)

    def test_the_default_call_is_causal_and_unscaled(self, qkv):
        got = flash(*qkv)
        assert close(got, formula(*qkv, is_causal=True, scale=1.0))
        assert not close(got, formula(*qkv))

    def test_a_scale_is_multiplied_by_the_root_of_the_head_dim(self, qkv):
        got = flash(*qkv, is_causal=True, scale=0.3)
        assert close(got, formula(*qkv, is_causal=True, scale=0.6))

    def test_the_bias_is_dropped(self, qkv, normal):
        assert close(flash(*qkv, normal(2, 1, 128, 128)), flash(*qkv))

    def test_every_example_gets_the_first_ones_mask(self, qkv, normal):
        mask = normal(2, 1, 128, 128) > 0
        assert close(flash(*qkv, mask=mask), formula(*qkv, mask=mask[:1], scale=1.0))

    def test_is_causal_or_a_mask_leaves_splash_under_jit(self, qkv):
        assert fused_calls(flash, *qkv)
        assert not fused_calls(lambda *qkv: flash(*qkv, is_causal=True), *qkv)
        mask = jnp.ones((2, 1, 128, 128), bool)
        assert not fused_calls(lambda mask: flash(*qkv, mask=mask), mask)

    def test_is_causal_with_a_mask_raises_for_unequal_lengths(self, qkv):
        q, k, v = qkv
        with pytest.raises(TypeError, match="incompatible shapes"):
            flash(q[:, :64], k, v, mask=jnp.ones((2, 1, 64, 128), bool), is_causal=True)

    def test_the_softcap_is_dropped_outside_splash(self, qkv):
        capped = jax.jit(partial(flash, is_causal=True, attn_logits_soft_cap=0.1))
        assert close(capped(*qkv), formula(*qkv, is_causal=True))


class TestLstmOnGpu:
    @pytest.fixture
    def x(self, normal):
        with target("h100"):
            yield normal(2, 5, 3)

    def layer(self, **options):
        layer = keras.layers.LSTM(4, return_sequences=True, **options)
        layer.build((2, 5, 3))
        return layer

    def test_go_backwards_has_the_opposite_time_order_on_cudnn(self, x):
        fused, scan = (self.layer(go_backwards=True, use_cudnn=use) for use in (True, False))
        fused.set_weights(scan.get_weights())
        assert close(fused(x), scan(x)[:, ::-1])
        assert not close(fused(x), scan(x))

    @pytest.mark.filterwarnings("ignore:.*does not support masking")
    def test_a_mask_or_vmap_leaves_cudnn(self, x):
        layer = self.layer()
        assert uses_cudnn_backend(lambda x: layer(x), x)
        assert not uses_cudnn_backend(lambda x: layer(x, mask=jnp.ones((2, 5), bool)), x)
        assert not uses_cudnn_backend(jax.vmap(lambda x: layer(x)), x[None])
