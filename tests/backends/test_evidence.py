"""Choosing the evidence, and reading compilers' output. No vendor's library is loaded here."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from pytest_attn_conformance.errors import SetupError, Unsupported
from pytest_attn_conformance.frameworks.jax import compilers, devices, evidence, machine, startup
from pytest_attn_conformance.frameworks.jax.compilers import temporary_bytes
from pytest_attn_conformance.frameworks.jax.evidence import resolve
from pytest_attn_conformance.frameworks.jax.inspection import hlo
from pytest_attn_conformance.frameworks.jax.inspection.sites import FusedCall
from pytest_attn_conformance.targets import TARGETS

RECORDED = Path(__file__).parent / "recorded"


@pytest.mark.parametrize(
    ("backend", "name", "level", "description"),
    [
        (None, None, "device", "CPU"),
        (None, "cpu", "device", "CPU"),
        (None, "a100", "simulated", "simulated A100"),
        ("cudnn", None, "simulated", "simulated H100"),
        ("splash", None, "simulated", "simulated TPU v5e"),
        ("pallas", "h100", "simulated", "simulated H100"),
    ],
)
def test_defaults(backend, name, level, description):
    found = resolve(backend, name, "simulated")
    assert (found.level, found.description) == (level, f"{description}, jax {jax.__version__}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cudn", None, None), "Did you mean 'cudnn'"),
        ((None, "h10", None), "Did you mean 'h100'"),
        ((None, None, "devise"), "Did you mean 'device'"),
        (("cudnn", "tpu-v5e", None), "Choose from: h100, a100"),
        (("cudnn", None, "device"), "no GPU is attached"),
        (("splash", None, "device"), "no TPU is attached"),
        (("cudnn", None, "compiled"), "ATTN_NO_COMPILER is set"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(SetupError, match=message):
        resolve(*arguments)


def test_a_compiler_is_used_whenever_it_is_present(monkeypatch):
    monkeypatch.delenv(evidence.NO_COMPILER)
    monkeypatch.setattr(compilers, "why_missing", lambda chip: None)
    found = resolve("cudnn", None, None)
    assert found.level == "compiled"
    assert "no device, values simulated" in found.description


@pytest.mark.parametrize(("name", "extra"), [("a100", "compiled-gpu"), ("tpu-v6e", "compiled-tpu")])
def test_a_missing_compiler_names_its_extra(name, extra, monkeypatch):
    monkeypatch.setattr(startup, "has_libtpu", lambda: False)
    monkeypatch.setattr(startup, "has_cuda_plugin", lambda: False)
    assert extra in compilers.why_missing.__wrapped__(TARGETS[name])


def test_a_gpu_that_did_not_start_is_not_simulated(monkeypatch):
    machine.attached_platform()
    monkeypatch.setattr(startup, "gpu_exists", lambda: True)
    before = jax.config.values["jax_platforms"]
    try:
        jax.config.update("jax_platforms", None)
        with pytest.raises(SetupError, match="did not initialise"):
            resolve("cudnn", None, None)
        jax.config.update("jax_platforms", "cpu")
        assert resolve("cudnn", None, None).level == "simulated"
    finally:
        jax.config.update("jax_platforms", before)


@pytest.mark.parametrize("has_tpu", [False, True])
def test_libtpu_is_kept_offline_before_any_backend_starts(has_tpu, monkeypatch):
    environment, at_start = {"TPU_SKIP_MDS_QUERY": "0"}, {}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(startup, "prepare", startup.prepare.__wrapped__)
    monkeypatch.setattr(startup, "has_libtpu", lambda: True)
    monkeypatch.setattr(startup, "_tpu_exists", lambda: has_tpu)
    monkeypatch.setattr(jax, "default_backend", lambda: at_start.update(environment) or "tpu")
    machine.attached_platform()
    assert at_start["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert at_start["TPU_SKIP_MDS_QUERY"] == ("0" if has_tpu else "1")
    assert ("TPU_ACCELERATOR_TYPE" in at_start) != has_tpu


def test_too_few_accelerators_skip_a_sharded_case(monkeypatch):
    monkeypatch.setattr(devices, "attached_platform", lambda: "gpu")
    with pytest.raises(Unsupported, match="needs 99 GPUs"):
        devices.sharding_devices(99)


def test_targets_import_without_jax():
    script = "import sys; from pytest_attn_conformance import target; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_memory_comes_from_a_compiler():
    def through_a_matrix(x):
        return jax.numpy.sort(x @ x.T) @ x

    args = (jax.ShapeDtypeStruct((1024, 8), np.float32),)
    assert temporary_bytes(through_a_matrix, args, resolve(None, None, None)) >= 4 * 1024**2


@pytest.mark.parametrize(
    ("recording", "expected"),
    [
        ("h100-attention", {"cuDNN attention forward", "cuDNN attention backward"}),
        ("h100-lstm", {"cuDNN LSTM forward", "cuDNN LSTM backward"}),
        ("h100-only-named", set()),
        ("tpu-v5e-splash", {"splash forward", "splash backward"}),
    ],
)
def test_recorded_compiler_output(recording, expected):
    text = (RECORDED / f"{recording}.txt").read_text()
    kernels = {"cuDNN attention": "cudnn", "cuDNN LSTM": "cudnn", "splash": "splash"}
    found = {
        f"{kernel} {direction}"
        for name in hlo.compiled_calls(text)
        for kernel, backend in kernels.items()
        for direction in ("forward", "backward")
        if hlo.matches(name, FusedCall(backend, kernel, direction, ""))
    }
    assert found == expected
    assert "custom_call_target" in text, "a text search would have said yes"
