"""Judges one call that the user made, with the arrays that it gave. No function is run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SetupError
from ..planning.axes import Case
from . import diagnosis, judge
from .call import Arrays, Call, Expected, Sizes
from .calling import Calling
from .declaration import Declaration
from .diagnosis import Diagnosis
from .executor import Observation
from .expected import expected_of
from .findings import Finding
from .operator import Operator
from .precision import Precision
from .sampling import Sample, take, zero_outside
from .workload import Workload

EXPLAINING_BYTES = 128e6
"""Each misreading costs one more oracle."""
NEGLIGIBLE = 1e-6
"""Of its bound. An answer this small is zero but for the oracle's own rounding."""


@dataclass(frozen=True)
class Answered:
    """A call in the contract's layout, with what it gave."""

    operator: Operator
    declaration: Declaration
    call: Call
    sizes: Sizes
    precision: Precision
    results: Arrays
    gradients: Arrays
    """Of the call's cotangents, by the name of the array."""

    def on(self, sample: Sample) -> "Answered":
        """To be judged only there."""
        return replace(self, call=replace(self.call, sample=sample))

    def cut(self, part: Sample) -> "Answered":
        """The smaller call of these indices, along axes whose entries do not meet."""
        axes = self.call.axes
        results, gradients = (
            {name: take(x, axes[name], part) for name, x in arrays.items()}
            for arrays in (self.results, self.gradients)
        )
        shapes = {name: (x.shape, ()) for name, x in results.items()}
        call = replace(replace(self.call, sample=part).sampled(), results=shapes)
        sizes = {**self.sizes, **{letter: len(indices) for letter, indices in part.items()}}
        return replace(self, call=call, sizes=sizes, results=results, gradients=gradients)


@dataclass(frozen=True)
class Comparison:
    answered: Answered
    workload: Workload
    observation: Observation
    expected: Mapping[str, Expected]
    findings: list[Finding]

    def tells(self, name: str) -> bool:
        """Whether a pass says anything of this result or gradient. It does not if zeros would."""
        wanted = self.expected[name]
        judged = np.isfinite(wanted.bound)
        largest = (abs(wanted.want[judged]) / wanted.bound[judged]).max(initial=0)
        return bool(judged.any()) and not NEGLIGIBLE < largest <= 1

    @np.errstate(all="ignore")
    def explanation(self) -> Diagnosis:
        answered, explained = self.answered, self
        in_results = any(finding.about in answered.results for finding in self.findings)
        sample = answered.operator.sizing.sample(answered.sizes, EXPLAINING_BYTES)
        if in_results and sample and not answered.call.sample:
            explained = compare(replace(answered, gradients={}).on(sample))
        found = diagnosis.explain(
            explained.workload, explained.observation, explained.expected, answered.precision
        )
        caveats = [
            f"the cotangent is not zero where the contract leaves {name} open, so the gradients "
            "are open too; set it to zero there"
            for name, x in answered.call.cotangents.items()
            if not (in_results or answered.call.sample)
            if x[~np.isfinite(self.expected[name].bound)].any()
        ]
        return replace(found, statements=[*found.statements, *caveats])


@np.errstate(all="ignore")
def compare(answered: Answered) -> Comparison:
    operator, call = answered.operator, answered.call
    if not answered.gradients:
        call = replace(call, cotangents={})
    if read_back := operator.read_back(call):
        (call,), _ = read_back([call], lambda calls: [answered.results])
    workload = Workload(
        operator,
        answered.declaration,
        Case("", "", {}),
        "eager",
        [call],
        Calling(answered.declaration.positional),
        tuple(answered.gradients),
        dict.fromkeys(call.arrays, 0),
    )
    expected = expected_of(workload, answered.precision)
    for name, x in answered.gradients.items() if call.sample else ():
        # The user's cotangent is not zero outside the sample, so neither is a gradient.
        inside = zero_outside(np.ones(x.shape, bool), call.axes[name], call.sample)
        expected[f"d{name}"].bound[~inside] = np.inf
    for name, wanted in expected.items():
        if name not in call.arrays and np.isnan(wanted.want).any():
            raise SetupError(f"the right {name} holds NaN, since an argument is not finite")
    gradients = {f"d{name}": x for name, x in answered.gradients.items()}
    observation = Observation(answered.results, {}, gradients)
    findings = judge.judge(workload, observation, expected).findings
    return Comparison(answered, workload, observation, expected, findings)
