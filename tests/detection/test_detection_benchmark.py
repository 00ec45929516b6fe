"""The benchmark's own parts: a figure means nothing if they cannot tell right from wrong."""

import ast
from itertools import islice

import pytest
from cases import Cases

from benchmarks.detection import margins
from benchmarks.detection.attention_faults import FAULTS
from benchmarks.detection.attention_model import FLASH
from benchmarks.detection.mutation import mutants
from benchmarks.detection.traced_faults import flash
from benchmarks.detection.trials import Trial, checker, first_catches


def test_each_mutant_changes_one_place():
    found = {ast.unparse(m.tree.body[0].body[0]) for m in mutants("def f(T):\n return T < 2")}
    assert found == {f"return {x}" for x in ("T <= 2", "T > 2", "S < 2", "T < 3", "T < 1")}


def test_the_loop_finds_the_first_case_that_catches_a_fault():
    base = checker("attention", flash)
    cases = Cases(base.suite)
    trials = [Trial(cases[name]) for name in ("default", "causal+window-both", "window-both")]
    subjects = {"faulty": FAULTS["window ignored when alone"].model, "correct": FLASH}
    assert first_catches(base, trials, subjects, FLASH) == {"faulty": [2], "correct": []}


@pytest.mark.parametrize("runs", [margins.in_numpy, margins.compiled])
def test_each_seed_of_the_margins_gives_other_inputs(runs):
    ratios = [ratio for _, _, _, ratio in islice(runs("lstm"), 6)]
    assert len(set(ratios)) >= 3
