"""The faults against two levels without their `paths` cases, and the correct kernels' margins."""

from collections import defaultdict
from functools import partial

from pytest_attn_conformance import attention_impl, paged_attention_impl

from ..margins import SEEDS
from ..paged import CACHES, first_catches, in_numpy, on_workload
from ..trials import checker, reseeded, runs_of, table
from . import correct
from .faults import CORRECT, FAULTS

PLANS = {"jax": "compiled", "numpy": "eager"}
"""Each framework stands for its plan. The kernels themselves run in NumPy."""
FORMS = {
    "dense": partial(attention_impl, gradients=False, unsupported=["unbatched"]),
    "paged": partial(paged_attention_impl, value_dim=True),
    "latent": partial(paged_attention_impl, latent=[(576, 512)]),
}


def planned(form, function, framework, **settings):
    declared = FORMS[form](function, framework=framework)
    if (form, framework) == ("dense", "jax"):
        declared = attention_impl(declared, unsupported=["unbatched", "vmap"])
    return checker(
        "attention" if form == "dense" else "paged", declared, diagnose=False, **settings
    )


def catches(framework, level="standard"):
    caught = {}
    for form, control in CORRECT.items():
        faults = {name: fault for name, fault in FAULTS.items() if fault.form == form}
        caught |= first_catches(planned(form, control, framework, level=level), faults, control)
    return caught


def faults():
    caught = {
        f"{plan}, {level}": catches(framework, level)
        for level in ("standard", "smoke")
        for framework, plan in PLANS.items()
    }
    for column, runs in caught.items():
        print(f"survive {column}:", [name for name in FAULTS if name not in runs])
    table(["faults", *caught], [[len(FAULTS), *map(len, caught.values())]])
    return True


def margins():
    """A case's own input meets every seed, and each other input one of them in turn."""
    rows, alarms = [], []
    for form in ("paged", "latent"):
        base = planned(form, next(iter(correct.CORRECT.values())), "jax")
        worst, runs = defaultdict(lambda: defaultdict(float)), runs_of(base.suite)
        for count, run in enumerate(runs):
            for seed in [SEEDS[count % len(SEEDS)]] if run.extra else SEEDS:
                workload = reseeded(base, seed).workload(run)
                for name, kernel in correct.CORRECT.items():
                    verdict = on_workload(in_numpy(base, kernel), workload).verdict(run)
                    column = run["dtype"] if run.has("plain-cache") else run["cache"]
                    worst[name][column] = max(worst[name][column], verdict.ratio or 0.0)
                    alarms += [f"{name}, {run.id}, seed {seed}: {f.text}" for f in verdict.findings]
        rows += [[form, n, len(runs), *(f"{x[c]:.2f}" for c in CACHES)] for n, x in worst.items()]
    table(["", "kernel", "inputs", *CACHES], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
