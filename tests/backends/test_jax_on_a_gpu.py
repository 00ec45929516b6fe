"""What the plugin does for JAX only on an accelerator, with the CPU in its place."""

import os
import subprocess

import jax
import jax.numpy as jnp
import pytest

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.backends import assumptions
from pytest_attn_conformance.frameworks.jax import evidence, matmuls
from pytest_attn_conformance.plugin import workers
from pytest_attn_conformance.targets import Evidence


def attention(dtype="float32", precision=None):
    @attention_impl(target="h100", gradients=False)
    def function(q, k, v):
        """Its operands are rounded as a GPU's TF32 would."""
        q, k, v = (x.astype("float16").astype(dtype) for x in (q, k, v))
        how = {"precision": precision, "preferred_element_type": "float32"}
        weights = jax.nn.softmax(jnp.einsum("btnh,bsnh->bnts", q, k, **how) * q.shape[-1] ** -0.5)
        return jnp.einsum("bnts,bsnh->btnh", weights.astype(dtype), v, **how)

    return function


def test_a_coarse_matmul_is_allowed_only_where_the_chip_is_set_to_make_one(checked, monkeypatch):
    def kinds(*args):
        return checked(attention(*args), input="ordinary")["default"].kinds

    assert kinds() == ["values"]  # A simulated chip rounds nothing.
    monkeypatch.setattr(Evidence, "computed_on", "gpu")
    assert kinds() == []
    assert kinds("float32", "highest") == kinds("float16") == ["values"]
    with jax.default_matmul_precision("highest"):
        assert kinds() == ["values"]


def test_a_tpu_rounds_float16_too_and_unseen_matmuls_follow_the_setting():
    jaxpr = jax.make_jaxpr(jnp.dot)(*jnp.ones((2, 4, 4), "float16"))
    assert matmuls.roundoff("tpu", jaxpr) == 2**-8 and matmuls.roundoff("gpu", jaxpr) < 2**-20
    assert matmuls.roundoff("gpu") == 2**-11
    with jax.default_matmul_precision("highest"):
        assert matmuls.roundoff("gpu") < 2**-20


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Out of memory while trying to allocate 17179869184 bytes.", "unsupported"),
        ("Ran out of memory in memory space vmem", "failed"),
    ],
)
def test_only_the_devices_own_memory_is_the_machines_limit(checked, text, outcome):
    def function(q, k, v):
        raise jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: {text}")

    assert checked(attention_impl(function, framework="jax"))["default"].outcome == outcome


def test_a_gpu_that_is_not_used_is_named(monkeypatch):
    monkeypatch.setattr(evidence, "gpu_exists", lambda: True)
    assert evidence.resolve("cudnn", None, None).description.endswith("(the GPU is not used)")


@pytest.mark.parametrize(
    ("worker", "visible", "count", "order"),
    [
        ("gw4", None, 3, "1,2,0"),
        ("gw1", "5,7", 8, "7,5"),
        ("gw1", None, 1, None),
        ("", None, 3, None),
    ],
)
def test_each_worker_starts_at_another_gpu(monkeypatch, worker, visible, count, order):
    listed = "".join(f"GPU {n}: NVIDIA H100 (UUID: GPU-{n})\n  MIG 1g.10gb\n" for n in range(count))
    monkeypatch.setattr(subprocess, "check_output", lambda *args, **kwargs: listed)
    monkeypatch.setattr(workers, "gpu_exists", lambda: True)
    environment = {"PYTEST_XDIST_WORKER": worker, "CUDA_VISIBLE_DEVICES": visible}
    monkeypatch.setattr(os, "environ", environment)
    workers.share_gpus()
    assert environment["CUDA_VISIBLE_DEVICES"] == order


def test_what_an_older_cudnn_is_known_to_lack_is_no_contradiction(monkeypatch):
    statement = "A row with no key is zero, and its gradients are finite"
    monkeypatch.setitem(assumptions.ASSUMPTIONS, statement, lambda: False)
    assert "older cuDNN" in assumptions.outcome(statement, "9.19.0")
    assert assumptions.outcome(statement, "9.26.0") == "DOES NOT HOLD"
