"""The held-out faults against the standard level, without its `paths` cases."""

from pytest_attn_conformance.implementations import paged_reference

from pytest_attn_conformance import paged_impl
from pytest_attn_conformance.operators.attention.declaration import KEYWORDS, NOT_PACKED

from .. import paged as paged_trials
from ..attention_model import FLASH
from ..packed_model import PACKED
from ..trials import Trial, checker, first_catches, runs_of, table
from . import dense, packed, paged

FRAMEWORKS = {"jax": "compiled", "torch": "eager"}
"""Each stands for its plan. The faults themselves run in NumPy."""
PACKED_CLAIMS = [word for word in KEYWORDS if word not in NOT_PACKED]


def modelled(faults, control, **declared):
    base = checker("attention", FLASH.function(**declared))
    trials = [Trial(run) for run in runs_of(base.suite)]
    found = first_catches(base, trials, {n: fault.model for n, fault in faults.items()}, control)
    return {name for name in found if found[name]}


def of_dense(framework):
    return modelled(dense.FAULTS, FLASH, framework=framework)


def of_packed(framework):
    declared = {"layout": "packed", "strict": ["nan-padding"], "claims": PACKED_CLAIMS}
    return modelled(packed.FAULTS, PACKED, framework=framework, **declared)


def of_paged(framework):
    function = paged_impl(paged_reference.paged_attention, framework=framework)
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
