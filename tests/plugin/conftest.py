"""A host repository with tiny attention functions, whose plans are a handful of cases."""

import json

import pytest

# Importing jax and compiling would be most of a test's time, so few use it.
IN_NUMPY = """
import numpy as xp
FRAMEWORK, TRANSFORMS = "numpy", "refilled|interleaved"
"""
IN_JAX = """
import jax, jax.numpy as xp
FRAMEWORK, TRANSFORMS = None, "vmap|remat|sharded|eager|weak"
"""
KERNELS = """
import os, time
from pytest_attn_conformance import Unsupported, attention_impl

tiny = attention_impl(framework=FRAMEWORK, dtypes=["float32"], head_dims=[8], unsupported=[
    "tall", "square", "wide-decode|wide-odd|wide-under-block|wide-on-block|wide-long",
    "wide-few|wide-over-block|wide-8x128|wide-4x96",
    "paths", "gqa", "mqa", "batch-of-one", "unbatched", TRANSFORMS,
    "low-logits", "explicit-not-causal", "scale-one|scale-zero|scale-negative",
    "nan-neighbour|repeated",
])

def attend(q, k, v, is_causal=False, scale=None):
    logits = xp.einsum("btnh,bsnh->bnts", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        logits = xp.where(xp.tri(*logits.shape[-2:], dtype=bool), logits, -xp.inf)
    weights = xp.exp(logits - logits.max(-1, keepdims=True))
    return xp.einsum("bnts,bsnh->btnh", weights / weights.sum(-1, keepdims=True), v)

@tiny
def right(q, k, v, *, is_causal=False):
    return attend(q, k, v, is_causal)

@tiny
def never_causal(q, k, v, *, is_causal=False, scale=None):
    return attend(q, k, v, False, scale)

@tiny
def refuses_causal(q, k, v, *, is_causal=False):
    if is_causal:
        raise Unsupported("no causal kernel")
    return attend(q, k, v)

@tiny
def refuses_all(q, k, v):
    raise Unsupported("wrong chip")

def when_causal(action):
    @tiny
    def function(q, k, v, *, is_causal=False):
        if is_causal:
            action()
        return attend(q, k, v, is_causal)
    return function

def throw(error):
    raise error

crashes = when_causal(lambda: os._exit(3))
hangs = when_causal(lambda: time.sleep(600))
interrupted = when_causal(lambda: throw(KeyboardInterrupt()))
raises_markup = when_causal(lambda: throw(ValueError("<script>alert(1)</script> | ``` **x**")))
"""


class Host:
    """`right` has three cases: core[default], masks[causal] and edges[high-logits]."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        self.framework, self.added = IN_NUMPY, ""
        pytester.makepyfile(kernels=IN_NUMPY + KERNELS, test_host="def test_own(): pass")
        pytester.makeini("[pytest]")

    def run(self, *args):
        return self.pytester.runpytest_subprocess("-p", "no:randomly", *args, timeout=240)

    def suite(self, name, *args):
        return self.run(f"--attn-impl=kernels:{name}", "--attn-only", *args)

    def report(self, name="report.json"):
        return json.loads((self.path / name).read_text())

    def outcomes(self, name="report.json"):
        return {c["case"]: c["outcome"] for s in self.report(name)["suites"] for c in s["cases"]}

    def add_kernels(self, source):
        self.added = source
        self.pytester.makepyfile(kernels=self.framework + KERNELS + source)

    def use_jax(self):
        self.framework = IN_JAX
        self.add_kernels(self.added)


@pytest.fixture
def host(pytester, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    return Host(pytester)
