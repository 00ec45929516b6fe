import jax
from kernels import flash

from pytest_attn_conformance import assert_fused


def test_both_layers_of_the_training_step_use_cudnn():
    def loss(x):
        for _ in range(2):
            x = x + flash(x, x, x, causal=True)
        return (x.astype("float32") ** 2).mean()

    x = jax.random.normal(jax.random.key(0), (2, 4, 16, 64), "bfloat16")
    assert_fused(jax.grad(loss), x, layers=2)
