"""The faults against two levels without their `paths` cases, and the correct kernels' margins."""

from functools import partial

from pytest_attn_conformance import attention_impl, paged_attention_impl

from ..paged import CACHES, first_catches, in_numpy, worst_errors
from ..trials import checker, runs_of, table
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
    rows, alarms = [], []
    for form in ("paged", "latent"):
        base = planned(form, next(iter(correct.CORRECT.values())), "jax")
        kernels = {name: in_numpy(base, kernel) for name, kernel in correct.CORRECT.items()}
        found, raised = worst_errors(base, kernels, runs_of(base.suite))
        rows += [[form, *row] for row in found]
        alarms += raised
    table(["", "kernel", "inputs", *CACHES], rows)
    print(f"false alarms: {len(alarms)}", *alarms, sep="\n  ")
    return not alarms
