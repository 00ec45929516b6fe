"""Random stacks of transforms, control flow and containers, whose answer is known by construction.

ATTN_PROGRAMS=400 tries more of them.
"""

import dataclasses
import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

from pytest_attn_conformance import uses_cudnn_backend

pytestmark = pytest.mark.jax_version

X = np.random.default_rng(0).normal(size=(2, 4, 2, 8)).astype(jnp.bfloat16)
W = (np.eye(8) + np.random.default_rng(1).normal(size=(8, 8)) / 8).astype(jnp.bfloat16)
new_ref = getattr(jax, "new_ref", None) or jax.array_ref


def fused(x):
    return jax.nn.dot_product_attention(x, x, x, implementation="cudnn")


def plain(x):
    return jax.nn.dot_product_attention(x, x, x, implementation="xla")


def never(x):
    return jnp.abs(x).max() < 0


@jax.custom_vjp
def plain_backward(x):
    return fused(x)


plain_backward.defvjp(lambda x: (fused(x), x), lambda x, g: jax.vjp(plain, x)[1](g))


def straight_through(value, gradient):
    return gradient + lax.stop_gradient(value - gradient)


# Each with whether cuDNN gives its values, and its gradients.
CORES = {
    "fused": (fused, True, True),
    "plain backward": (plain_backward, True, False),
    "plain gradient": (lambda x: straight_through(fused(x), plain(x)), True, False),
    "plain values": (lambda x: straight_through(plain(x), fused(x)), False, False),
    "times zero": (lambda x: 0 * fused(x) + plain(x), False, False),
    "dropped": (lambda x: [fused(x), plain(x)][1], False, False),
    "not taken": (lambda x: lax.cond(never(x), fused, plain, x), False, False),
}
# None of these changes the answer.
WRAPPERS = {
    "jit": jax.jit,
    "remat": jax.checkpoint,
    "scan": lambda f: lambda x: lax.scan(lambda x, _: (f(x), None), x, length=2)[0],
    "map": lambda f: lambda x: lax.map(f, jnp.stack([x, x / 2])).mean(0),
    "cond": lambda f: lambda x: lax.cond(never(x), jnp.negative, f, x),
    "twice": lambda f: lambda x: f(f(x)),
    "residual": lambda f: lambda x: x + f(x @ W) / 2,
    "normalised": lambda f: lambda x: jax.nn.standardize(f(x)),
    "print": lambda f: lambda x: [jax.debug.callback(lambda _: None, x), f(x)][1],
}


def size(x):
    return jnp.square(x.astype(jnp.float32)).mean()


# Each with whether a gradient passes through the function.
STEPS = {
    "forward": (lambda f: f, False),
    "while": (
        lambda f: lambda x: lax.while_loop(lambda c: c[0] < 2, _counted(f), (0, x))[1],
        False,
    ),
    "vmap": (lambda f: lambda x: jax.vmap(f)(jnp.stack([x, -x])), False),
    "frozen": (lambda f: lambda x: jax.grad(lambda w: size(f(x) @ w))(W), False),
    "grad": (lambda f: jax.grad(lambda x: size(f(x))), True),
    "value_and_grad": (lambda f: lambda x: jax.value_and_grad(lambda w: size(f(x @ w)))(W), True),
}


def _counted(f):
    return lambda carry: (carry[0] + 1, f(carry[1]))


def into_a_ref(f):
    ref = new_ref(jnp.zeros(()))

    def write(x):
        ref[...] += sum(map(size, jax.tree.leaves(f(x))))

    return write


def beside_noise(f):
    draw, like = np.random.default_rng(2).normal, jax.ShapeDtypeStruct((), np.float32)
    noise = lambda: io_callback(lambda: np.float32(draw(scale=1e-4)), like)  # noqa: E731
    return lambda x: jax.tree.map(lambda y: y + noise(), f(x))


@dataclasses.dataclass
class Box:
    contents: object


ENDINGS = {
    "returned": lambda f: f,
    "in an object": lambda f: lambda x: [Box({"a": f(x)}), "text"],
    "in a ref": into_a_ref,
    "with noise": beside_noise,
}


def test_the_answer_is_the_one_that_was_built_in():
    wrong = []
    for seed in range(int(os.environ.get("ATTN_PROGRAMS", 40))):
        rng = random.Random(seed)
        core = "fused" if seed % 3 == 0 else rng.choice(list(CORES))
        wrappers = rng.choices(list(WRAPPERS), k=rng.randrange(4))
        step, ending = rng.choice(list(STEPS)), rng.choice(list(ENDINGS))
        eager = rng.random() < 0.2

        function, values, gradients = CORES[core]
        for name in wrappers:
            function = WRAPPERS[name](function)
        function = ENDINGS[ending](STEPS[step][0](function))
        with jax.disable_jit(eager):
            answer = uses_cudnn_backend(function, X)
        if answer != (gradients if STEPS[step][1] else values):
            wrong.append((seed, answer, core, wrappers, step, ending))
    assert wrong == []
