"""What code sees under a target, and what it must not see afterwards."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import default_backend
from jax.experimental import pallas as pl
from jax.experimental import rnn
from jax.lax import platform_dependent

from pytest_attn_conformance import assert_fused, fused_calls, target, uses_cudnn_backend
from pytest_attn_conformance.errors import NotModelled, SetupError
from pytest_attn_conformance.frameworks.calls import INTERPRETED
from pytest_attn_conformance.frameworks.jax.devices import sharding_devices
from pytest_attn_conformance.frameworks.jax.private import private
from pytest_attn_conformance.frameworks.jax.simulation import attention_model, rules
from pytest_attn_conformance.frameworks.jax.simulation.custom_call import (
    CustomCall,
    Refused,
    Tensor,
)
from pytest_attn_conformance.frameworks.jax.simulation.disguise import CUDNN_ATTENTION

pytestmark = pytest.mark.jax_version

fused = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
X = np.random.default_rng(0).normal(size=(2, 8, 2, 16)).astype(jnp.bfloat16)


@pytest.mark.parametrize(
    ("name", "platform", "kind", "capability", "branch"),
    [
        ("h100", "gpu", "H100", "9.0", 1),
        ("a100", "gpu", "A100", "8.0", 1),
        ("tpu-v5e", "tpu", "TPU v5 lite", None, 2),
    ],
)
def test_dispatchers_believe_the_target(name, platform, kind, capability, branch):
    def choose():
        return platform_dependent(cuda=lambda: 1, tpu=lambda: 2, default=lambda: 3)

    with target(name):
        (device, *_) = jax.devices(platform)
        assert default_backend() == device.platform == platform
        assert kind in device.device_kind
        assert getattr(device, "compute_capability", None) == capability
        assert choose() == jax.jit(choose)() == branch
        assert jax.device_put(np.ones(2), device).sum() == 2
        with pytest.raises(RuntimeError):
            jax.devices("tpu" if platform == "gpu" else "gpu")


def test_targets_nest_and_leave_nothing_behind():
    with target("a100"):
        pass  # The first block leaves the message about remembered answers.
    before = dict(vars(jax.Device)), dict(vars(private(CUDNN_ATTENTION)))
    letters = jax.jit(lambda: ord(jax.default_backend()[0]))
    attention = jax.jit(fused)
    seen = [letters()]
    with target("h100"):
        attention(X, X, X)
        seen.append(letters())
        with pytest.raises(KeyError), target("tpu-v5e"):
            seen.append(letters())
            raise KeyError
        seen.append(letters())
        assert ThreadPoolExecutor(1).submit(jax.default_backend).result() == "cpu"
    assert "".join(map(chr, [*seen, letters()])) == "cgtgc"
    assert before == (dict(vars(jax.Device)), dict(vars(private(CUDNN_ATTENTION))))
    with pytest.raises(RuntimeError, match=r"cuDNN is not detected|not found for platform"):
        attention(X, X, X)
    with pytest.raises(ValueError, match="interpret mode"):
        doubled(np.ones((8, 128), np.float32))


def test_the_chip_sets_the_limits():
    x = np.ones((1, 2, 1, 256), jnp.bfloat16)
    assert uses_cudnn_backend(fused, x, x, x)
    with target("a100"), pytest.raises(NotImplementedError, match="head dim"):
        fused(x, x, x)


def test_virtual_devices_stay_out_of_sight():
    before = jax.devices()
    assert len(set(sharding_devices(4)) - set(before)) == 4
    assert jax.devices() == before


def test_a_moved_name_gives_the_supported_versions(monkeypatch):
    monkeypatch.delattr(private(CUDNN_ATTENTION), "check_compute_capability")
    with pytest.raises(SetupError, match=r"compute_capability.*0\.7\.1 to 0\.12\.2"):  # noqa: SIM117
        with target("h100"):
            pass
    assert jax.default_backend() == "cpu"


def test_an_executable_works_in_a_later_process(tmp_path):
    script = """if True:
        import functools, pathlib, pickle, sys, jax, numpy as np
        from jax.experimental import serialize_executable as disk
        from pytest_attn_conformance.frameworks.jax import evidence
        from pytest_attn_conformance.frameworks.jax.inspection.inspected import Inspected, jit
        x, file = np.ones((1, 2, 1, 8), "float16"), pathlib.Path(sys.argv[1])
        found = evidence.resolve("cudnn", None, None)
        with evidence.active(found):
            fn = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
            inspected = Inspected(fn, (x, x, x), jit(fn).trace(x, x, x), found)
            lowered = inspected.lower()
        if not file.exists():
            file.write_bytes(pickle.dumps(disk.serialize(lowered.compile())))
        loaded = disk.deserialize_and_load(*pickle.loads(file.read_bytes()))
        report = inspected.check(lambda: [loaded(x, x, x)], {"it": 0}, {})
        print(report.ok, loaded(x, x, 3 * x).mean(), lowered.as_text())
    """
    command = [sys.executable, "-c", script, tmp_path / "executable"]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert first == second
    assert first.startswith("True 3.0")


def test_the_model_refuses_what_it_cannot_answer():
    cudnn = private(CUDNN_ATTENTION, "dot_product_attention")
    scales = {name: jnp.ones((1, 1, 1, 1)) for name in private(CUDNN_ATTENTION, "fp8_params_keys")}
    with target("h100"):
        with pytest.raises(NotModelled, match="FP8"):
            cudnn(*[X.astype(jnp.float8_e4m3fn)] * 3, use_fp8=True, fp8_params=scales)
        with pytest.raises(NotModelled, match="dropout"):
            cudnn(X, X, X, dropout_rate=0.5)
        with pytest.raises(Refused, match="the bias"):
            cudnn(X, X, X, np.ones((3, 2, 8, 8), X.dtype))
        with pytest.raises(Exception, match=r"not in 0\.\.8"):
            fused(X, X, X, query_seq_lengths=jnp.array([9, 1])).block_until_ready()


@pytest.mark.parametrize(("batch", "out", "what"), [(1, 4, "operands"), (2, 8, "results")])
def test_the_model_refuses_a_malformed_call(batch, out, what):
    config = {
        "bmm1_dot_dimension_numbers": {"lhs_batch_dimensions": ["0", "1"]},
        "fmha_scale": 1.0,
        "mask_type": "NO_MASK",
        "sliding_window_length": 0,
    }
    q, k = Tensor("f16", (2, 1, 4, 8)), Tensor("f16", (batch, 1, 4, 8))
    results = Tensor("f16", (2, 1, out, 8)), Tensor("ui8", (0,))
    call = CustomCall(
        "__cudnn$fmhaSoftmax", (q, k, k), results, {"cudnn_fmha_backend_config": config}
    )
    with pytest.raises(Refused, match=f"its {what} are"):
        attention_model.describe(call)


def lstm_loss(flat, x):
    state = jnp.zeros((1, 2, 4), x.dtype)
    return rnn.lstm(x, state, state, flat, jnp.array([5, 2]), 3, 4, 1, 0.0, False)[0].sum()


def test_the_check_knows_the_lstm():
    flat, x = np.linspace(-1, 1, 144, dtype=np.float32), np.ones((2, 5, 3), np.float32)
    report = assert_fused(jax.grad(lstm_loss), flat, x)
    assert [(call.kernel, call.direction, call.used) for call in report.calls] == [
        ("cuDNN LSTM", "forward", True),
        ("cuDNN LSTM", "backward", True),
    ]
    with pytest.raises(Refused, match=r"f32\[143\]"):
        uses_cudnn_backend(lstm_loss, flat[1:], x)


def doubled(x, interpret=False):
    def kernel(x_ref, out_ref):
        out_ref[...] = 2 * x_ref[...]

    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, out_shape=shape, interpret=interpret)(x)


def test_a_pallas_kernel_needs_no_edit():
    x = np.ones((8, 128), np.float32)
    with target("tpu-v6e"):
        assert (doubled(x) == 2).all()
        (call,) = fused_calls(doubled, x, interpret=True)
    assert call.status == INTERPRETED
    assert str(assert_fused(doubled, x, backend="pallas")).startswith("1 layer uses Pallas")
    with pytest.raises(AssertionError, match="no call of a splash kernel"):
        assert_fused(doubled, x, backend="splash")


@pytest.mark.parametrize("backward_kernel", [True, False])
def test_a_pallas_backward_pass_is_told_from_the_forward(backward_kernel):
    fn = jax.custom_vjp(lambda x: doubled(x))
    fn.defvjp(lambda x: (doubled(x), ()), lambda _, g: (doubled(g) if backward_kernel else 2 * g,))
    step = jax.grad(lambda x: (jax.checkpoint(lambda x: jnp.sin(fn(x)))(x) ** 2).sum())
    with target("tpu-v5e"):
        calls = fused_calls(step, np.ones((8, 128), np.float32))
    ways = [(call.direction, call.recomputed) for call in calls]
    assert (
        ways == [("forward", False), ("forward", True), ("backward", False)][: 2 + backward_kernel]
    )


def test_what_the_tpu_lowering_refuses_is_raised():
    def misaligned(x):
        def kernel(x_ref, out_ref):
            out_ref[...] = x_ref[...]

        block = pl.BlockSpec((4, 64), lambda i: (i, 0))
        return pl.pallas_call(kernel, x, grid=(2,), in_specs=[block], out_specs=block)(x)

    with pytest.raises(ValueError, match="divisible"):
        assert_fused(misaligned, np.ones((8, 128), np.float32), backend="pallas")


def test_a_pallas_kernel_counts_as_run_although_its_first_result_is_unused():
    def kernel(x, scratch, out):
        scratch[...], out[...] = x[...], 2 * x[...]

    x = np.ones((8, 128), np.float32)
    call = pl.pallas_call(kernel, out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype)] * 2)
    before = rules.executions["pallas"]
    with target("tpu-v5e"):
        np.testing.assert_array_equal(jax.jit(lambda x: call(x)[1])(x), 2 * x)
    assert rules.executions["pallas"] == before + 1
