"""The kernel check on what training code really does: state, callbacks, frozen layers, noise."""

import collections
import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from pytest_attn_conformance.implementations import splash

from pytest_attn_conformance import assert_fused, fused_calls, target, uses_cudnn_backend
from pytest_attn_conformance.frameworks.jax.private import private
from pytest_attn_conformance.frameworks.jax.simulation.disguise import CUDNN_ATTENTION

pytestmark = pytest.mark.jax_version

X = np.random.default_rng(0).normal(size=(2, 8, 2, 16)).astype(jnp.bfloat16)
W = (np.random.default_rng(1).normal(size=(3, 16, 16)) / 4).astype(jnp.bfloat16)
new_ref = getattr(jax, "new_ref", None) or jax.array_ref
either = pytest.mark.parametrize("how", ["cudnn", "xla"])


def attend(x, how="cudnn"):
    return jax.nn.dot_product_attention(x, x, x, implementation=how)


def total(x):
    return jnp.square(x.astype(jnp.float32)).sum()


def explanation(*args, **kwargs):
    with pytest.raises(AssertionError) as raised:
        assert_fused(*args, **kwargs)
    return str(raised.value)


@dataclasses.dataclass
class Plain:
    value: object


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    value: object


@either
@pytest.mark.parametrize(
    "box", [Plain, Slotted, lambda x: {1: Plain(collections.deque([x])), "text": "a"}]
)
def test_a_result_in_any_object(box, how):
    fn = lambda x: box([attend(x), attend(x, "xla")][how == "xla"])  # noqa: E731
    assert uses_cudnn_backend(fn, X) == (how == "cudnn")


@pytest.mark.parametrize("way", ["closed over", "inside jit", "argument"])
def test_a_result_in_a_ref_which_is_left_as_it_was(way):
    ref = new_ref(jnp.zeros(X.shape, X.dtype))

    def add(ref, factor, x):
        ref[...] += factor * attend(x)

    for factor in (1, 0):
        closed = functools.partial(add, ref, factor)
        fn, *args = {
            "closed over": [closed],
            "inside jit": [jax.jit(closed)],
            "argument": [add, ref, factor],
        }[way]
        assert uses_cudnn_backend(fn, *args, X) == bool(factor)
    assert not ref[...].any()


def test_a_result_in_an_argument_which_is_left_as_it_was():
    def step(state, x):
        state.value["w"] = state.value["w"] - jax.grad(lambda w: total(attend(x @ w)))(W[0])
        state.last = x

    state = Plain({"w": W})
    assert "both ways" in str(assert_fused(step, state, X))
    assert list(vars(state)) == ["value"] and state.value["w"] is W


@pytest.mark.parametrize("slots", [False, True])
def test_a_method_that_updates_its_object(slots):
    @dataclasses.dataclass(slots=slots)
    class Trainer:
        w: object
        log: dict

        def step(self, x):
            loss, gradient = jax.value_and_grad(lambda w: total(attend(x @ w)))(self.w)
            self.w = self.w - gradient
            self.log["loss"].append(loss)

    trainer = Trainer(TEACHER, collections.defaultdict(list))
    for fn in (trainer.step, lambda x: trainer.step(x), functools.partial(Trainer.step, trainer)):
        assert "both ways" in str(assert_fused(fn, X))
        assert trainer.w is TEACHER and not trainer.log


def test_a_function_with_no_result_is_told_so():
    assert "hint: it computes no array" in explanation(lambda x: [attend(x)].clear(), X)


def test_a_function_that_cannot_be_traced_is_told_so():
    with pytest.raises(TypeError, match="traces the function as jax"):
        uses_cudnn_backend(lambda x: float(total(attend(x))), X)


def layer(x, w, attention=attend):
    return x + attention(x @ w)


def plain_backward():
    attention = jax.custom_vjp(lambda x: attend(x))
    attention.defvjp(
        lambda x: (attend(x), x), lambda x, g: jax.vjp(lambda x: attend(x, "xla"), x)[1](g)
    )
    return attention


def scaled(x):
    return attend(x * TABLE)


TEACHER, TABLE = jnp.asarray(W[2]), jnp.asarray(X)
FROZEN = {
    "a weight behind it": (lambda w, x: (attend(x) * w[0, 0]).sum(), 1, "none"),
    "stop_gradient": (lambda w, x: total(lax.stop_gradient(layer(x, w[0])) @ w[1]), 1, "none"),
    "under remat": (jax.checkpoint(lambda w, x: total(layer(x, W[0]) @ w[1])), 1, "none"),
    "the lower layer": (lambda w, x: total(layer(layer(x, W[0]), w[1])), 2, "1"),
    "a teacher": (lambda w, x: total(layer(x, w[0]) - layer(x, TEACHER)), 2, "1"),
    "a shared table": (lambda w, x: total(layer(layer(x, W[0], scaled), w[1], scaled)), 2, "1"),
    "beside a trained one": (lambda w, x: total(layer(x, TEACHER) + x @ w[0]), 1, "none"),
    "scanned": (
        lambda w, x: total(lax.scan(lambda x, w: (layer(x, w), None), x, W)[0] @ w[0]),
        3,
        "none",
    ),
}


