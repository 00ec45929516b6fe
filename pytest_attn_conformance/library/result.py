"""What `check` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from ..core.record import CaseResult, Run
from ..report import failure, terminal


class Failure(NamedTuple):
    id: str
    """It names the case to `check` and to pytest."""
    message: str
    """What is wrong, and why."""


@dataclass(frozen=True, repr=False)
class Result:
    """True only if it is `ok`. It prints as one failure of each cause, and then the summary."""

    _run: Run
    _notes: list[str]
    _written: bool

    @property
    def ok(self) -> bool:
        """Whether pytest would exit with 0. A run that checked nothing is not."""
        return self._run.complete and self._written and not self._run.red

    @property
    def cases(self) -> list[CaseResult]:
        """With the fields of a case in the JSON report."""
        return self._run.suites[0].cases

    @property
    def failures(self) -> list[Failure]:
        """The commonest cause first, and of each cause the case with the fewest values first."""
        (suite,) = self._run.suites
        return [
            Failure(case.id, failure.text(case, suite.info.evidence_of(case)))
            for cases in suite.causes.values()
            for case in cases
        ]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        (suite,) = self._run.suites
        causes = list(suite.causes.values())[: terminal.SHOWN_CAUSES]
        shown = (failure.of_a_cause(cases, suite.info.evidence_of(cases[0])) for cases in causes)
        summary = [terminal.title(self._run), *(line for line, _ in terminal.lines(self._run))]
        return "\n\n".join([*shown, "\n".join([*summary, *self._notes])])
