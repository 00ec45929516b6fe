"""Judges one call that the user made, with the arrays that it gave. No function is run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SetupError
from ..planning.axes import Case
from . import diagnosis, judge
from .call import Arrays, Call, Expected, Sizes
from .calling import Calling
from .declaration import Declaration
from .executor import Observation
from .expected import expected_of
from .findings import Finding
from .operator import Operator
from .precision import Precision
from .sampling import spread
from .workload import Workload

SAMPLE_FROM, MOST_BYTES = 1e9, 4e9
"""For the oracle: past the first it gets a sample, and past the second it is not started."""
EXPLAINING_BYTES = 128e6
"""Each misreading costs one more oracle."""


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

    def sampled(self, limit: float | None = None) -> "Answered":
        call, sizing = self.call, self.operator.sizing
        axes = [call.axes[name] for name in self.gradients]
        sample = sizing.sample(self.sizes, limit or SAMPLE_FROM, axes)
        needed = sizing.oracle_bytes({**self.sizes, **{a: len(x) for a, x in sample.items()}})
        if needed > MOST_BYTES:
            sums = ", and leave out each gradient that sums over a long axis" * bool(self.gradients)
            raise SetupError(
                f"the oracle would need about {needed / 1e9:,.1f} GB even for a sample of this "
                f"call, and its limit is {MOST_BYTES / 1e9:g} GB. Make the call smaller{sums}"
            )
        return replace(self, call=replace(call, sample=sample))

    @property
    def sample_note(self) -> str:
        nouns = self.operator.explaining.nouns
        parts = (
            f"{len(rows):,} of {self.sizes[letter]:,} along the {nouns.get(letter, letter)} axis"
            for letter, rows in self.call.sample.items()
            if len(rows) < self.sizes[letter]
        )
        return f"the call is large, so its values are checked on a sample: {', '.join(parts)}"


@dataclass(frozen=True)
class Comparison:
    answered: Answered
    workload: Workload
    observation: Observation
    expected: Mapping[str, Expected]
    findings: list[Finding]

    def explanation(self) -> tuple[str | None, list[str]]:
        """The misreading that fits, if one does, and what else can be said."""
        answered, explained, caveats = self.answered, self, []
        if any(finding.about in answered.results for finding in self.findings):
            small = replace(answered, gradients={}).sampled(EXPLAINING_BYTES)
            with suppress(SetupError):  # The contract leaves all of the smaller sample open.
                explained = compare(small) if small.call.sample else self
        elif not answered.call.sample:
            caveats = [
                f"the cotangent is not zero where the contract leaves {name} open, so the "
                "gradients are open too; set it to zero there"
                for name, x in answered.call.cotangents.items()
                if x[~np.isfinite(self.expected[name].bound)].any()
            ]
        with np.errstate(all="ignore"):
            found = diagnosis.explain(
                explained.workload, explained.observation, explained.expected, answered.precision
            )
        return found.misreading, [*found.statements, *caveats]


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
    for name in answered.gradients if call.sample else ():
        # The user's cotangent is not zero outside the sample, so neither is a gradient.
        letters, wanted = call.axes[name], expected[f"d{name}"]
        shape = [
            len(call.sample.get(a, range(n)))
            for a, n in zip(letters, wanted.want.shape, strict=True)
        ]
        inside = spread(np.ones(shape, bool), letters, call.sample, wanted.want.shape, False)
        wanted.bound[~inside] = np.inf
    for name, wanted in expected.items():
        if name not in call.arrays and np.isnan(wanted.want).any():
            raise SetupError(f"the right {name} holds NaN, since an argument is not finite")
    first = next(iter(answered.results))
    if not np.isfinite(expected[first].bound).any():
        raise SetupError(f"the contract leaves all of {first} open here, so nothing can be checked")
    gradients = {f"d{name}": x for name, x in answered.gradients.items()}
    observation = Observation(answered.results, {}, gradients)
    findings = judge.judge(workload, observation, expected).findings
    return Comparison(answered, workload, observation, expected, findings)
