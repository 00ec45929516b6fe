"""What further calls show of a function whose first call was right. They need no new oracle."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..errors import Unsupported
from ..planning.axes import INPUT
from . import judge
from .call import Expected
from .executor import Executor, Observation, Program, Raised
from .findings import Finding
from .result_types import WrongResult
from .sequences import REPEATED, Sequences, as_nan
from .workload import DECOYED, Workload


@dataclass(frozen=True)
class Properties:
    executor: Executor
    program: Program
    workload: Workload
    first: Observation
    expected: Mapping[str, Expected]

    @staticmethod
    def wanted(workload: Workload) -> list[str]:
        case, operator, strict = workload.case, workload.operator, workload.declaration.strict
        wanted = [REPEATED] * case.has(REPEATED) + ["repeatable"] * ("repeatable" in strict)
        of_a_batch = [name for name in ("batch-invariant", "nan-propagates") if name in strict]
        if not (of_a_batch and operator.sequences):
            return wanted
        # These change the arrays of one plain call, and keep what a random mask would not.
        simple = not (workload.mapped_shape or operator.read_back(workload.calls[0]))
        simple &= workload.transform not in DECOYED and workload.transformation.parts == 1
        if simple and case[INPUT] == operator.space.defaults[INPUT]:
            several = any(x.any() for x in operator.sequences.spoilt(workload.calls[0]).values())
            wanted += of_a_batch * several
        return wanted

    def findings(self, wanted: Sequence[str]) -> Iterator[Finding]:
        checks = {
            REPEATED: self._repeated,
            "repeatable": self._repeatable,
            "batch-invariant": self._batch_invariant,
            "nan-propagates": self._nan_propagates,
        }
        for name in wanted:
            yield from checks[name]()

    def _run(self, workload: Workload) -> Observation:
        same = workload.signature == self.workload.signature
        program = self.program if same else self.executor.prepare(workload, False, False)
        observation, mistyped = judge.by_type(workload, program.run(workload).whole())
        for finding in (*observation.findings, *mistyped):
            raise WrongResult(finding.kind, finding.text)
        return observation

    @property
    def _sequences(self) -> Sequences:
        assert self.workload.operator.sequences
        return self.workload.operator.sequences

    def _repeated(self) -> Iterator[Finding]:
        workload, (call,) = self.workload, self.workload.calls

        def judged(when: str) -> list[Finding]:
            found = judge.judge(workload, self._run(workload), self.expected).findings
            return [replace(finding, text=f"{when}, {finding.text}") for finding in found]

        if again := judged("when the call is made again"):
            yield from again
            return
        # With other lengths, it leaves NaN in scratch memory that this call does not write.
        nan = {name: as_nan(workload.decoy[name]) for name in self._sequences.floats(call)}
        with suppress(Raised, Unsupported):  # It may well refuse NaN.
            self._run(replace(workload, calls=[call.with_arrays(**{**workload.decoy, **nan})]))
        yield from judged("after a call with NaN")

    def _repeatable(self) -> Iterator[Finding]:
        both = (judge.checks(x, self.expected) for x in (self.first, self._run(self.workload)))
        for (name, label, _, first), (*_, second) in zip(*both, strict=False):
            if differing := _differing(first, second, self.expected[name].bound):
                yield Finding(
                    "not-repeatable", f"two runs of one call differ in {label}{differing}"
                )
                return

    def _batch_invariant(self) -> Iterator[Finding]:
        (call,), sequences = self.workload.calls, self._sequences
        number, alone = sequences.alone(call)
        results = self._run(replace(self.workload, calls=[alone])).results
        for name in (name for name in call.results if name in results and name not in call.arrays):
            there, here = (
                np.broadcast_to(sequences.owners(one)[name] == n, one.results[name][0])
                for one, n in ((call, number), (alone, 0))
            )
            pair = self.first.results[name][there], results[name][here]
            if differing := _differing(*pair, self.expected[name].bound[there]):
                text = f"sequence {number} has another {name} in its batch than alone{differing}"
                yield Finding("not-batch-invariant", text)
                return

    def _nan_propagates(self) -> Iterator[Finding]:
        """Where the answer is 0, as in a row that sees no key, no input need have a part in it."""
        workload, (call,) = self.workload, self.workload.calls
        result = next(iter(call.results))
        want, bound = self.expected[result].want, self.expected[result].bound
        reached = self._sequences.spoilt(call)[result] & np.isfinite(bound) & (want != 0)
        # In an array that the call writes to, what it writes may take the place of the NaN.
        operands = set(workload.calling.positional) - call.results.keys()
        for name in filter(operands.__contains__, self._sequences.floats(call)):
            got = self._run(replace(workload, nan=(name,))).results[result].astype(np.float64)
            if (hidden := reached & ~np.isnan(got)).any():
                text = f"a sequence whose {name} is NaN has numbers in its {result}"
                count = f"{hidden.sum():,} of {reached.sum():,} elements"
                yield Finding("hides-nan", f"{text}: {count}, such as {got[hidden][0]:g}")


def _differing(first: np.ndarray, second: np.ndarray, bound: np.ndarray) -> str:
    """Among the elements of which anything is asked. Empty if all have the same bits."""
    bits = f"u{first.itemsize}"
    differs = (first.view(bits) != second.astype(first.dtype).view(bits)) & ~np.isnan(bound)
    if not differs.any():
        return ""
    a, b = (float(x[differs][0]) for x in (first, second))
    return f": {differs.sum():,} of {differs.size:,} elements, such as {a:.9g} and {b:.9g}"
