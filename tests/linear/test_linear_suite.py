"""The plan of linear attention, and what its cases catch and say."""

import re
from itertools import pairwise

import pytest
from linear_kernels import planted

from pytest_attn_conformance import check, linear_attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.library.start import operator_named, suite_for
from pytest_attn_conformance.report import failure


def suite_of(function, **declared):
    declared = linear_attention_impl(function, **declared)
    return suite_for(operator_named("linear"), "mine", declared, Settings())


@pytest.mark.parametrize("framework", ["jax", "numpy"])
def test_the_plan_is_small_and_has_every_length_and_hard_input(framework):
    suite = suite_of(planted(), framework=framework)
    runs = [run for case in suite.plan.cases for run in suite.space.on_each_input(case)]
    values = {value for run in runs for value in run.values.values()}
    lengths = [1, 4200, *(size + side for size in (16, 32, 64, 128, 256) for side in (-1, 0, 1))]
    assert len(suite.plan.cases) <= 80
    assert values >= {*(f"tokens-{n}" for n in lengths), *suite.space.inputs, "generation"}


def test_a_correct_kernel_passes_and_is_recognised_by_its_keywords():
    kernel = planted()
    result = check(
        lambda q, k, v, log_decay, beta: kernel(q, k, v, log_decay=log_decay, beta=beta),
        framework="numpy",
        level="smoke",
    )
    assert result.ok, result
    assert str(result).count("linear[") > 0


@pytest.mark.parametrize(
    ("fault", "case", "said"),
    [
        ("no logarithm", "decay-head", "log_decay is taken for the decay itself"),
        ("base 2", "decay-channel", "log_decay is read to base 2"),
        ("late decay", "decay-head+beta+packed", "the decay is applied after the update"),
        ("undecayed read", "decay-channel+beta", "reads the state before its decay"),
        ("transposed", "initial-state", "the state is transposed, as [V,K]"),
        ("never normalises", "normalized", "normalize_qk is ignored"),
        ("beta of 1", "normalized", "matches the oracle when beta is 1"),
        ("tiled heads", "gqa", "value head m uses key head m % N"),
        ("scale of V", "dims-32x16", "scale is about 0.25, not 0.177"),
        ("loses a chunk", "default", "token 64: the first of chunk 1, if chunks have 64 tokens"),
        (
            "loses a chunk",
            "packed",
            "token 64 of sequence 0 (t=64): the first of chunk 1, the last",
        ),
        ("decode rounds its state", "bfloat16+tokens-1+initial-state", "every output is right"),
    ],
)
def test_a_fault_is_explained(checked, fault, case, said):
    assert checked(planted(), "linear", input="ordinary")[case].outcome == "passed"
    result = checked(planted(fault), "linear", input="ordinary", diagnose=True)[case]
    assert said in failure.text(result, "CPU")


@pytest.mark.parametrize(
    ("fault", "case", "hard"),
    [
        ("decay as a ratio", "tokens-7+decay-head", "strong-decay"),
        ("rounded decay", "bfloat16+decay-head", "steady-decay"),
        ("other epsilon", "bfloat16+normalized", "extreme-norms"),
        ("forgets an empty one", "initial-state+packed", "empty-sequences"),
        ("reads its neighbour", "tokens-7+packed", "nan-neighbour"),
        ("least beta", "tokens-7+beta", "extreme-beta"),
    ],
)
def test_a_hard_input_shows_what_ordinary_numbers_do_not(checked, fault, case, hard):
    assert checked(planted(fault), "linear", input="ordinary")[case].outcome == "passed"
    assert checked(planted(fault), "linear", input=hard)[case].outcome == "failed"
    assert checked(planted(), "linear", input=hard)[case].outcome == "passed"


def test_a_packed_sequence_can_be_held_to_its_bits_alone(checked):
    strict = ["batch-invariant", "nan-propagates"]
    right, wrong = (
        checked(planted(fault, strict=strict), "linear", input="ordinary")["tokens-7+beta+packed"]
        for fault in (None, "depends on its batch")
    )
    assert (right.outcome, wrong.kinds) == ("passed", ["not-batch-invariant"])


def test_a_long_case_in_half_precision_still_sees_its_last_chunks(checked):
    case = "bfloat16+tokens-4200+beta+batch-of-one"
    result = checked(planted("loses a late one"), "linear", input="ordinary")[case]
    assert result.outcome == "failed"


