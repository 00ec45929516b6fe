"""Every option that a function offers is passed, or the run stops and says what to declare."""

import itertools
import re
from functools import partial

import pytest

from pytest_attn_conformance import KnownFailure, attention_impl
from pytest_attn_conformance.core import advice
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.library.start import operator_named, suite_for
from pytest_attn_conformance.operators.attention.declaration import KEYWORDS

OPERANDS = {
    "attention": "q, k, v",
    "lstm": "x, h, c, w, u, b",
    "paged": "q, k, v, table, starts, lengths",
}


def build(parameters, operator="attention", level="smoke", **declared):
    function = operator_named(operator).declare(
        eval(f"lambda {OPERANDS[operator]}, {parameters}: 0"), **declared
    )
    return suite_for(operator_named(operator), "mine", function, Settings(level=level))


@pytest.mark.parametrize(
    ("operator", "name", "word"),
    [
        ("attention", "causal", "is_causal"),
        ("attention", "sm_scale", "scale"),
        ("attention", "attention_mask", "mask"),
        ("attention", "window_size", "local_window_size"),
        ("attention", "softcap", "logit_softcap"),
        ("lstm", "lengths", "seq_lengths"),
        ("paged", "sm_scale", "scale"),
    ],
)
def test_a_well_known_spelling_stops_the_run_and_both_remedies_work(operator, name, word):
    with pytest.raises(SetupError, match=f"no case would pass {name},") as error:
        build(f"{name}=None", operator)
    mapped, left_out = re.findall(r"declare (\w+=(?:{.*?}|\[.*?]))", str(error.value))
    assert word in build(f"{name}=None", operator, **eval(f"dict({mapped})")).options
    assert word not in build(f"{name}=None", operator, **eval(f"dict({left_out})")).options


@pytest.mark.parametrize(
    ("parameters", "text"),
    [
        ("causal=False, **options", '"is_causal": "causal"'),
        ("dropout_rate=0.0", '"dropout_rng": "<your parameter>"'),
        ("mask=None, /", "let it be passed by keyword"),
    ],
)
def test_other_ways_to_be_passed_over(parameters, text):
    with pytest.raises(SetupError, match=text):
        build(parameters)


def test_a_parameter_that_is_accounted_for_stops_nothing():
    bound = partial(lambda q, k, v, causal=False: 0, causal=False)
    assert not list(
        advice.notes(suite_for(operator_named("attention"), "mine", bound, Settings("smoke")))
    )
    (note,) = advice.notes(build("mask=None, attn_mask=None, block=8"))
    assert note.startswith("never passed: attn_mask, block;")


@pytest.mark.parametrize(
    ("parameters", "declared"),
    [
        ("", {"refuses": ["mask"]}),
        ("mask=None", {"refuses": ["mask+causal"]}),
        ("m=None", {"refuses": ["mask+bias"], "keywords": {"mask": "m", "bias": "m"}}),
    ],
    ids=["no parameter", "one of two", "one name"],
)
def test_a_refusal_needs_a_real_call(parameters, declared):
    with pytest.raises(SetupError, match="would never reach the function"):
        build(parameters, **declared)


def test_two_options_of_one_name_are_both_passed_and_never_together():
    both = {"mask": "attn_mask", "bias": "attn_mask"}
    cases = build("attn_mask=None", level="standard", keywords=both).plan.cases
    met = {(case.has("mask"), case.has("bias")) for case in cases}
    assert met == {(False, False), (True, False), (False, True)}
    with pytest.raises(SetupError, match="they are passed together"):
        build("ids=None", keywords={"query_segment_ids": "ids", "key_value_segment_ids": "ids"})


@pytest.mark.parametrize(
    ("operator", "word", "pattern"),
    [
        ("attention", "logit_softcap", "softcap"),
        ("attention", "sinks", "sinks"),
        ("attention", "query_seq_lengths", "q-lengths"),
        ("lstm", "reverse", "reverse"),
        ("paged", "logit_softcap", "softcap"),
    ],
)
def test_the_smoke_level_passes_an_option_that_stands_alone(operator, word, pattern):
    smoke, standard = (build(f"{word}=None", operator, x).plan.cases for x in ("smoke", "standard"))
    assert any(case.has(pattern) for case in smoke) and all(case in standard for case in smoke)


def test_the_smoke_level_passes_every_option_in_a_case_that_is_not_known_to_fail():
    words = [word for word, pattern in KEYWORDS.items() if pattern]
    doomed = [KnownFailure(when="bias", reason="r")]
    built = build("=None, ".join(words) + "=None", value_dim=True, known_failures=doomed)
    values = {x for c in built.plan.cases if not c.has("bias|sharded") for x in c.values.values()}
    assert built.options.keys() == {*words, "gqa", "value-dim"}
    assert [name for name, own in built.options.items() if not values & set(own)] == ["bias"]


@pytest.mark.parametrize(
    "declared",
    [
        {"axes": {"block": range(2000)}},
        {"axes": {"block": range(10**30)}},
        {"axes": {f"k{n}": [0, 1] for n in range(17)}},
        {"head_dims": itertools.count(1)},
        {"shapes": [{}] * 257},
    ],
    ids=["axis", "endless axis", "many axes", "endless list", "shapes"],
)
def test_a_declaration_past_the_stated_size_is_refused_at_once(declared):
    with pytest.raises(SetupError, match=r"takes at most (32|256) values"):
        attention_impl(**declared)


def test_the_smoke_level_has_each_option_without_the_others():
    cases = build("bias=None, logit_softcap=None").plan.cases
    assert any(case.has("softcap+!bias") for case in cases)
