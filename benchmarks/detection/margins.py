"""The worst error of correct functions, as a share of the bound, over many seeds."""

import zlib
from collections import defaultdict
from itertools import chain
from math import inf

from pytest_attn_conformance.implementations import blockwise, jax_nn, lstm_reference, reference

from pytest_attn_conformance.planning.plan import SMOKE_CASES

from . import correct_attention, correct_lstm
from .attention_model import FLASH
from .lstm_model import LOOP
from .steps import rounded
from .trials import Staged, Trial, checker, reseeded, runs_of, table

SEEDS = range(20)
EVERY = 10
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


def seeds_of(run):
    """A hard input meets so many programs that each takes a few of the seeds, in turn."""
    start = zlib.crc32(run.name.encode()) % EVERY
    return SEEDS[start::EVERY] if run.extra else SEEDS


def in_numpy(operator):
    control, models = IN_NUMPY[operator]
    base = checker(operator, control.function())
    for case in runs_of(base.suite):
        for seed in seeds_of(case):
            staged = Staged(base, Trial(case, seed=seed))
            for name, model in models.items():
                if model.applies(staged.given):
                    yield name, case, seed, staged.worst(model)


def compiled(operator):
    for name, function in COMPILED[operator].items():
        real = checker(operator, function, diagnose=False)
        chip, level = real.evidence.target.name, real.evidence.level
        known = [k for k in real.suite.declaration.known_failures if k.applies(chip, level)]
        programs = map(real.suite.space.on_each_input, worth_compiling(real.suite.plan.cases))
        for case in chain.from_iterable(programs):
            for seed in () if any(k.matches(case) for k in known) else seeds_of(case):
                verdict = reseeded(real, seed).verdict(case)
                ratio = verdict.ratio or 0.0
                yield name, case, seed, inf if verdict.findings and ratio <= 1 else ratio


def measure(operator):
    rows, alarms = [], []
    for how, runs in (("NumPy", in_numpy(operator)), ("XLA", compiled(operator))):
        worst, inputs = defaultdict(dict), defaultdict(set)
        for name, case, seed, ratio in runs:
            inputs[name].add(case.name)
            dtype = case["dtype"]
            worst[name][dtype] = max(worst[name].get(dtype, (0.0, "")), (ratio, case.id))
            if ratio > 1:
                alarms.append(f"{name}, {case.id}, seed {seed}: {ratio:.2f}")
        for name, found in worst.items():
            shares = [f"{found[dtype][0]:.2f}" if dtype in found else "" for dtype in DTYPES]
            rows.append([name, how, len(inputs[name]), *shares, max(found.values())[1]])
    table([operator, "run by", "inputs", *DTYPES, "worst case"], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