def test_a_generation_carries_the_kernels_own_state_and_is_held_to_the_whole(checked):
    calls, kernel = [], planted()

    def spy(query, key, value, *, initial_state=None):
        calls.append(
            (query.shape[1], initial_state, kernel(query, key, value, initial_state=initial_state))
        )
        return calls[-1][2]

    run = checked(spy, "linear", framework="numpy")
    calls.clear()
    assert run["initial-state+generation"].outcome == "passed"
    assert [tokens for tokens, *_ in calls] == [77, 65, *[1] * 8]
    assert all((now[1] == before[2][1]).all() for before, now in pairwise(calls))

    def drifting(query, key, value, *, initial_state=None):
        output, state = kernel(query, key, value, initial_state=initial_state)
        return output, state * (1 - 0.004 * (query.shape[1] == 1))

    # No one step is off by as much as the whole sequence's bound.
    result = checked(drifting, "linear", framework="numpy", diagnose=True)[
        "bfloat16+initial-state+generation"
    ]
    assert re.search(r"a later call .* T=1 from token 14[3-9]", failure.text(result, "CPU"))


def test_keywords_with_no_default_are_in_every_case():
    def required(query, key, value, log_decay, beta, scale, initial_state): ...

    cases = suite_of(required).plan.cases
    assert cases[0].name == "decay-head+beta+initial-state+scale-custom"
    assert all(case.has("decay+beta+initial-state+scale") for case in cases)
    assert any(case.has("generation") for case in cases)


def test_declared_sizes_are_the_ones_that_run():
    shape = {"B": 6, "T": 300, "N": 1, "M": 2, "K": 8, "V": 8, "options": "packed"}
    suite = suite_of(planted(), head_dims=[128, (96, 192)], shapes=[shape])
    sizes = [suite.sizes(case) for case in suite.plan.cases]
    assert {(size["K"], size["V"]) for size in sizes} == {(128, 128), (96, 192), (8, 8)}
    assert [(size["B"], size["S"], size["T"]) for size in sizes if size["K"] == 8] == [(1, 6, 300)]


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ({"decays": "head"}, "decays takes a list"),
        ({"decays": ["chanel"]}, "Did you mean 'channel'?"),
        ({"decays": []}, 'unsupported=["decay"]'),
        ({"head_dims": [(64, 0)]}, "head_dims takes a positive whole number"),
        ({"shapes": [dict(zip("BTNMKV", (1, 9, 2, 3, 8, 8), strict=True))]}, "do not divide the 3"),
    ],
)
def test_a_bad_declaration_names_its_cause(declared, said):
    with pytest.raises(SetupError, match=re.escape(said)):
        suite_of(planted(), **declared)


def test_the_mapped_axis_does_not_take_the_value_heads_letter(checked):
    run = checked(linear_attention_impl(planted(), framework="jax"), "linear")
    assert run.checker.workload(run.cases["vmap-all"]).letters("output") == "UBTMV"


def test_a_generation_can_be_checked_on_a_sample(checked):
    run = checked(planted(), "linear", memory_limit=0.001)
    assert run.checker.workload(run.cases["gqa+initial-state+generation"]).calls[0].sample
    assert run["gqa+initial-state+generation"].outcome == "passed"


def test_attention_with_one_of_these_keywords_is_still_attention():
    def attention(query, key, value, *, is_causal=False, normalize_qk=False, log_decay=None): ...

    suite = suite_for(operator_named("attention"), "mine", attention, Settings())
    assert suite.operator.name == "attention"


def by_channel(query, key, value, *, log_decay=None):
    return planted()(query, key, value, log_decay=log_decay.reshape(key.shape))


def long_ones_raise(query, key, value, *, log_decay=None):
    assert query.shape[1] < 64
    return planted()(query, key, value, log_decay=log_decay)


def turned(query, key, value):
    output, state = planted()(query, key, value)
    return output, state.swapaxes(2, 3)


@pytest.mark.parametrize(
    ("function", "case", "hint"),
    [
        (
            by_channel,
            "decay-head",
            'if its decay is one for each channel, declare decays=["channel"]',
        ),
        (long_ones_raise, "decay-head", None),
        (
            turned,
            "dims-32x16",
            "the state is transposed. The contract's is [K,V], so swap it in a wrapper",
        ),
    ],
    ids=["channel", "none", "transposed"],
)
def test_a_failure_says_what_to_declare(checked, function, case, hint):
    run = checked(function, "linear", framework="numpy", input="ordinary", diagnose=True)
    assert (run[case].outcome, run.results[-1].hint) == ("failed", hint)
