"""Which calls the cases make, for functions that are eager, compiled or interpreted."""

import random
from dataclasses import replace
from functools import cache
from itertools import combinations, product

import pytest
from pytest_attn_conformance.implementations import reference

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import operator_named, suite_for
from pytest_attn_conformance.planning import calls
from pytest_attn_conformance.planning.axes import LEVELS
from pytest_attn_conformance.planning.calls import Pace
from pytest_attn_conformance.planning.constraints import Constraint
from pytest_attn_conformance.planning.triples import cover_triples
from pytest_attn_conformance.planning.verify import coverage


@attention_impl(
    framework="numpy",
    dtypes=["float32", "float16"],
    head_dims=[64],
    unsupported=["tall|wide-decode", "mqa", "refilled|interleaved", "gqa+float16+low-logits"],
)
def eager(q, k, v, *, is_causal=False, key_value_seq_lengths=None): ...


@cache
def built(function, level="standard"):
    return suite_for(operator_named("attention"), "mine", function, Settings(level))


def runs(suite, pace):
    return [
        run
        for case in suite.plan.cases
        for run in suite.space.on_each_input(case)
        if not run.extra or suite.takes(case, run["data"], pace)
    ]


def held(rows, strength):
    return {cells for row in rows for cells in combinations(row.items(), strength)}


def test_the_greedy_rows_hold_every_triple_that_random_constraints_allow():
    stream = random.Random(0)
    for _ in range(40):
        levels = [stream.randint(1, 4) for _ in range(stream.randint(3, 7))]
        rules = []
        for _ in range(stream.randint(0, 4)):
            scope = tuple(stream.sample(range(len(levels)), stream.randint(2, 3)))
            good = {v for v in product(*(range(levels[a]) for a in scope)) if stream.random() < 0.8}
            rules.append(Constraint(scope, lambda *values, good=good: values in good))
        valid = [
            dict(enumerate(row))
            for row in product(*map(range, levels))
            if all(rule.allows(*(row[a] for a in rule.scope)) for rule in rules)
        ]
        rows = cover_triples(levels, [rules])
        assert held(map(dict, map(enumerate, rows)), 3) == held(valid, 3)
        proof = coverage(levels, 3, rows[1:], rules)
        assert proof.required == len(held(valid, 3)) and not proof.invalid


def test_an_eager_functions_calls_hold_every_triple_of_values_and_hard_inputs():
    suite = built(eager)
    space = suite.space
    axes = {a.name: a.values for a in space.axes} | {"data": ["ordinary", *space.hard_inputs]}
    rows = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    possible = [
        row
        for row in rows
        if space.allows(row | {"data": "ordinary"})
        and (row["data"] == "ordinary" or space.takes_input(row))
    ]
    assert held(possible, 3) <= held((call.values for call in suite.varied_calls), 3)
    assert not any(call.has("gqa+float16+low-logits") for call in suite.varied_calls)


def test_the_verifier_misses_no_lost_call(monkeypatch):
    monkeypatch.setattr(calls, "cover_triples", lambda *given: cover_triples(*given)[:-1])
    with pytest.raises(AssertionError, match="the verifier rejects"):
        calls.plan_calls(built(eager).space, built(eager).plan, Pace.EAGER)


def test_each_varied_call_is_made_again_from_its_id():
    suite = built(eager)
    assert any(map(suite.space.is_about_sizes, suite.varied_calls))
    for call in suite.varied_calls:
        assert replace(suite.case(call.input), varied=True) == call


@pytest.mark.parametrize("pace", list(Pace))
def test_each_level_makes_the_calls_of_the_one_before(pace):
    def names(level):
        suite = built(eager, level)
        varied = (call for some in suite.calls(pace).varied.values() for call in some)
        return {run.name for run in (*runs(suite, pace), *varied)}

    assert names("smoke") < names("standard") < names("thorough")


def test_a_varied_call_has_the_same_case_at_the_thorough_level():
    standard, thorough = (built(eager, level).calls(Pace.EAGER) for level in LEVELS[1:])
    assert standard.varied == thorough.varied


@pytest.mark.parametrize("pattern", ["causal+!float32", "causal+float32", "causal+head-dim-32"])
def test_a_pattern_about_a_default_binds_the_sizes_as_it_reads(pattern):
    @attention_impl(framework="numpy", unsupported=[pattern, "gqa|mqa"])
    def function(q, k, v, *, is_causal=False): ...

    suite = built(function)
    sized = [c for c in suite.plan.cases if c.group == "pairs" and suite.space.is_about_sizes(c)]
    assert not any(case.has(pattern) for case in (*sized, *suite.varied_calls))
    assert any(case.has("causal") for case in sized) == ("!" not in pattern)


def test_only_the_cases_that_make_varied_calls_leave_out_hard_inputs():
    suite = built(eager)
    thinned = suite.calls(Pace.EAGER).inputs
    assert {case.group for case in suite.plan.cases if case.name in thinned} == {"pairs"}


def test_an_interpreter_gets_fewer_calls_in_which_each_input_still_meets_each_value():
    suite = built(eager)
    few, every = (runs(suite, pace) for pace in (Pace.INTERPRETED, Pace.COMPILED))

    def met(chosen):
        paired = {value for axis in suite.space.axes for value in axis.values}
        return {(v, run["data"]) for run in chosen for v in run.values.values() if v in paired}

    assert met(few) == met(every) and len(few) < len(every) / 2


def test_a_case_that_is_asked_for_by_its_id_gets_every_input():
    suite = built(eager)
    case = next(c for c in suite.plan.cases if not suite.takes(c, "same-sign", Pace.EAGER))
    assert suite.including([case]).takes(case, "same-sign", Pace.EAGER)


def test_a_compiled_function_gets_each_option_alone_but_not_each_form_of_it():
    suite = built(reference.attention)
    names = {case.name for case in suite.plan.cases}
    assert {"bias-full", "mask-full", "causal", "gqa", "remat"} <= names
    assert names.isdisjoint(["bias-shared", "mask-keys", "tall"]) and not suite.varied_calls


def test_real_models_sizes_meet_half_precision_and_decoding():
    suite = built(reference.attention)
    half = [suite.sizes(case) for case in suite.plan.cases if case.has("!float32+!paths")]
    served = {(H, H) for H in (64, 80, 96, 128, 192, 256)} | {(96, 64), (128, 96), (192, 128)}
    for lengths in (
        lambda T, S: T == 1 and S >= 256,
        lambda T, S: S % 128 == 0,
        lambda T, S: S % 128 in (32, 64, 96),
        lambda T, S: S > 1000,
    ):
        assert served <= {(x["H"], x["V"]) for x in half if lengths(x["T"], x["S"])}
    assert {1, 2, 3, 4, 5, 6, 7, 8, 12, 16} <= {x["N"] // x["K"] for x in half}
