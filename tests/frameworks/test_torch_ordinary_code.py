"""Ordinary PyTorch code raises no false alarm, and a run on the CPU claims no more than that."""

import pytest

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.errors import SetupError

torch = pytest.importorskip("torch")

from benchmarks.detection.tutorial_torch import TUTORIALS, einsum_attention  # noqa: E402

declared = attention_impl(framework="torch")


@pytest.mark.parametrize("name", TUTORIALS)
def test_attention_as_tutorials_write_it(checked, name):
    """Its small cases in half precision. `python -m benchmarks.detection torch` runs them all."""
    function, layout = TUTORIALS[name]
    suite = checked(attention_impl(function, framework="torch", layout=layout))
    names = suite.named("autocast+!square-blocks") + suite.named("high-logits|low-logits")
    names += suite.named("float16+head-dim-128+cotangent-expanded+!square-blocks")
    assert len(names) > 10
    assert {n: suite[n].message for n in names if suite[n].outcome != "passed"} == {}


def test_logits_that_are_rounded_outside_autocast_fail_and_the_hint_says_why(checked):
    def function(q, k, v):
        logits = torch.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5
        return torch.einsum("bnts,bsnh->btnh", logits.float().softmax(-1), v.float()).to(q.dtype)

    result = checked(declared(function), diagnose=True)["bfloat16"]
    assert result.outcome == "failed" and "rounded to the input dtype" in result.hint


def test_a_result_may_be_a_subclass_of_tensor(checked):
    from torch.testing._internal.two_tensor import TwoTensor

    def function(q, k, v):
        output = einsum_attention(q, k, v)
        return TwoTensor(output, output.clone())

    assert checked(declared(function), forward_only=True)["default"].outcome == "passed"


def test_the_smoke_level_passes_each_option_in_a_dtype_that_tritons_interpreter_has(checked):
    def function(q, k, v, *, sinks=None, logit_softcap=None, return_residual=False): ...

    suite = checked(declared(function), level="smoke")
    assert all(suite.named(f"{x}+!bfloat16") for x in ("sinks", "softcap", "residual", "gqa"))


@pytest.mark.parametrize("backend", [None, "flash"])
def test_the_cpu_is_no_device(checked, backend):
    function = attention_impl(einsum_attention, framework="torch", backend=backend)
    with pytest.raises(SetupError, match="means an accelerator"):
        checked(function, require="device", target="cpu")
