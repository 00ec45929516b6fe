"""Each way of fooling a kernel check fails, and each honest use passes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from pytest_attn_conformance import assert_fused, fused_calls, target, uses_cudnn_backend
from pytest_attn_conformance.frameworks.calls import NOT_IN_HLO, UNDECIDED
from pytest_attn_conformance.frameworks.jax.devices import sharding_devices
from pytest_attn_conformance.frameworks.jax.evidence import active, resolve
from pytest_attn_conformance.frameworks.jax.inspection import probes
from pytest_attn_conformance.frameworks.jax.inspection.inspected import Inspected, jit
from pytest_attn_conformance.targets import TARGETS, Evidence

pytestmark = pytest.mark.jax_version

fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
plain = functools.partial(jax.nn.dot_product_attention, implementation="xla")


@pytest.fixture
def qkv():
    values = np.random.default_rng(0).normal(size=(3, 2, 8, 2, 16))
    return tuple(jnp.asarray(x.astype(jnp.bfloat16)) for x in values)


def mesh():
    return Mesh(np.array(sharding_devices(2)), ("x",))


def with_passes(primal, forward, backward):
    attention = jax.custom_vjp(lambda *qkv: primal(*qkv))
    attention.defvjp(
        lambda *qkv: (forward(*qkv), qkv), lambda qkv, g: jax.vjp(backward, *qkv)[1](g)
    )
    return attention


def never(q):
    return jnp.abs(q).max() < 0


def only_named(q, k, v):
    with jax.named_scope("__cudnn$fmhaSoftmax"):
        return plain(q, k, v)


def cancelled(q, k, v):
    out = fused(q, k, v)
    return out + lax.stop_gradient(plain(q, k, v) - out)


def swallowing(q, k, v):
    try:
        return fused(q, k, v, sliding_window=3)
    except TypeError:
        return plain(q, k, v)


def looped(trips):
    def attention(q, k, v):
        return lax.scan(lambda x, _: (fused(x, k, v), None), plain(q, k, v), length=trips)[0]

    return attention


FOOLS = {
    "absent": plain,
    "only named": only_named,
    "branch not taken": lambda *qkv: lax.cond(never(qkv[0]), fused, plain, *qkv),
    "no trips": looped(0),
    "constant where": lambda *qkv: jnp.where(False, fused(*qkv), plain(*qkv)),
    "traced where": lambda *qkv: jnp.where(never(qkv[0]), fused(*qkv), plain(*qkv)),
    "times zero": lambda *qkv: 0 * fused(*qkv) + plain(*qkv),
    "dropped": lambda *qkv: [fused(*qkv), plain(*qkv)][1],
    "cancelled": cancelled,
    "plain backward": with_passes(fused, fused, plain),
}
ONLY_THE_SUITE_SEES = {
    "plain when differentiated": (with_passes(fused, plain, fused), "the differentiated call"),
    "fused only when differentiated": (with_passes(plain, fused, fused), "the plain call"),
}
HONEST = {
    "direct": fused,
    "jit": jax.jit(fused),
    "remat": jax.checkpoint(lambda *qkv: fused(*qkv)),
    "scan": looped(2),
    "branch taken": lambda *qkv: lax.cond(never(qkv[0]), plain, fused, *qkv),
    "either branch": lambda *qkv: lax.cond(
        never(qkv[0]), functools.partial(fused, is_causal=True), fused, *qkv
    ),
    "vmap": jax.vmap(fused),
    "own vjp": with_passes(fused, fused, fused),
    "platform_dependent": lambda *qkv: lax.platform_dependent(*qkv, cuda=fused, default=plain),
    "shard_map": lambda *qkv: jax.shard_map(
        fused, mesh=mesh(), in_specs=P("x"), out_specs=P("x"), check_vma=False
    )(*qkv),
}


def step(attention):
    loss = lambda *qkv: jnp.square(attention(*qkv).astype(jnp.float32)).sum()  # noqa: E731
    return jax.value_and_grad(loss, (0, 1, 2))


def suite_check(attention, args, eager=None):
    def program(*qkv):
        out, pull_back = jax.vjp(attention, *qkv)
        return attention(*qkv), out, pull_back(qkv[0])

    evidence = resolve("cudnn", None, None)
    with active(evidence):
        inspected = Inspected(program, args, jit(program).trace(*args), evidence)
        compiled = inspected.lower().compile()
        forward = {"the plain call": 0, "the differentiated call": 1}
        return inspected.check(lambda: compiled(*args), forward, {"the gradients": 2}, eager=eager)


@pytest.mark.parametrize("name", FOOLS)
def test_a_fool_fails(name, qkv):
    assert not uses_cudnn_backend(step(FOOLS[name]), *qkv)
    assert not suite_check(FOOLS[name], qkv).ok


@pytest.mark.parametrize("name", ONLY_THE_SUITE_SEES)
def test_the_report_names_the_part_that_fell_back(name, qkv):
    attention, part = ONLY_THE_SUITE_SEES[name]
    report = suite_check(attention, qkv)
    assert not report.ok
    assert report.explanation.splitlines()[0] == f"no forward cuDNN kernel computes {part}"


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_use_passes(name, qkv):
    assert "both ways" in str(assert_fused(step(HONEST[name]), *qkv))
    report = suite_check(HONEST[name], qkv)
    assert report.ok, report


@pytest.mark.parametrize("spec", [P("x"), P(None, None, "x")], ids=["batch", "heads"])
def test_sharded_inputs(spec, qkv):
    args = jax.device_put(qkv, NamedSharding(mesh(), spec))
    report = suite_check(fused, args)
    assert report.ok, report
    assert {call.runs for call in report.calls} == {1}


def test_a_sharded_fool_fails(qkv):
    args = jax.device_put(qkv, NamedSharding(mesh(), P("x")))
    assert not suite_check(FOOLS["times zero"], args).ok


@pytest.mark.parametrize("trips", [0, 3])
def test_a_while_loop_counts_by_its_trips(trips, qkv):
    def attention(n, q, k, v):
        return lax.fori_loop(0, n, lambda _, x: fused(x, k, v), q)

    (call,) = fused_calls(attention, np.array(trips), *qkv)
    assert (call.control_flow, call.runs, call.used) == (("while",), trips, trips > 0)


@pytest.mark.parametrize("fill", [0, 1])
def test_constant_inputs_hide_nothing(fill):
    x = np.full((2, 8, 2, 16), fill, jnp.bfloat16)
    assert uses_cudnn_backend(step(fused), x, x, x)
    assert not uses_cudnn_backend(step(FOOLS["times zero"]), x, x, x)


def test_shapes_pytrees_and_keywords():
    x = jax.ShapeDtypeStruct((64, 8192, 16, 64), jnp.bfloat16)

    @functools.partial(jax.jit, static_argnames="how")
    def attention(inputs, *, how):
        return jax.nn.dot_product_attention(**inputs, implementation=how)

    inputs = {"query": x, "key": x, "value": x}
    assert uses_cudnn_backend(attention, inputs, how="cudnn")
    assert not uses_cudnn_backend(attention, inputs, how="xla")


def test_shapes_cannot_decide_a_branch():
    x = jax.ShapeDtypeStruct((2, 8, 2, 16), jnp.bfloat16)
    assert not uses_cudnn_backend(FOOLS["constant where"], x, x, x)
    (call,) = fused_calls(HONEST["branch taken"], x, x, x)
    assert call.status == UNDECIDED


def test_a_swallowed_exception_is_shown_even_if_the_trace_is_cached(qkv):
    attention = jax.jit(swallowing)
    assert not uses_cudnn_backend(attention, *qkv)
    with pytest.raises(AssertionError, match=r"TypeError: .*sliding_window.*test_kernel_check.py"):
        assert_fused(attention, *qkv)
    assert "sliding_window" in suite_check(swallowing, qkv).explanation


def test_an_eager_fallback_fails(qkv):
    assert suite_check(fused, qkv, eager=lambda: fused(*qkv)).ok
    assert "in the eager call" in suite_check(fused, qkv, eager=lambda: qkv[0]).explanation


def test_other_targets_have_no_cudnn(qkv):
    with target("tpu-v5e"):
        assert not uses_cudnn_backend(fused, *qkv)


def training_step(layer_of, layers, scan):
    def layer(attention, x, w):
        return x + attention(x @ w, x, x) / 4

    def loss(weights, x):
        if scan:
            x, _ = lax.scan(lambda x, w: (layer(layer_of(0), x, w), None), x, weights)
        else:
            for n in range(layers):
                x = layer(layer_of(n), x, weights[n])
        return jnp.square(x.astype(jnp.float32)).mean()

    weights = np.random.default_rng(1).normal(size=(layers, 16, 16)) / 4
    return jax.jit(jax.grad(loss)), weights.astype(jnp.bfloat16)


@pytest.mark.parametrize("scan", [False, True], ids=["unrolled", "scan"])
@pytest.mark.parametrize("layer", ["direct", "remat"])
def test_a_whole_model(layer, scan, qkv):
    fn, weights = training_step(lambda _: HONEST[layer], 12, scan)
    lines = str(assert_fused(fn, weights, qkv[0], layers=12)).splitlines()
    assert lines[0] == "all 12 layers use cuDNN, both ways"
    assert "at test_kernel_check.py:" in lines[1]
    assert ("in scan of 12" in lines[1]) == scan
    assert lines[-1].startswith("evidence: ")


@pytest.mark.parametrize(
    ("odd_one", "message"),
    [
        ("absent", "2 layers use cuDNN, not 3"),
        ("plain backward", "3 layers use cuDNN forward, but 2 backward"),
        ("times zero", "2 layers use cuDNN, but other calls of it do none of the work"),
    ],
)
def test_one_layer_that_falls_back(odd_one, message, qkv):
    fn, weights = training_step(lambda n: FOOLS[odd_one] if n == 1 else fused, 3, False)
    with pytest.raises(AssertionError, match=message):
        assert_fused(fn, weights, qkv[0], layers=3)


@pytest.mark.parametrize(("name", "ok"), [("direct", True), ("times zero", False)])
def test_the_probes_of_a_device_work_through_a_callback(name, ok, qkv, monkeypatch):
    """The device's code path, with the model and a recorded target standing in for a GPU."""
    monkeypatch.setattr(probes, "_runs_on_cpu", lambda ctx: False)
    monkeypatch.setattr(
        "pytest_attn_conformance.frameworks.jax.inspection.hlo.compiled_calls",
        lambda _: ["__cudnn$fmhaSoftmax"],
    )
    evidence = Evidence("device", "cudnn", TARGETS["h100"], "a stand-in")
    function = lambda *qkv: [{**HONEST, **FOOLS}[name](*qkv)]  # noqa: E731
    with target("h100"):
        inspected = Inspected(function, qkv, jit(function).trace(*qkv), evidence)
        assert "probe" not in inspected.lower().as_text(debug_info=True).replace("the_probes", "")
        assert inspected.check(lambda: None, {"the output": 0}, {}).ok == ok


def test_a_call_that_the_hlo_lacks_does_not_count(qkv, monkeypatch):
    monkeypatch.setattr(
        "pytest_attn_conformance.frameworks.jax.inspection.inspected._target_calls", lambda *_: []
    )
    assert [call.status for call in fused_calls(fused, *qkv)] == [NOT_IN_HLO]
    assert not suite_check(fused, qkv).ok


def test_values_that_hide_a_kernel_are_suggested_only_when_one_ran(qkv):
    with pytest.raises(AssertionError, match="hint: values can hide a kernel"):
        assert_fused(lambda weight, *qkv: weight * fused(*qkv), jnp.zeros(()), *qkv)
    with pytest.raises(AssertionError) as raised:
        assert_fused(plain, *qkv)
    assert "hint" not in str(raised.value)


@pytest.mark.parametrize("bad", [{"layers": "1"}, {"backend": None}], ids=["layers", "backend"])
def test_bad_arguments_are_no_verdict(bad, qkv):
    with pytest.raises(ValueError, match=next(iter(bad))):
        assert_fused(fused, *qkv, **bad)