@pytest.mark.parametrize("name", FROZEN)
def test_a_frozen_layer_needs_no_backward_kernel(name):
    loss, layers, backward = FROZEN[name]
    report = assert_fused(jax.grad(loss), W, X, layers=layers)
    assert f"forward, and {backward} backward: no gradient passes" in str(report)
    assert f"but {backward} backward" in explanation(jax.grad(loss), W, X, backward=True)


def test_a_trained_layer_above_a_frozen_one_still_needs_it():
    fn = jax.grad(lambda w, x: total(layer(layer(x, W[0]), w[1], plain_backward())))
    assert "2 layers use cuDNN forward, but none backward" in explanation(fn, W, X)


def test_a_gradient_that_the_optimiser_throws_away_needs_no_kernel():
    def step(lower, upper, x):
        loss = lambda lower, upper: total(layer(layer(x, lower), upper))  # noqa: E731
        return jax.grad(loss, (0, 1))(lower, upper)[1]

    assert "forward, and 1 backward" in str(assert_fused(step, W[0], W[1], X, layers=2))
    by_zero = jax.grad(lambda x, factor: total(attend(factor * x + X)) + total(x))
    assert "backward=False" in explanation(lambda *a: (attend(X), by_zero(*a)), X, jnp.bfloat16(0))


@pytest.mark.parametrize(
    "reference",
    [
        lambda x, w: attend(jnp.einsum("btnh,hk->kbtn", x, w).transpose(1, 2, 3, 0), "xla"),
        lambda x, w: attend(jnp.float32(x) @ jnp.float32(w), "xla").astype(x.dtype),
    ],
    ids=["einsum", "float32"],
)
def test_a_plain_backward_pass_that_is_written_another_way(reference):
    forward = lambda x, w: jnp.concatenate([attend(x[:1] @ w), attend(x[1:] @ w)])  # noqa: E731
    block = jax.custom_vjp(forward)
    block.defvjp(lambda *a: (forward(*a), a), lambda a, g: jax.vjp(reference, *a)[1](g))
    assert not uses_cudnn_backend(jax.jit(jax.grad(lambda w, x: total(block(x, w)))), W[0], X)


def test_a_second_cotangent_is_no_second_layer():
    def twice(attention, w, x):
        out, pull_back = jax.vjp(lambda w: layer(layer(x, w), w, attention), w)
        return out, pull_back(x), pull_back(x * x)

    assert assert_fused(twice, attend, W[0], X, layers=2).ok
    assert "but 1 backward" in explanation(twice, plain_backward(), W[0], X)


@pytest.mark.parametrize("again", [lambda loss: loss, jax.grad], ids=["loss", "step"])
def test_what_follows_an_update(again):
    def step(attention, w, x):
        w -= jax.grad(lambda w: total(layer(x, w)))(w) / 1024
        return again(lambda w: total(layer(x, w, attention)))(w)

    assert uses_cudnn_backend(step, attend, W[0], X)
    assert uses_cudnn_backend(step, plain_backward(), W[0], X) == (again is not jax.grad)


def test_where_a_frozen_layer_cannot_be_told_it_says_what_to_pass():
    fn = jax.grad(lambda w, x: total(attend(x) + x @ w[0]))
    assert "backward=False" in explanation(fn, W, X)
    assert assert_fused(fn, W, X, backward=False).ok


CALLBACKS = {
    "print": lambda x: [jax.debug.print("{}", x.sum()), x][1],
    "ordered": lambda x: [jax.debug.callback(lambda _: None, x, ordered=True), x][1],
    "pure": lambda x: jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
    "io": lambda x: io_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
}


@either
@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_beside_the_kernel(name, how):
    fn = lambda x: CALLBACKS[name]([attend(x), attend(x, "xla")][how == "xla"])  # noqa: E731
    assert uses_cudnn_backend(fn, X) == (how == "cudnn")


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_beside_a_tpu_kernel(name):
    x = np.ones((1, 128, 1, 128), np.float32)
    assert assert_fused(
        lambda x: CALLBACKS[name](splash.attention(x, x, x)), x, backend="splash"
    ).ok


