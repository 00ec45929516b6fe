"""The faults of paged and packed kernels against each level, and the margins of correct ones."""

import inspect
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from pytest_attn_conformance.implementations import paged_reference

from pytest_attn_conformance import attention_impl, paged_attention_impl
from pytest_attn_conformance.core.calling import invoke
from pytest_attn_conformance.core.checker import Checker
from pytest_attn_conformance.core.examination import examine
from pytest_attn_conformance.core.executor import Observation

from . import correct_paged, packed_faults, paged_faults, paged_model
from .margins import SEEDS
from .trials import checker, reseeded, runs_of, table, with_function

LEVELS = ("smoke", "standard")
CACHES = ("float32", "bfloat16", "float16", "int8", "float8")
# With the signature of this folder's paged kernels. Those in `variants` take the rest.
REFERENCE = paged_attention_impl(paged_reference.paged_attention, value_dim=False)
REFERENCE.__signature__ = inspect.signature(paged_model.CORRECT)
packed = attention_impl(
    layout="packed", strict=["nan-padding"], unsupported=["paths", "sharded", "weak"]
)


@dataclass
class InNumpy:
    """An executor and its program in one, for a function of NumPy arrays."""

    function: object
    evidence: object
    slow, matmul_roundoff = False, 0.0

    def prepare(self, workload, check_kernel, keep):
        return self

    def run(self, workload):
        (call,) = workload.calls
        with np.errstate(all="ignore"):
            arrays, calling = workload.arrays, workload.calling
            return Observation(invoke(self.function, arrays, call.options, calling))

    def device_works(self):
        return True


def in_numpy(base, function):
    return Checker(base.suite, InNumpy(function, base.evidence), base.settings)


def on_workload(checker, workload):
    """Several functions share the arrays of one input, which are slow to draw."""
    checker.workload = lambda case: workload
    return checker


def paged_checker(**settings):
    return checker("paged", REFERENCE, **{"diagnose": False, **settings})


def first_catches(base, faults, control=paged_model.CORRECT):
    """The first run that each fault fails. The correct kernel must pass it."""
    left, caught = dict(faults), {}
    for run in runs_of(base.suite):
        if not left:
            break
        workload = base.workload(run)
        for name, fault in list(left.items()):
            faulty = on_workload(in_numpy(base, fault.function), workload)
            if kinds := faulty.verdict(run).kinds:
                assert set(kinds) <= {"values", "not-finite"}, (name, kinds)
                assert not in_numpy(base, control).verdict(run).findings, run.id
                caught[name] = run
                del left[name]
    return caught


def first_packed_catch(base, fault):
    def failing(checker, case):
        return {run.input for run, verdict in examine(checker, case).runs if verdict.findings}

    faulty = with_function(base, packed(fault.function))
    for case in base.suite.plan.cases:
        if inputs := failing(faulty, case):
            assert not failing(base, case), case.id
            return replace(case, name=f"{case.name} on {min(inputs)}")
    return None


def faults():
    caught = defaultdict(dict)
    for level in LEVELS:
        caught["paged"][level] = first_catches(paged_checker(level=level), paged_faults.FAULTS)
    base = checker("attention", packed(packed_faults.CORRECT), diagnose=False)
    first = checker("attention", packed(packed_faults.CORRECT), level="smoke").suite.plan.cases
    smoke = {case.name for case in first}
    found = {name: first_packed_catch(base, fault) for name, fault in packed_faults.FAULTS.items()}
    standard = {name: case for name, case in found.items() if case}
    in_smoke = {name: case for name, case in standard.items() if case.name.split()[0] in smoke}
    caught["packed"] = {"smoke": in_smoke, "standard": standard}

    sets = {"paged": paged_faults.FAULTS, "packed": packed_faults.FAULTS}
    rows = [[kind, len(sets[kind]), *(len(caught[kind][x]) for x in LEVELS)] for kind in sets]
    table(["", "faults", *LEVELS], rows)
    for kind, written in sets.items():
        for name in written:
            case = caught[kind]["standard"].get(name)
            print(f"{name}: {case.id if case else 'SURVIVES'}")
    return True


def worst_errors(base, kernels, runs):
    """A row of a table for each kernel's checker, and the false alarms.

    A case's own input meets every seed, and each other input one of them in turn.
    """
    worst, alarms = defaultdict(dict), []
    for count, run in enumerate(runs):
        for seed in [SEEDS[count % len(SEEDS)]] if run.extra else SEEDS:
            workload = reseeded(base, seed).workload(run)
            for name, kernel in kernels.items():
                verdict = on_workload(kernel, workload).verdict(run)
                column = run["dtype"] if run.has("plain-cache") else run["cache"]
                worst[name][column] = max(worst[name].get(column, 0.0), verdict.ratio or 0.0)
                alarms += [f"{name}, {run.id}, seed {seed}: {f.text}" for f in verdict.findings]
    return [
        [name, len(runs), *(f"{x[c]:.2f}" for c in CACHES)] for name, x in worst.items()
    ], alarms


def margins():
    base = paged_checker()
    kernels = {name: with_function(base, f) for name, f in correct_paged.CORRECT.items()}
    # Each program's inputs stay together, so that it is compiled once.
    runs = sorted(runs_of(base.suite), key=lambda run: list({**run.values, "data": ""}.values()))
    rows, alarms = worst_errors(base, kernels, runs)
    table(["paged", "inputs", *CACHES], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
