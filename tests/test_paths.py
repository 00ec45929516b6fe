"""What a `paths` case finds in JAX functions, and the programs that it chooses."""

import jax
import jax.numpy as jnp
import pytest

from benchmarks.detection.trials import checker
from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core import paths


def search(function, letter, operator="attention", **settings):
    real = checker(operator, function, **settings)
    case = next(case for case in real.suite.plan.cases if case.name == f"paths-{letter}")
    return paths.search(real, case)


def places(found):
    return [text.partition(" (")[0] for text in found.thresholds]


@pytest.mark.parametrize(
    ("letter", "large", "threshold"),
    [
        ("B", lambda q, k: q.shape[0] > 300, "B = 300|301"),
        ("T", lambda q, k: q.shape[1] == k.shape[1] > 700, "T=S = 700|701"),
        ("N", lambda q, k: k.shape[2] > 40, "K = 40|41"),
        ("G", lambda q, k: q.shape[2] > 12 * k.shape[2], "G = 12|13"),
        ("H", lambda q, k: q.shape[3] > 128, "H = 128|136"),
    ],
    ids=list("BTNGH"),
)
def test_each_size_has_its_case(letter, large, threshold):
    found = search(lambda q, k, v: -q if large(q, k) else q, letter)
    assert threshold in places(found)
    label, sides = threshold.split(" = ")
    assert {f"{label}={n}" for n in sides.split("|")} <= {case.at for case in found.programs}


def test_options_that_take_one_path_are_not_searched_apart(monkeypatch):
    traces = []

    def function(q, k, v, is_causal=False, scale=None, bias=None, mask=None, sinks=None):
        traces.append(k.shape[-1])
        return q

    def searched():
        traces.clear()
        assert not search(function, "H").programs
        return sum(H != 32 for H in traces)

    few = searched()
    monkeypatch.setattr(paths, "_repeats", lambda *_: [])
    assert few < 0.7 * searched()


def test_a_path_for_one_option_without_any_other():
    def function(q, k, v, is_causal=False, scale=None):
        limit = 300 if is_causal else 10**9
        if scale is not None:
            limit = 10**9
        return -q if k.shape[1] > limit else q

    assert places(search(function, "S")) == ["S = 300|301"]


def test_a_threshold_of_the_lstm():
    def lstm(x, h0, c0, kernel, recurrent_kernel, bias):
        y = jnp.zeros((*x.shape[:2], h0.shape[1]), x.dtype)
        return (-y if x.shape[0] * x.shape[1] > 65536 else y), h0, c0

    assert "B = 9,362|9,363" in places(search(lstm, "B", "lstm"))


def test_a_path_that_one_dtype_and_one_option_take():
    def function(q, k, v, is_causal=False):
        return -q if is_causal and q.dtype == jnp.float16 and k.shape[1] > 500 else q

    found = search(function, "S")
    assert places(found) == ["S = 500|501"]
    assert any(case.has("float16+causal") and case.at == "S=501" for case in found.programs)


def test_a_path_for_one_query_is_checked_with_options():
    def function(q, k, v, scale=None, is_causal=False):
        return -q if q.shape[1] == 1 and k.shape[1] > 512 else q

    programs = [case for case in search(function, "S").programs if case.at == "S=513"]
    assert any(case.has("wide-decode+scale-custom+!causal") for case in programs)


def test_a_large_remainder_that_one_option_asks_for():
    def function(q, k, v, is_causal=False):
        return -q if is_causal and q.shape[1] % 2048 == 0 else q

    assert "T = 2,047|2,048" in places(search(function, "T"))


def test_a_dtype_that_no_longer_fits_is_named():
    found = search(lambda q, k, v: -q if k.shape[1] > 60_000 else q, "S", memory_limit=1.2)
    assert any(note.startswith("not every dtype and option") for note in found.notes)


def test_a_function_that_is_slow_to_trace_meets_its_options_together(monkeypatch):
    def function(q, k, v, is_causal=False):
        return -q if is_causal and k.shape[1] > 500 else q

    monkeypatch.setattr(paths, "ENOUGH_CALLS", 0)
    found = search(function, "S")
    assert places(found) == ["S = 500|501"] and found.notes[0].startswith("tracing is slow")


def test_an_interpreted_kernel_gets_smaller_calls():
    def function(q, k, v):
        return -q if k.shape[1] > 66_000 else q

    assert search(function, "S").programs
    found = search(function, "S", backend="splash")
    assert not found.programs and "in the Pallas interpreter" in found.notes[0]


def test_a_path_that_needs_a_length_and_no_remainder():
    def function(q, k, v):
        long, whole = k.shape[1] > 1000, k.shape[1] % 64 == 0
        return -q if long and whole else q

    sizes = [case.sizes["S"] for case in search(function, "S").programs]
    assert any(S > 1000 and S % 64 == 0 for S in sizes)


@pytest.mark.jax_version
@pytest.mark.parametrize("rule", ["vjp", "jvp"])
def test_a_threshold_in_a_differentiation_rule(rule):
    def by_size(x):
        return -x if x.shape[1] > 200 else x

    same = (jax.custom_vjp if rule == "vjp" else jax.custom_jvp)(lambda x: x)
    if rule == "vjp":
        same.defvjp(lambda x: (x, None), lambda _, g: (by_size(g),))
    else:
        same.defjvp(lambda xs, tangents: (xs[0], by_size(tangents[0])))
    function = attention_impl(lambda q, k, v: same(q), dtypes=["float32"])
    assert "T = 200|201" in places(search(function, "T"))


@pytest.mark.jax_version
def test_a_threshold_inside_a_jitted_helper():
    helper = jax.jit(lambda k: -k if k.shape[1] > 77 else k)
    function = attention_impl(lambda q, k, v: q + helper(k).sum(), dtypes=["float32"])
    assert places(search(function, "S")) == ["S = 77|78"]


def test_declared_limits_hold():
    def function(q, k, v):
        return -q if q.shape[3] > 100 or k.shape[1] > 300 else q

    declared = attention_impl(function, head_dims=[64, 96], seq_multiple=128)
    assert search(declared, "H").thresholds == []
    assert places(search(declared, "S")) == ["S = 256|384"]


def test_a_threshold_that_is_too_large_to_check_is_named():
    found = search(lambda q, k, v: -q if k.shape[1] > 60_000 else q, "S", memory_limit=0.1)
    assert places(found) == ["S = 60,000|60,001"] and not found.programs
    (note,) = found.notes
    assert note.startswith("too large to check within --attn-memory-limit=0.1: S=60001")
