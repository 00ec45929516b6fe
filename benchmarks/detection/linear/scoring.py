"""The faults of linear attention against the plans, and the margins of the correct kernels."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from pytest_attn_conformance import linear_attention_impl
from pytest_attn_conformance.core.declaration import DTYPES
from pytest_attn_conformance.core.examination import examine
from pytest_attn_conformance.frameworks.torch.tensors import to_array, to_tensor

from ..margins import SEEDS
from ..trials import Staged, Trial, checker, first_catches, runs_of, table, with_function
from .correct import KERNELS
from .faults import CORRECT, FAULTS

DECAYS = ["head", "channel"]
SHOWN = ("output", "final_state", "dkey", "dbeta", "dlog_decay")


@dataclass(frozen=True)
class InTorch:
    """Puts a PyTorch kernel through the calls of any framework's plan."""

    function: object
    two_forwards = False

    def applies(self, given):
        return True

    def run(self, given, cotangents=None):
        keywords = {n: to_tensor(x) if hasattr(x, "shape") else x for n, x in given.items()}
        floats = {n: x for n, x in keywords.items() if torch.is_tensor(x) and n != "starts"}
        for x in floats.values():
            x.requires_grad_()
        results = dict(zip(("output", "final_state"), self.function(**keywords), strict=True))
        flowing = [to_tensor(cotangents[name]) for name in results]
        torch.autograd.backward(list(results.values()), flowing)
        gradients = {name: to_array(x.grad) for name, x in floats.items()}
        return {name: to_array(x) for name, x in results.items()}, gradients


def planned(framework):
    # Compiling would take most of the time, and no fault here depends on it.
    unsupported = ["compile"] * (framework == "torch")
    declared = linear_attention_impl(
        CORRECT, decays=DECAYS, framework=framework, unsupported=unsupported
    )
    return checker("linear", declared, diagnose=False)


def first_catch(base, function):
    """The first run that it fails, in the order of a real suite. The original has to pass it."""
    faulty = with_function(base, function)
    for case in base.suite.plan.cases:
        for run, verdict in examine(faulty, case).runs:
            if verdict.findings:
                assert not base.verdict(run).findings, run.id
                return case, run, verdict.findings[0].text
    return None


def faults():
    base, caught = planned("torch"), {}
    for name, fault in FAULTS.items():
        if found := first_catch(base, fault.function):
            caught[name] = found[0]
        print(f"{name}: {f'{found[1].id}: {found[2]}' if found else 'SURVIVES'}", flush=True)
    early = sum(case.name in base.suite.plan.smoke for case in caught.values())
    subjects = {name: InTorch(fault.function) for name, fault in FAULTS.items()}
    compiled = planned("jax")
    trials = [Trial(run) for run in runs_of(compiled.suite)]
    in_jax = first_catches(compiled, trials, subjects, InTorch(CORRECT))
    print("survive JAX's plan:", survivors := [name for name in FAULTS if not in_jax[name]])
    counts = [len(FAULTS), early, len(caught), len(FAULTS) - len(survivors)]
    table(["faults", "PyTorch, smoke", "PyTorch, standard", "JAX's plan, standard"], [counts])
    return True


def margins():
    """A case's own input meets every seed, and each other input one of them in turn."""
    base, worst, alarms = planned("jax"), defaultdict(float), []
    runs, widths = runs_of(base.suite), defaultdict(list)
    for count, run in enumerate(runs):
        if run["data"] == "ordinary":
            call = base.workload(run).calls[0].sampled()
            for name, x in base.suite.operator.oracle(call, base.precision(run)).items():
                if size := np.sqrt((x.want**2).mean()):
                    widths[name, run["dtype"]].append(np.median(x.bound) / size)
        for seed in [SEEDS[count % len(SEEDS)]] if run.extra else SEEDS:
            staged = Staged(base, Trial(run, seed=seed))
            for name, kernel in KERNELS.items():
                ratio = staged.worst(InTorch(kernel))
                worst[name, run["dtype"]] = max(worst[name, run["dtype"]], ratio)
                alarms += [f"{name}, {run.id}, seed {seed}: {ratio:.2f}"] * (ratio > 1)
    rows = [[name, len(runs), *(f"{worst[name, x]:.2f}" for x in DTYPES)] for name in KERNELS]
    table(["kernel", "inputs", *DTYPES], rows)
    rows = [[name, *(f"{np.median(widths[name, x]):.1g}" for x in DTYPES)] for name in SHOWN]
    table(["bound", *DTYPES], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
