"""The executor of JAX functions: whom it blames, what it keeps, and what it gives the function."""

import gc

import jax
import numpy as np
import pytest
from cases import Cases
from jax.nn import dot_product_attention as right

from pytest_attn_conformance import Unsupported, attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.frameworks.jax import executor
from pytest_attn_conformance.frameworks.jax.inspection import hlo, inspected, probes
from pytest_attn_conformance.frameworks.jax.isolation import isolated
from pytest_attn_conformance.frameworks.jax.private import moved
from pytest_attn_conformance.frameworks.jax.simulation import attention_model
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for

pytestmark = pytest.mark.jax_version

NAMES = ("default", "causal", "scale-custom")
SCALAR = jax.ShapeDtypeStruct((), "float32")
unlowerable = type(jax.lax.add_p)("unlowerable")
unlowerable.def_abstract_eval(lambda: jax.typeof(np.float32(0)))


def start(function, diagnose=False):
    built = suite_for(operator_named("attention"), "mine", function, Settings())
    return checker_for(built, Settings(diagnose=diagnose)), Cases(built)


def verdicts(function, names=NAMES):
    checker, cases = start(function)
    return {name: checker.verdict(cases[name]) for name in names}


def failing(found):
    return {name: verdict.kinds for name, verdict in found.items() if verdict.findings}


def when_causal(change):
    def function(q, k, v, scale=None, is_causal=False):
        result = right(q, k, v, scale=scale, is_causal=is_causal)
        return change(result) if is_causal else result

    return function


def throw(error):
    raise error


@attention_impl(backend="cudnn", dtypes=["bfloat16"], seq_multiple=2)
def fused(q, k, v):
    return right(q, k, v, implementation="cudnn")


@pytest.mark.parametrize(
    ("change", "text", "phase"),
    [
        (lambda x: throw(ValueError("no such kernel")), "no such kernel", "tracing"),
        (lambda x: x + unlowerable.bind(), "unlowerable", "compiling"),
        (lambda x: x + jax.ffi.ffi_call("absent", SCALAR)(), "absent", "compiling"),
        (
            lambda x: x + jax.pure_callback(lambda: throw(OSError("late")), SCALAR),
            "late",
            "running",
        ),
    ],
    ids=["tracing", "lowering", "compiling", "running"],
)
def test_an_error_in_any_phase_costs_only_its_own_case(change, text, phase):
    found = verdicts(when_causal(change))
    assert failing(found) == {"causal": ["raised"]}
    assert text in found["causal"].findings[0].text
    assert found["causal"].raised_while == phase


@pytest.mark.parametrize("refusal", [Unsupported("no"), pytest.skip.Exception("no")], ids=repr)
def test_a_refusal_is_its_own_cases_alone(refusal):
    found = verdicts(when_causal(lambda x: throw(refusal)))
    assert [verdict.unsupported for verdict in found.values()] == [None, "no", None]
    assert not failing(found)


@pytest.mark.parametrize(
    ("module", "name", "error"),
    [
        (inspected, "instrument", KeyError("ours")),
        (inspected, "distances", KeyError("ours")),
        (hlo, "ir", None),
        (probes, "_runs_on_cpu", KeyError("ours")),
        (attention_model, "describe", KeyError("ours")),
        (attention_model, "execute", KeyError("ours")),
        (attention_model, "describe", moved("ours")),
    ],
    ids=["sites", "kernel check", "hlo", "probes", "model lowering", "model running", "moved name"],
)
def test_an_error_of_ours_is_not_blamed_on_the_function(module, name, error, monkeypatch):
    jax.clear_caches()
    monkeypatch.setattr(module, name, lambda *args: throw(error))
    (finding,) = verdicts(fused, ["default"])["default"].findings
    assert finding.kind == "plugin-error" and "says nothing about your function" in finding.text


def test_an_error_that_only_sounds_like_ours_is_the_functions():
    error = type("CudaPluginError", (Exception,), {})("theirs")
    found = verdicts(when_causal(lambda x: x + jax.pure_callback(lambda: throw(error), SCALAR)))
    assert failing(found) == {"causal": ["raised"]}


def test_a_program_that_a_reduction_traced_is_not_given_to_a_later_case():
    factor = 2  # As a fixture of the first case might set it.
    checker, cases = start(when_causal(lambda x: factor * x), diagnose=True)
    verdict = checker.verdict(cases["tall+causal"])
    assert checker.smallest_failing(cases["tall+causal"], verdict)[0].name == "causal"
    factor = 1
    assert not checker.verdict(cases["causal"]).findings


def test_a_weak_operand_stays_weak():
    def function(q, k, v):
        return right(q, k, v) * (2 if jax.typeof(q).weak_type else 1)

    assert list(failing(verdicts(function, ("default", "weak-query")))) == ["weak-query"]


def test_a_change_of_jaxs_settings_does_not_reach_the_next_case():
    seen = []

    def function(q, k, v, scale=None, is_causal=False):
        seen.append((is_causal, jax.config.jax_default_matmul_precision))
        if not is_causal:
            jax.config.update("jax_default_matmul_precision", "highest")
        return right(q, k, v, scale=scale, is_causal=is_causal)

    assert not failing(verdicts(function))
    assert {precision for causal, precision in seen if causal} == {None}


def test_without_gradients_it_checks_the_values_and_the_forward_kernel():
    forward_only = jax.custom_vjp(fused)
    forward_only.defvjp(lambda *qkv: throw(NotImplementedError("forward only")), print)
    checker, cases = start(forward_only)
    assert checker.verdict(cases["default"]).kinds == ["raised"]
    checker, cases = start(attention_impl(forward_only, gradients=False))
    verdict = checker.verdict(cases["default"])
    assert (verdict.kinds, verdict.fused) == ([], True)


def test_cases_that_differ_only_in_values_share_a_program(compiles):
    assert not failing(verdicts(lambda q, k, v: right(q, k, v), ("default", "tall", "high-logits")))
    assert len(compiles) == 2


def test_programs_leave_memory_once_their_size_passes_the_limits(monkeypatch):
    def alive(kept, clear_after):
        monkeypatch.setattr(executor, "KEPT", kept)
        monkeypatch.setattr(executor, "CLEAR_AFTER", clear_after)
        jax.clear_caches()
        gc.collect()  # Earlier tests' programs must not leave while these are counted.
        before = len(jax.devices()[0].client.live_executables())
        checker, cases = start(lambda q, k, v: q * 1)
        for name in ("default", "tall", "square", "bfloat16", "float16", "gqa"):
            checker.verdict(cases[name])
        return len(jax.devices()[0].client.live_executables()) - before

    assert alive(0, 0) <= 2 < 6 <= alive(10**9, 10**9)


def test_a_case_keeps_clear_of_the_lapack_solve_that_deadlocks_before_jax_0_11():
    def lowered():
        solve = jax.jit(lambda a: jax.scipy.linalg.solve_triangular(a, a))
        return solve.lower(np.eye(3, dtype="f4")).as_text()

    with isolated():
        assert ("lapack" in lowered()) == (jax.__version_info__ >= (0, 11))
    jax.clear_caches()
    assert "lapack" in lowered()
