"""Hints come with the failures that they fit, and notes with what a green run left out."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax.nn import dot_product_attention as right

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core import advice, outcome
from pytest_attn_conformance.core.findings import Finding
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.core.verdict import Verdict
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for
from pytest_attn_conformance.report.failure import text as failure_text

pytestmark = pytest.mark.jax_version

WIDE_HEADS = "wide-over-block+head-dim-256+mqa"


def build(function, **settings):
    return suite_for(operator_named("attention"), "mine", function, Settings(**settings))


def failure(function, name, **settings):
    checker = checker_for(build(function, **settings), Settings(**settings))
    case = next(case for case in checker.suite.plan.cases if case.name == name)
    result = outcome.conclude(checker, case, []).result
    assert result.outcome == "failed"
    return failure_text(result, "")


def textbook(q, k, v):
    logits = jnp.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5
    return jnp.einsum("bnts,bsnh->btnh", jax.nn.softmax(logits.astype("f4")), v).astype(q.dtype)


def through_cudnn(q, k, v):
    return right(q, k, v, implementation="cudnn")


def test_rounded_logits_get_their_remedy_and_another_fault_does_not():
    assert 'loose=["logits"]' in failure(textbook, "bfloat16+high-logits")
    assert "hint" not in failure(lambda q, k, v: 2 * right(q, k, v), "bfloat16+high-logits")


def test_a_mask_value_that_is_too_high_is_not_blamed_on_rounded_logits():
    checker = checker_for(build(right), Settings())
    cases = [c for c in checker.suite.plan.cases if c.has("bfloat16+causal")]
    run = next(run for run in checker.suite.space.on_each_input(cases[0]) if run.has("overflow"))
    assert advice.hint(checker, run, Verdict([Finding("values", "")]), "") is None


def test_the_kernel_is_checked_on_a_chosen_input():
    settings = {"backend": "cudnn", "input": "low-logits"}
    function = attention_impl(lambda q, k, v: right(q, k, v), dtypes=["bfloat16"])
    assert "cuDNN" in failure(function, "default", **settings)


@pytest.mark.parametrize(
    ("dtype", "name", "settings", "remedy"),
    [
        ("float32", "default", {"backend": "cudnn"}, "dtypes="),
        ("bfloat16", "default", {}, "--attn-backend=cudnn"),
        ("bfloat16", "wide-odd", {"backend": "cudnn", "target": "a100"}, "seq_multiple=2"),
        ("bfloat16", WIDE_HEADS, {"backend": "cudnn", "target": "a100"}, "head_dims="),
    ],
    ids=["dtype", "backend", "length", "head dim"],
)
def test_cudnns_refusals_get_their_remedy(dtype, name, settings, remedy):
    function = attention_impl(through_cudnn, dtypes=[dtype])
    assert remedy in failure(function, name, diagnose=False, **settings).partition("hint: ")[2]


def test_parameters_that_no_case_passes_are_named():
    def function(q, k, v, mask=None, stages=2, sm_scale=None, *, warps=4, block=8): ...

    declared = attention_impl(partial(function, block=4), keywords={"scale": "sm_scale"})
    (note,) = advice.notes(build(declared))
    assert note.startswith("never passed: stages, warps;")
    assert not list(advice.notes(build(lambda q, k, v, mask=None, **options: q)))


def test_a_kernel_promised_only_on_a_gpu_is_not_passed_over_in_silence():
    function = attention_impl(on={"gpu": {"backend": "cudnn"}})(lambda q, k, v: q)
    (note,) = advice.notes(build(function))
    assert "--attn-target=h100 checks one" in note
    with pytest.raises(SetupError, match="no accelerator is attached"):
        build(function, require="device")
    assert not list(advice.notes(build(function, require="device", target="cpu")))


def test_an_exception_is_not_reduced_to_a_case_that_raises_another():
    def picky(q, k, v, *, is_causal=False):
        if k.shape != q.shape[:1] + k.shape[1:2] + q.shape[2:]:
            raise ValueError(f"head count mismatch: {k.shape[2]}")
        raise ValueError(f"kv_seq_len={k.shape[1]} should be divisible by 128")

    assert "smallest failing case: gqa: raised ValueError: head" in failure(picky, "causal+gqa")
    assert "seq_multiple=128" in failure(picky, "causal")
