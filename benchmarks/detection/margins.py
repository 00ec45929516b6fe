"""The worst error of correct functions, as a share of the bound, over many seeds."""

from collections import Counter, defaultdict
from dataclasses import replace
from math import inf

from pytest_attn_conformance.implementations import blockwise, jax_nn, lstm_reference, reference

from pytest_attn_conformance.checking.checker import Checker
from pytest_attn_conformance.planning.plan import SMOKE_CASES

from . import correct_attention, correct_lstm
from .attention_model import FLASH
from .lstm_model import LOOP
from .steps import rounded
from .trials import Staged, Trial, checker, table

SEEDS = range(20)
DTYPES = ("float32", "bfloat16", "float16")
ROUNDED_STEPS = ("z", *"ifgo", "new_c", "squashed", "new_h", "d_new_h", "d_new_c", "dz")

IN_NUMPY = {
    "attention": (FLASH, correct_attention.CORRECT),
    "lstm": (
        LOOP,
        {
            "loop in float32, own backward pass": LOOP,
            "every step and running sum rounded": LOOP.but(
                **dict.fromkeys((*ROUNDED_STEPS, "dW", "dU", "db", "dh", "dc"), rounded)
            ),
        },
    ),
}
COMPILED = {
    "attention": {
        "`reference`": reference.attention,
        "`blockwise`": blockwise.attention,
        "`xla`": jax_nn.xla,
    },
    "lstm": {"`reference`": lstm_reference.lstm, **correct_lstm.CORRECT},
}


def worth_compiling(cases):
    """The smoke level, and the small named cases in half precision."""
    half = [
        c for c in cases if c.group != "pairs" and c.has("!float32+wide|short+!wide-long+!bias")
    ]
    return {case.name: case for case in (*cases[:SMOKE_CASES], *half)}.values()


def in_numpy(operator):
    control, models = IN_NUMPY[operator]
    base = checker(operator, control.function())
    for case in base.suite.plan.cases:
        for seed in SEEDS:
            staged = Staged(base, Trial(case, seed=seed))
            for name, model in models.items():
                if model.applies(staged.given):
                    yield name, case, seed, staged.worst(model)


def compiled(operator):
    for name, function in COMPILED[operator].items():
        real = checker(operator, function, diagnose=False)
        chip, level = real.evidence.target.name, real.evidence.level
        known = [k for k in real.suite.declaration.known_failures if k.applies(chip, level)]
        for case in worth_compiling(real.suite.plan.cases):
            for seed in () if any(k.matches(case) for k in known) else SEEDS:
                reseeded = Checker(real.suite, real.executor, replace(real.settings, seed=seed))
                verdict = reseeded.verdict(case)
                ratio = verdict.ratio or 0.0
                yield name, case, seed, inf if verdict.findings and ratio <= 1 else ratio


def measure(operator):
    rows, alarms = [], []
    for how, runs in (("NumPy", in_numpy(operator)), ("XLA", compiled(operator))):
        worst, counts = defaultdict(dict), Counter()
        for name, case, seed, ratio in runs:
            counts[name] += seed == 0
            dtype = case["dtype"]
            worst[name][dtype] = max(worst[name].get(dtype, (0.0, "")), (ratio, case.id))
            if ratio > 1:
                alarms.append(f"{name}, {case.id}, seed {seed}: {ratio:.2f}")
        for name, found in worst.items():
            shares = [f"{found[dtype][0]:.2f}" if dtype in found else "" for dtype in DTYPES]
            rows.append([name, how, counts[name], *shares, max(found.values())[1]])
    table([operator, "run by", "cases", *DTYPES, "worst case"], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
