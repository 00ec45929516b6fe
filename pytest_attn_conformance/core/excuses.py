"""Which known failures speak of a test, and which of its findings they excuse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..planning.axes import REFUSED, Case
from .checker import Checker
from .examination import Examination
from .known.entry import KnownFailure
from .verdict import Verdict


@dataclass(frozen=True)
class Excuses:
    checker: Checker
    known: Sequence[KnownFailure]
    """The user's entries. The function's own count too."""
    case: Case
    test: str
    """The item's name, where the host's fixtures add their parameters to the case's id."""

    @cached_property
    def in_force(self) -> list[KnownFailure]:
        checker, evidence = self.checker, self.checker.evidence
        return [
            entry
            for entry in (*self.known, *checker.suite.declaration.known_failures)
            if not checker.settings.ignore_known_failures
            if entry.applies(evidence.target.name, evidence.level)
        ]

    @property
    def list_the_case(self) -> bool:
        """Whether an entry that could turn out stale is about it."""
        sized = self.checker.suite.space.is_about_sizes(self.case)
        return any(
            entry.names(self.test) or (entry.matches(self.case) and not (entry.when and sized))
            for entry in self.in_force
        )

    def with_own(self, entries: Sequence[KnownFailure]) -> "Excuses":
        """As after an update that gives this test these entries."""
        others = [entry for entry in self.known if not entry.belongs_to(self.test)]
        return replace(self, known=[*others, *entries])

    def covering(self, run: Case) -> list[KnownFailure]:
        return [entry for entry in self.in_force if entry.covers(self.case, self.test, run)]

    def excusing(self, run: Case, verdict: Verdict) -> list[KnownFailure]:
        entries = self.covering(run) if verdict.findings else []
        return [entry for entry in entries if any(map(entry.excuses, verdict.findings))]

    def unexcused(self, run: Case, verdict: Verdict) -> Verdict:
        entries = self.excusing(run, verdict)
        left = [f for f in verdict.findings if not any(entry.excuses(f) for entry in entries)]
        return replace(verdict, findings=left)

    def can_judge(self, entry: KnownFailure) -> bool:
        """Whether this run makes every check that the entry may be about."""
        settings, unchecked = self.checker.settings, self.checker.evidence.kernel_unchecked
        about_the_kernel = not entry.kinds or "fell-back" in entry.kinds
        return not (settings.input or settings.forward_only or (unchecked and about_the_kernel))

    def stale(self, examined: Examination, passes: bool) -> list[KnownFailure]:
        """The entries that excuse nothing, although something that they name passes.

        Patterns that are spelt alike count as one, and say nothing of sizes that they do not know.
        """
        case, runs = self.case, examined.runs
        needed = [entry for run in runs for entry in self.excusing(*run)]
        passing = [run for run, verdict in runs if verdict.passed]
        planned = not (self.checker.suite.space.is_about_sizes(case) or case.has(REFUSED))

        def is_stale(entry: KnownFailure) -> bool:
            if entry.when:
                idle = entry.when not in (other.when for other in needed)
                idle &= not any(verdict.needs_chip for _, verdict in runs)  # As without memory.
                return idle and passes and planned and entry.matches(case)
            # Its inputs may be gone too, as the points beside a threshold that was removed are.
            named = entry.names(case.id) or entry.names(self.test)
            gone = passes and named and not any(map(examined.leaves_open, entry.inputs))
            mended = any(entry.covers(case, self.test, run) for run in passing)
            return entry not in needed and (mended or gone)

        return [entry for entry in self.in_force if self.can_judge(entry) and is_stale(entry)]
