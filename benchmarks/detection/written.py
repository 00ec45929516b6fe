"""The written faults against each suite, and what the diagnosis calls them."""

import re
from collections import Counter
from functools import cache
from math import prod

from . import attention_faults, blind_faults, lstm_faults, reported_faults, traced_faults
from .attention_model import FLASH
from .lstm_model import LOOP
from .trials import COLUMNS, checker, compare, suites, table, with_function

MODELLED = {
    "attention": (
        FLASH,
        attention_faults.FAULTS | blind_faults.ATTENTION | reported_faults.ATTENTION,
    ),
    "lstm": (LOOP, lstm_faults.FAULTS | blind_faults.LSTM | reported_faults.LSTM),
}


def measure(operator):
    """Prints the figures. Returns whether every fault is caught and none is misnamed."""
    control, faults = MODELLED[operator]
    base = checker(operator, control.function())
    trials = suites(operator, control.function())
    models = {name: fault.model for name, fault in faults.items()}
    caught, cases = compare(base, trials, models, control, wanted=3)

    named, misnamed, disputed = set(), [], []
    for name, found in cases.items():
        if not found:
            continue
        # Diagnosis is slow on a large case, so the smallest catch goes to the checker.
        case, fault = (
            min(found, key=lambda case: prod(base.suite.sizes(case).values())),
            faults[name],
        )
        verdict = with_function(base, fault.model.function()).verdict(case)
        if not verdict.findings or "raised" in verdict.kinds:
            disputed.append(f"{name}, in {case.id}: {verdict.findings}")
        elif verdict.misreading and fault.named and re.search(fault.named, verdict.misreading):
            named.add(name)
        elif verdict.misreading:
            misnamed.append(f"{name}, in {case.id}: {verdict.misreading}")

    traced = {name: f for name, f in traced_faults.FAULTS.items() if f.operator == operator}
    for name, fault in traced.items():
        for column in _columns_that_catch(fault):
            caught[column].add(name)

    kinds = {name: fault.kind for name, fault in (faults | traced).items()}
    counts = {column: Counter(kinds[name] for name in caught[column]) for column in COLUMNS}
    rows = [[k, n, *(counts[c][k] for c in COLUMNS)] for k, n in Counter(kinds.values()).items()]
    rows.append(["all", len(kinds), *(len(caught[column]) for column in COLUMNS)])
    table([operator, "faults", *(f"{c} ({len(trials[c])})" for c in COLUMNS)], rows)
    survivors = [name for name in kinds if name not in caught["standard"]]
    print("survive the standard level:", survivors)
    print(f"named rightly: {len(named)}; named wrongly: {len(misnamed)}", *misnamed, sep="\n  ")
    print(f"catches that the checker does not confirm: {len(disputed)}", *disputed, sep="\n  ")
    return not (survivors or misnamed or disputed)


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
