"""The written faults against each suite, and what the diagnosis calls them."""

from collections import Counter
from functools import cache

from . import (
    attention_faults,
    blind_faults,
    diagnoses,
    fresh_faults,
    lstm_faults,
    reported_faults,
    sized_faults,
    traced_faults,
)
from .attention_model import FLASH
from .lstm_model import LOOP
from .trials import COLUMNS, checker, compare, count_cases, suites, table, with_function

SETS = (blind_faults, reported_faults, fresh_faults, sized_faults)
MODELLED = {
    "attention": (
        FLASH,
        attention_faults.FAULTS | {n: f for s in SETS for n, f in s.ATTENTION.items()},
    ),
    "lstm": (LOOP, lstm_faults.FAULTS | {n: f for s in SETS for n, f in s.LSTM.items()}),
}


def measure(operator):
    """Prints the figures. Returns whether every catch is confirmed and nothing false is said."""
    control, faults = MODELLED[operator]
    base = checker(operator, control.function())
    trials = suites(operator, control.function())
    models = {name: fault.model for name, fault in faults.items()}
    caught, cases = compare(base, trials, models, control, wanted=3)

    traced = {name: f for name, f in traced_faults.FAULTS.items() if f.operator == operator}
    for name, fault in traced.items():
        for column in _columns_that_catch(fault):
            caught[column].add(name)

    kinds = {name: fault.kind for name, fault in (faults | traced).items()}
    counts = {column: Counter(kinds[name] for name in caught[column]) for column in COLUMNS}
    rows = [[k, n, *(counts[c][k] for c in COLUMNS)] for k, n in Counter(kinds.values()).items()]
    rows.append(["all", len(kinds), *(len(caught[column]) for column in COLUMNS)])
    table([operator, "faults", *(f"{c} ({count_cases(trials[c])})" for c in COLUMNS)], rows)
    print("survive the standard level:", [n for n in kinds if n not in caught["standard"]])
    return diagnoses.measure(base, faults, cases)


@cache
def _setting(operator, correct):
    return checker(operator, correct, diagnose=False), suites(operator, correct)


@cache
def _kinds_without_fault(operator, correct, name):
    base, trials = _setting(operator, correct)
    case = next(t.case for column in trials.values() for t in column if t.case.name == name)
    return set(base.verdict(case).kinds)


def _columns_that_catch(fault):
    """Through the checker. A catch is a kind of finding that the correct function does not get."""
    base, trials = _setting(fault.operator, fault.correct)
    real, verdicts = with_function(base, fault.function), {}

    def catches(case):
        if case.name not in verdicts:
            kinds = set(real.verdict(case).kinds)
            verdicts[case.name] = kinds and kinds - _kinds_without_fault(
                fault.operator, fault.correct, case.name
            )
        return verdicts[case.name]

    for column in COLUMNS:
        # A fallback's values are right, and the product has no kernel check.
        blind = column == "product" and fault.kind == "silent fallback"
        if not blind and any(catches(t.case) for t in trials[column] if t.case.has(fault.needs)):
            yield column
