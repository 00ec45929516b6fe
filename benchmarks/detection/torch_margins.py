"""The worst error of correct PyTorch functions, as a share of the bound, over 20 seeds."""

import zlib
from collections import defaultdict

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for

from .correct_torch import CORRECT
from .trials import reseeded, runs_of, table
from .tutorial_torch import TUTORIALS

SEEDS = range(20)
DTYPES = ("float32", "bfloat16", "float16")
SMALL_BYTES = 2e6


def seeds_of(run, suite):
    """A small case's own input meets every seed. Each other call meets one, in turn."""
    if run.is_own and suite.operator.sizing.run_bytes(suite.sizes(run)) <= SMALL_BYTES:
        return SEEDS
    return [zlib.crc32(run.name.encode()) % len(SEEDS)]


def measure(operator):
    registration = operator_named(operator)
    settings, rows, alarms = Settings(diagnose=False), [], []
    functions = dict(CORRECT[operator])
    for name, (function, layout) in TUTORIALS.items() if operator == "attention" else ():
        functions[f"tutorial: {name}"] = attention_impl(function, framework="torch", layout=layout)
    for name, function in functions.items():
        base = checker_for(suite_for(registration, "subject", function, settings), settings)
        worst, count = defaultdict(float), 0
        for run in (run for run in runs_of(base.suite) if not run.has("compile")):
            for seed in seeds_of(run, base.suite):
                verdict, count = reseeded(base, seed).verdict(run), count + 1
                worst[run["dtype"]] = max(worst[run["dtype"]], verdict.ratio or 0)
                if verdict.findings or verdict.unsupported:
                    alarms.append(f"{name}, {run.id}, seed {seed}: {verdict.findings}")
        rows.append([name, count, *(f"{worst[dtype]:.2f}" for dtype in DTYPES)])
    table([operator, "runs", *DTYPES], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
