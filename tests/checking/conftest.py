"""An executor of NumPy functions, so that the judging side is tested with nothing compiled."""

from dataclasses import dataclass

import numpy as np
import pytest
from cases import Cases

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.calling import invoke
from pytest_attn_conformance.core.checker import Checker
from pytest_attn_conformance.core.executor import Observation, blaming_the_function
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import operator_named, suite_for
from pytest_attn_conformance.targets import TARGETS, Evidence

CPU = Evidence("device", None, TARGETS["cpu"], "NumPy")


@dataclass
class NumpyExecutor:
    """It is its own program. `backward(arrays, cotangents, options)` gives gradients by name."""

    function: object
    backward: object = None
    evidence: Evidence = CPU
    slow = False
    matmul_roundoff = 0.0

    def device_works(self):
        return True

    def prepare(self, workload, check_kernel, keep):
        return self

    def run(self, workload):
        (call,) = workload.calls
        with blaming_the_function("running"):
            results = invoke(self.function, call.arrays, call.options, workload.calling)
            if not workload.differentiable:
                return Observation(results)
            gradients = self.backward(call.arrays, call.cotangents, call.options)
        return Observation(results, results, gradients)


def probabilities(query, key, is_causal=False, scale=None):
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    key = key.repeat(query.shape[2] // key.shape[2], axis=2)
    logits = scale * np.einsum("btnh,bsnh->bnts", query.astype(float), key.astype(float))
    logits = np.where(np.tri(*logits.shape[2:]) + (not is_causal), logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.fixture
def attend():
    def function(query, key, value, is_causal=False, scale=None):
        value = value.repeat(query.shape[2] // value.shape[2], axis=2).astype(float)
        weights = probabilities(query, key, is_causal, scale)
        return np.einsum("bnts,bsnh->btnh", weights, value).astype(query.dtype)

    return function


@pytest.fixture
def backward():
    """For as many key heads as query heads, and the default scale."""

    def function(arrays, cotangents, options):
        q, k, v = (arrays[name].astype(float) for name in ("query", "key", "value"))
        p, d_out = probabilities(q, k, **options), cotangents["output"].astype(float)
        d_p = np.einsum("btnh,bsnh->bnts", d_out, v)
        d_logits = p * (d_p - (p * d_p).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
        gradients = {
            "dquery": np.einsum("bnts,bsnh->btnh", d_logits, k),
            "dkey": np.einsum("bnts,btnh->bsnh", d_logits, q),
            "dvalue": np.einsum("bnts,btnh->bsnh", p, d_out),
        }
        return {name: x.astype(arrays["query"].dtype) for name, x in gradients.items()}

    return function


@pytest.fixture
def start():
    """A checker of a NumPy attention function, and its planned cases by name."""

    def function(attention, backward=None, evidence=CPU, name="mine", **declared):
        unsupported = ["vmap", "unbatched", "paths", *declared.pop("unsupported", ())]
        settings = declared.pop("settings", Settings())
        declared.setdefault("gradients", backward is not None)
        declared = attention_impl(attention, framework="jax", unsupported=unsupported, **declared)
        built = suite_for(operator_named("attention"), name, declared, settings)
        checker = Checker(built, NumpyExecutor(declared, backward, evidence), settings)
        return checker, Cases(built)

    return function
