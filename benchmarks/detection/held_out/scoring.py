"""The held-out faults against the standard level, without its `paths` cases."""

from pytest_attn_conformance.implementations import packed_reference

from pytest_attn_conformance import attention_impl, paged_attention_impl

from .. import paged as paged_trials
from ..attention_model import FLASH
from ..packed_model import PACKED
from ..trials import Trial, checker, first_catches, runs_of, table
from . import dense, packed, paged

FRAMEWORKS = {"jax": "compiled", "torch": "eager"}
"""Each stands for its plan. The faults themselves run in NumPy."""


def modelled(faults, control, function):
    base = checker("attention", function)
    trials = [Trial(run) for run in runs_of(base.suite)]
    found = first_catches(base, trials, {n: fault.model for n, fault in faults.items()}, control)
    return {name for name in found if found[name]}


def of_dense(framework):
    return modelled(dense.FAULTS, FLASH, FLASH.function(framework=framework))


def of_packed(framework):
    function = attention_impl(
        packed_reference.attention,
        framework=framework,
        strict=["nan-padding"],
        unsupported=["alibi_slopes", "attention_chunk"],
    )
    return modelled(packed.FAULTS, PACKED, function)


def of_paged(framework):
    function = paged_attention_impl(paged_trials.REFERENCE, framework=framework)
    base = checker("paged", function, diagnose=False)
    return set(paged_trials.first_catches(base, paged.FAULTS))


SETS = {
    "attention": {"dense": (dense.FAULTS, of_dense), "packed": (packed.FAULTS, of_packed)},
    "paged": {"paged": (paged.FAULTS, of_paged)},
}


def measure(operator):
    rows = []
    for kind, (faults, catches) in SETS.get(operator, {}).items():
        caught = {plan: catches(framework) for framework, plan in FRAMEWORKS.items()}
        rows.append([kind, len(faults), *map(len, caught.values())])
        for plan, names in caught.items():
            print(f"survive the {plan} plan:", [name for name in faults if name not in names])
    if rows:
        table(["", "faults", *FRAMEWORKS.values()], rows)
    return True