@pytest.mark.parametrize(
    "setting",
    [
        jax.disable_jit,
        lambda: jax.transfer_guard("disallow"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.debug_infs(True),
    ],
    ids=["disable_jit", "transfer_guard", "strict", "debug_infs"],
)
def test_the_callers_settings(setting):
    step = lambda factor: jax.grad(lambda x: total(factor * attend(x) + x))  # noqa: E731
    with setting():
        assert [uses_cudnn_backend(step(factor), X) for factor in (1, 0)] == [True, False]
    assert uses_cudnn_backend(lambda x: jax.disable_jit()(attend)(x), X)


@pytest.mark.parametrize("source", ["random", "counter"])
@pytest.mark.parametrize("use", ["used", "times zero", "dropped"])
def test_noise_that_is_fresh_on_each_call(use, source):
    rng, counter = np.random.default_rng(0), itertools.count()
    draw = {"random": rng.normal, "counter": counter.__next__}[source]

    def fn(x):
        out = {"used": (out := attend(x)), "times zero": 0 * out, "dropped": x}[use]
        noise = io_callback(lambda: np.float32(draw()), jax.ShapeDtypeStruct((), np.float32))
        return out.mean() + noise

    assert uses_cudnn_backend(fn, X) == (use == "used")
    if use == "times zero":
        assert "differ from run to run" in explanation(fn, X)


def test_cudnns_own_dropout_is_no_noise():
    cudnn = private(CUDNN_ATTENTION, "dot_product_attention")
    step = lambda n: jax.grad(lambda x: total(n * cudnn(x, x, x, dropout_rate=0.5) + x))  # noqa: E731
    assert [uses_cudnn_backend(step(factor), X) for factor in (1, 0)] == [True, False]


@pytest.mark.parametrize(
    "mix",
    [
        lambda f, p: f + lax.stop_gradient(p - f),
        lambda f, p: lax.stop_gradient(p) + (f - lax.stop_gradient(f)),
        lambda f, p: f.reshape(2, -1) + lax.stop_gradient(p - f).reshape(2, -1),
        lambda f, p: [jax.debug.callback(lambda _: None, f), f + lax.stop_gradient(p - f)][1],
        lambda f, p: jnp.sin(f) + lax.stop_gradient(jnp.sin(p) - jnp.sin(f)),
        lambda f, p: 0.75 * jnp.float32(f) - lax.stop_gradient(0.75 * f - p),
    ],
)
def test_values_that_come_from_the_plain_path(mix):
    fn = lambda x: mix(attend(x), attend(x, "xla"))  # noqa: E731
    assert "computed, but subtracted again" in explanation(fn, X)
    assert not uses_cudnn_backend(jax.grad(lambda x: total(fn(x))), X)
    assert not uses_cudnn_backend(fn, jax.ShapeDtypeStruct(X.shape, X.dtype))


def test_a_gate_that_cancels_the_kernel_and_a_factor_of_zero_with_only_shapes():
    def gated(gate, x):
        return (fused := attend(x)) + gate * (attend(x, "xla") - fused)

    assert [uses_cudnn_backend(gated, jnp.bfloat16(gate), X) for gate in (0.5, 1)] == [True, False]
    shape = jax.ShapeDtypeStruct(X.shape, X.dtype)
    assert "no result depends" in explanation(lambda x: 0 * attend(x) + attend(x, "xla"), shape)


@pytest.mark.parametrize(
    "keep",
    [
        lambda f: f + lax.stop_gradient(jnp.round(f * 8) / 8 - f),
        lambda f: f[0] - f[1],
        lambda f: 1e-4 * f + X,
        lambda f: lax.scan(lambda x, _: (x * x, x - f), f, length=2)[1],
    ],
    ids=["quantised", "difference", "small", "carried"],
)
def test_what_only_looks_like_cancelling(keep):
    assert uses_cudnn_backend(lambda x: keep(attend(x)), X)


@pytest.fixture
def dispatcher():
    platform = functools.cache(lambda: jax.default_backend())
    return lambda x: attend(x, "cudnn" if platform() == "gpu" else "xla"), platform


def test_an_answer_that_is_remembered_from_before(dispatcher):
    fn, platform = dispatcher
    fn(X)
    assert "If it remembers an earlier answer" in explanation(fn, X)
    platform.cache_clear()
    assert uses_cudnn_backend(fn, X)
    asks = lambda x: attend(x, "cudnn" if jax.default_backend() == "tpu" else "xla")  # noqa: E731
    assert "remembers" not in explanation(asks, X)


def test_an_answer_that_is_remembered_from_inside(dispatcher):
    fn, platform = dispatcher
    assert [call.used for call in fused_calls(fn, X)] == [True]
    with pytest.raises(RuntimeError, match=r"test_real_programs.py:\d+ asked .* remembers"):
        fn(X)
    platform.cache_clear()
    assert fn(X).shape == X.shape


def test_the_same_is_said_of_a_tpu_kernel():
    x = np.ones((1, 128, 1, 128), np.float32)
    with target("tpu-v5e"):
        jax.default_backend()
    with pytest.raises(ValueError, match="remembers that answer"):
        splash.attention(x, x, x)
