"""Functions of NumPy arrays, and runs that have no use for jax."""

import json
import sys

import numpy as np
import pytest

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.errors import SetupError

KERNELS = """
import numpy as np

def attend(q, k, v, *, is_causal=False):
    q64, k, v = (x.astype(float).repeat(q.shape[-2] // x.shape[-2], -2) for x in (q, k, v))
    logits = np.einsum("...tnh,...snh->...nts", q64, k) * q.shape[-1] ** -0.5
    logits = np.where(np.tri(*logits.shape[-2:]) + (not is_causal), logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("...nts,...snh->...tnh", weights, v).astype(q.dtype)

def unseen(q, k, v):
    return globals()["attend"](q, k, v)

def never_causal(q, k, v, *, is_causal=False):
    return attend(q, k, v)
"""
exec(KERNELS, names := {})
attend = names["attend"]


def declared(function, **more):
    return attention_impl(function, framework="numpy", **more)


def test_state_between_calls_and_changed_inputs_are_caught(checked):
    held, buffer = {}, np.empty((4, 10, 6, 32), "float32")

    def remembers(q, k, v):
        return attend(q, held.setdefault(k.ctypes.data, (k, k.copy()))[1], v)

    def reuses(q, k, v):
        buffer[...] = attend(q, k, v)
        return buffer

    for function, case in ((remembers, "refilled"), (reuses, "interleaved")):
        suite = checked(declared(function), input="ordinary")
        assert (suite["default"].outcome, suite[case].kinds) == ("passed", ["values"])
        assert checked(declared(attend))[case].outcome == "passed"
    changes = checked(declared(lambda q, k, v: (attend(q, k, v), k.fill(0))[0]))["default"]
    assert (changes.kinds, changes.message) == (["changed-input"], "the call changes key")


def test_dropout_gets_a_generator(checked):
    def dropping(q, k, v, *, dropout_rate=0.0, dropout_rng=None):
        weights = np.exp(np.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5)
        kept = dropout_rng.uniform(size=weights.shape) >= dropout_rate
        weights = weights / weights.sum(-1, keepdims=True) * kept / (1 - dropout_rate)
        return np.einsum("bnts,bsnh->btnh", weights, v).astype(q.dtype)

    run = checked(attention_impl(dropping, framework="numpy"), input="ordinary")
    assert run["dropout"].outcome == "passed"


def test_arrays_are_contiguous_in_the_declared_layout(checked):
    def heads_first(*qkv):
        assert all(x.flags.c_contiguous and x.flags.writeable for x in qkv)
        return attend(*(x.swapaxes(1, 2) for x in qkv)).swapaxes(1, 2)

    suite = checked(declared(heads_first, layout="BNTH"))
    assert suite["default"].outcome == "passed" and "gradients: not checked" in suite.summary


@pytest.mark.parametrize(
    ("more", "says"),
    [
        ({"backend": "cudnn"}, "no kernel can be seen"),
        ({"gradients": ["query"]}, "forward only"),
        ({"strict": ["jvp"]}, "has no jvp"),
        ({"strict": ["sharded-sequence"]}, "only a JAX function"),
        ({"on": {"gpu": {"framework": "torch"}}}, "one framework"),
    ],
)
def test_what_numpy_cannot_promise_is_refused(checked, more, says):
    with pytest.raises(SetupError, match=says):
        checked(declared(attend, **more))


def test_a_function_that_gets_jax_arrays_is_told_what_to_declare(checked):
    unseen = checked(lambda q, k, v: names["attend"](q, k, v))  # No code can be read through it.
    assert 'Declare framework="numpy"' in unseen["default"].hint
    assert checked(lambda q, k, v: 1 / 0)["default"].hint is None


@pytest.fixture
def without_jax(pytester):
    pytester.makepyfile(kernels=KERNELS, jax="raise ModuleNotFoundError('No module named jax')")
    return lambda *args: pytester.runpytest_subprocess("-p", "no:randomly", "--attn-only", *args)


def test_reports_scripts_and_known_failures_need_no_jax(pytester, without_jax):
    flags = ("--attn-impl=kernels:never_causal", "--attn-framework=numpy", "--attn-group=masks")
    files = ("--attn-report=r.json", "--attn-report=r.html", "--attn-repro=repro")
    result = without_jax(*flags, *files, "-n1")
    result.stdout.fnmatch_lines(["*is_causal is ignored*", "again: *--attn-framework=numpy*"])
    (suite,) = json.loads((pytester.path / "r.json").read_text())["suites"]
    assert suite["counts"]["failed"] and suite["evidence_description"].startswith("CPU, numpy")
    (script,) = (pytester.path / "repro").iterdir()
    assert pytester.run(sys.executable, script).ret == 1
    without_jax(*flags, "--attn-audit").stdout.fnmatch_lines(["* tests in 1 function."])
    known = ("--attn-known-failures=k.toml", "--attn-known-failures-update")
    assert without_jax(*flags, *known).ret == 0
    pytester.makepyfile(kernels=KERNELS + "never_causal = attend")
    assert pytester.run(sys.executable, script).ret == 0


def test_without_jax_an_undeclared_function_is_told_what_to_declare(without_jax):
    without_jax("--attn-impl=kernels:unseen").stderr.fnmatch_lines(['*framework=*"numpy"*'])
