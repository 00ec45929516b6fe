"""Cases that are compiled together get the verdicts that they would get alone."""

import jax
import numpy as np
import pytest
from jax.nn import dot_product_attention as right

from pytest_attn_conformance import Unsupported, attention_impl
from pytest_attn_conformance.operators import REGISTRATIONS
from pytest_attn_conformance.running import bundles, programs, suite
from pytest_attn_conformance.running.runner import Runner
from pytest_attn_conformance.settings import Settings

pytestmark = pytest.mark.jax_version

NAMES = ("default", "causal", "scale-custom", "bias-full", "high-logits", "weak-query")


def build(function):
    return suite.build(REGISTRATIONS[0], "mine", function, Settings())


def verdicts(function, names=NAMES, together=True, folder=None):
    runner = Runner(build(function), Settings(diagnose=False), folder)
    by_name = {case.name: case for case in runner.suite.plan.cases}
    if together:
        runner.expect([by_name[name] for name in names])
    return {name: runner.verdict(by_name[name]) for name in names}


def failing(found):
    return {name: verdict.kinds for name, verdict in found.items() if verdict.findings}


def when_causal(change):
    def function(q, k, v, bias=None, scale=None, is_causal=False):
        result = right(q, k, v, bias, scale=scale, is_causal=is_causal)
        return change(result) if is_causal else result

    return function


def throw(error):
    raise error


def test_one_compile_serves_them_all_and_each_gets_its_own_results(compiles):
    wrong = when_causal(lambda x: 2 * x)
    together = verdicts(wrong)
    assert len(compiles) == 1
    assert failing(together) == {"causal": ["values", "gradient"]}
    few = ("causal", "bias-full")
    assert verdicts(wrong, few, together=False) == {name: together[name] for name in few}


def test_a_weak_operand_stays_weak():
    def function(q, k, v):
        return right(q, k, v) * (2 if jax.typeof(q).weak_type else 1)

    assert list(failing(verdicts(function, ("default", "weak-query")))) == ["weak-query"]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda x: throw(ValueError("no such kernel")), "no such kernel"),
        (lambda x: x + unlowerable.bind(), "unlowerable"),
        (lambda x: x + jax.ffi.ffi_call("absent", SCALAR)(), "absent"),
        (lambda x: x + jax.pure_callback(lambda: throw(OSError("late")), SCALAR), "late"),
    ],
    ids=["tracing", "lowering", "compiling", "running"],
)
def test_an_error_at_any_stage_costs_only_its_own_case(change, text):
    found = verdicts(when_causal(change), NAMES[:3])
    assert failing(found) == {"causal": ["raised"]}
    assert text in found["causal"].findings[0].text


SCALAR = jax.ShapeDtypeStruct((), "float32")
unlowerable = type(jax.lax.add_p)("unlowerable")
unlowerable.def_abstract_eval(lambda: jax.typeof(np.float32(0)))


def test_a_refusal_is_its_own_cases_alone():
    found = verdicts(when_causal(lambda x: throw(Unsupported("no"))), NAMES[:3])
    assert [verdict.unsupported for verdict in found.values()] == [None, "no", None]
    assert not failing(found)


def test_a_change_of_jaxs_settings_does_not_reach_the_next_member():
    seen = []

    def function(q, k, v, scale=None, is_causal=False):
        seen.append((is_causal, jax.config.jax_default_matmul_precision))
        if not is_causal:
            jax.config.update("jax_default_matmul_precision", "highest")
        return right(q, k, v, scale=scale, is_causal=is_causal)

    assert not failing(verdicts(function, NAMES[:3]))
    assert {precision for causal, precision in seen if causal} == {None}


def test_the_cache_finds_a_bundle_in_any_order_and_sees_a_change_in_one_member(tmp_path, compiles):
    for names in (NAMES[:3], NAMES[2::-1]):
        assert not failing(verdicts(when_causal(lambda x: x * 1.0), names, folder=tmp_path))
    assert len(compiles) == 1
    changed = verdicts(when_causal(lambda x: x * 1.01), NAMES[:3], folder=tmp_path)
    assert list(failing(changed)) == ["causal"]


def test_only_selected_cases_of_one_size_are_bundled_and_none_with_a_kernel_to_check():
    built = build(right)
    selected = [case for case in built.plan.cases if case.group != "masks"]
    arranged = bundles.arrange(built, selected)
    assert arranged
    for members in arranged:
        assert all(case in selected for case in members)
        assert len({(*built.sizes(case).values(), case["dtype"]) for case in members}) == 1
    fused = build(attention_impl(right, backend="cudnn"))
    assert bundles.arrange(fused, fused.plan.cases) == []


def test_programs_leave_memory_once_their_size_passes_the_limits(monkeypatch):
    def alive(kept, clear_after):
        monkeypatch.setattr(programs, "KEPT", kept)
        monkeypatch.setattr(programs, "CLEAR_AFTER", clear_after)
        jax.clear_caches()
        before = len(jax.devices()[0].client.live_executables())
        runner = Runner(build(lambda q, k, v: q * 1), Settings(diagnose=False))
        for case in runner.suite.plan.cases:
            if case.name in ("default", "tall", "square", "bfloat16", "float16", "gqa"):
                runner.verdict(case)
        return len(jax.devices()[0].client.live_executables()) - before

    assert alive(0, 0) <= 2 < 6 <= alive(10**9, 10**9)


def test_a_program_is_held_until_the_last_case_that_shares_it(compiles, monkeypatch):
    monkeypatch.setattr(bundles, "arrange", lambda suite, cases: [])
    runner = Runner(build(lambda q, k, v: right(q, k, v)), Settings(diagnose=False))
    by_name = {case.name: case for case in runner.suite.plan.cases}
    cases = [by_name[name] for name in ("default", "tall", "high-logits")]
    runner.expect(cases)
    alive = []
    for case in cases:
        assert not runner.verdict(case).findings
        alive.append(len(runner._preparation.programs._traced))
    assert (alive, len(compiles)) == ([1, 1, 0], 2)
