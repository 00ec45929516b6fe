"""The suites' plans: their size, and their coverage."""

import os
import subprocess
import sys
from itertools import combinations

import jax
import pytest
from pytest_attn_conformance.implementations import lstm_reference, reference

from pytest_attn_conformance import KnownFailure, attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import operator_named, suite_for
from pytest_attn_conformance.planning import plan as planning
from pytest_attn_conformance.planning.axes import GROUPS, Axis

ATTENTION, LSTM = map(operator_named, ("attention", "lstm"))


def build(function=jax.nn.dot_product_attention, level="standard", operator=ATTENTION, **declared):
    function = attention_impl(function, **declared) if declared else function
    return suite_for(operator, "mine", function, Settings(level))


def ids(built):
    return [case.id for case in built.plan.cases]


def pairs(cases):
    return {frozenset(pair) for case in cases for pair in combinations(case.values.values(), 2)}


def test_sizes():
    assert 60 <= len(ids(build(backend="cudnn"))) <= 170
    assert len(ids(build(reference.attention))) <= 240
    assert len(ids(build(lstm_reference.lstm, operator=LSTM))) <= 80
    assert {case.group for case in build().plan.cases} == set(GROUPS)


def test_a_plan_is_the_same_under_any_hash_seed(tmp_path):
    """xdist's workers have to collect the same cases."""
    flags = [f"--{name}-impl=reference" for name in ("attn", "lstm", "paged")]

    def listed(seed):
        command = [sys.executable, "-m", "pytest", *flags, "--attn-only", "--co", "-q"]
        command += ["-p", "no:randomly"]
        env = os.environ | {"PYTHONHASHSEED": seed}
        lines = subprocess.check_output(command, env=env, cwd=tmp_path, text=True).split()
        return [line for line in lines if "::" in line]

    assert len(first := listed("1")) > 300 and first == listed("2")


@pytest.mark.parametrize(
    ("function", "operator"),
    [(reference.attention, ATTENTION), (lstm_reference.lstm, LSTM)],
    ids=["attention", "lstm"],
)
def test_every_value_runs_and_every_recipe_yields_a_case(function, operator):
    built = build(function, operator=operator)
    names = {case.name for case in built.plan.cases}
    if_eager = {case.name for case in planning.plan(built.space).cases}
    needs_company = {"bottom-right", "query-offset"}
    assert {v for axis in built.space.axes for v in axis.values[1:]} - if_eager <= needs_company
    runs = (run for case in built.plan.cases for run in built.space.on_each_input(case))
    unused = set(built.space.axis_of) - {value for run in runs for value in run.values.values()}
    # The first stands in for wide-long. The grid takes only the shapes that its pairs need, and the
    # last three are kept for stored ids.
    kept = ("wide-decode-1x4", "wide-long-4x20000", "wide-long-128x16512")
    assert unused <= {"square-long", *built.space.grid.values["shape"], *kept}
    for recipe in built.space.leading:
        assert built.space.spell(planning.from_recipe(built.space, recipe)) in names


def test_each_level_is_among_the_next():
    smoke, standard, thorough = (
        ids(build(level=level)) for level in ("smoke", "standard", "thorough")
    )
    assert smoke[:12] == standard[:12] and set(smoke) < set(standard) and len(smoke) < 30
    assert set(standard) < set(thorough)


def test_the_verifier_stops_a_plan_that_misses_a_pair(monkeypatch):
    space, cover = build().space, planning.cover
    monkeypatch.setattr(planning, "cover", lambda *args: cover(*args)[:-1])
    with pytest.raises(AssertionError, match="the verifier rejects"):
        planning.plan(space)


def test_a_new_option_of_three_values_adds_at_most_25_cases():
    built = build(reference.attention)
    option = Axis("rope", "core", ("no-rope", "rope-half", "rope-full", "rope-interleaved"))
    assert 3 <= len(planning.plan(built.space.adding(option)).cases) - len(ids(built)) <= 25


def test_a_narrow_kernel_still_gets_every_option_within_its_limits():
    built = build(
        dtypes=["bfloat16"], seq_multiple=128, head_dims=[64], unsupported=["vmap", "mask+causal"]
    )
    for case in built.plan.cases:
        size = built.sizes(case)
        assert (size["T"] % 128, size["S"] % 128, size["H"], case["dtype"]) == (
            0,
            0,
            64,
            "bfloat16",
        )
        assert (size["T"] > size["S"], size["T"] < size["S"]) == (
            case.has("tall"),
            case.has("wide"),
        )
        assert not case.has("vmap") and not case.has("mask+causal")
    assert {"window-left", "mqa"} in pairs(built.plan.cases)


def test_a_signature_claims_its_keywords():
    def claimed(function, **declared):
        return {
            v.split("-")[0]
            for case in build(function, **declared).plan.cases
            for v in case.values.values()
        }

    assert {"mask", "causal", "bias"} & claimed(lambda q, k, v, mask=None: q) == {"mask"}
    assert {"window", "residual", "softcap"} & claimed(lambda q, k, v, **options: q) == {"window"}
    assert "causal" in claimed(lambda q, k, v, causal=False: q, keywords={"is_causal": "causal"})


def test_pairs_that_a_known_failure_hides_are_covered_again():
    built = build(known_failures=[KnownFailure(when="causal+gqa", reason="r")])
    assert set(ids(build())) < set(ids(built))
    sound = [case for case in built.plan.cases if not case.has("causal+gqa")]
    paired = {value for axis in built.space.axes for value in axis.values}
    assert {p for p in pairs(built.plan.cases) - pairs(sound) if p <= paired} == {
        frozenset({"causal", "gqa"})
    }


def test_a_pair_does_not_rest_on_a_case_that_hides_one_of_its_values():
    built = build(reference.attention)
    telling = [c for c in built.plan.cases if not any(map(c.has, built.space.hiding))]
    for pair in ({"vmap-all", "kv-lengths"}, {"wide-decode", "causal"}, {"remat", "q-lengths"}):
        assert pair in pairs(telling)
    assert {"batch-of-one", "kv-lengths"} in pairs(built.plan.cases)


def test_a_users_shape_adds_one_case_of_those_sizes():
    shape = {"B": 2, "T": 48, "S": 80, "N": 8, "K": 2, "H": 64}
    built = build(shapes=[{**shape, "options": "bfloat16+causal"}])
    usual = ids(build())
    (case,) = (case for case in built.plan.cases if case.id not in usual)
    assert case.id == "core[bfloat16+wide-b2-t48-s80-n8-k2-h64+causal+gqa]"
    assert built.sizes(case) == {**shape, "V": 64}
