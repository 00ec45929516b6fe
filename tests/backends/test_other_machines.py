"""Machines that we do not have, each stood in for as far as the code under test can tell."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest_attn_conformance.implementations import lstm_auto, lstm_cudnn, lstm_reference

from pytest_attn_conformance import target
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.frameworks.jax import evidence, machine
from pytest_attn_conformance.frameworks.jax.simulation import lstm_model
from pytest_attn_conformance.frameworks.jax.simulation.state import simulated
from pytest_attn_conformance.operators.lstm.contract import OPERATOR as LSTM
from pytest_attn_conformance.targets import TARGETS

pytestmark = pytest.mark.jax_version

SHAPES = [(2, 3, 4), (2, 5), (2, 5), (4, 20), (5, 20), (20,)]
OPERANDS = [np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in SHAPES]


@pytest.mark.parametrize(
    ("kind", "capability", "attention", "lstm"),
    [
        ("NVIDIA L4", "8.9", "device", "device"),
        ("NVIDIA B200", "10.0", "device", "device"),
        ("Tesla T4", "7.5", "simulated", "device"),
        ("AMD Instinct MI300X", "gfx942", "simulated", "simulated"),
    ],
)
def test_only_a_gpu_that_has_the_kernels_is_their_device(
    kind, capability, attention, lstm, monkeypatch
):
    device = SimpleNamespace(device_kind=kind, compute_capability=capability)
    monkeypatch.setattr(jax, "devices", lambda: [device])
    for module in (machine, evidence):
        monkeypatch.setattr(module, "attached_platform", lambda: "gpu")
    monkeypatch.setattr(evidence, "cudnn_version", lambda: "")

    found = evidence.resolve("cudnn", None, None)
    assert found.level == attention and kind in found.description
    assert evidence.resolve("cudnn", None, None, LSTM.least_capability).level == lstm
    assert evidence.resolve(None, None, "device").target.label == kind
    for block in (evidence.active(found), target("h100")):
        with block:
            assert (simulated() is None) == (attention == "device")
    if attention == "simulated":
        with pytest.raises(SetupError, match=f"the attached {kind} does not run"):
            evidence.resolve("cudnn", None, "device")


def test_the_lstm_keeps_off_miopen(monkeypatch):
    monkeypatch.setitem(TARGETS, "h100", replace(TARGETS["h100"], compute_capability="gfx942"))
    with target("h100"):
        assert lstm_auto.why_not(*OPERANDS) == "the GPU is AMD's"
        with pytest.raises(NotImplementedError, match="AMD"):
            lstm_cudnn.lstm(*OPERANDS)


def test_the_lstm_goes_backward_twice_although_cudnn_overwrites_its_reserve(monkeypatch):
    def overwriting(directions, operands, backward=lstm_model._backward):
        results = backward(directions, operands)
        operands[8][...] = np.nan
        return results

    def jacobian(lstm):
        return jax.jit(jax.jacrev(lambda x, *rest: lstm(x, *rest)[1].sum(1)))(*OPERANDS)

    monkeypatch.setattr(lstm_model, "_backward", overwriting)
    with target("h100"):
        got = jacobian(lstm_cudnn.lstm)
    assert jnp.allclose(got, jacobian(lstm_reference.lstm), atol=1e-5)


def run(script, **environment):
    command = [sys.executable, "-c", f"if True:{script}"]
    return subprocess.check_output(command, text=True, env=os.environ | environment).strip()


def test_callbacks_work_where_jax_platforms_leaves_the_cpu_out():
    script = """
        import jax, numpy as np
        from jax._src import xla_bridge
        from pytest_attn_conformance.frameworks.jax import machine
        xla_bridge.register_backend_factory("chip", xla_bridge.make_cpu_client)
        jax.devices()
        assert list(xla_bridge.backends()) == ["chip"]
        default = jax.devices()
        machine.attached_platform()
        print(jax.devices() == default, jax.local_devices(backend="cpu") != default)
    """
    assert run(script, JAX_PLATFORMS="chip") == "True True"


def test_attention_outlives_jaxs_lstm():
    script = """
        import sys, functools, jax, numpy as np
        sys.modules["jax.experimental.rnn"] = sys.modules["jaxlib.gpu_rnn"] = None
        from pytest_attn_conformance import uses_cudnn_backend
        from pytest_attn_conformance.backends import assumptions
        x = np.ones((1, 2, 1, 8), "float16")
        print(uses_cudnn_backend(jax.nn.dot_product_attention, x, x, x, implementation="cudnn"))
    """
    assert run(script) == "True"
