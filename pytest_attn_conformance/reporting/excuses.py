"""Which known failures speak of a test, and which of its failing inputs they excuse."""

from collections.abc import Sequence

from ..checking.checker import Checker, Verdict
from ..known.entry import KINDS, KnownFailure
from ..planning.axes import Case


def in_force(checker: Checker, known: Sequence[KnownFailure]) -> list[KnownFailure]:
    """Among the user's entries and the function's own."""
    evidence = checker.evidence
    return [
        entry
        for entry in (*known, *checker.suite.declaration.known_failures)
        if not checker.settings.ignore_known_failures
        if entry.applies(evidence.target.name, evidence.level)
    ]


def expecting_failure(
    checker: Checker, case: Case, known: Sequence[KnownFailure], test: str
) -> list[KnownFailure]:
    """The entries that are stale if every input of this test passes.

    A pattern says nothing of sizes that it does not know, or of an input that was left out.
    """
    about_sizes = checker.suite.space.is_about_sizes(case)
    return [
        entry
        for entry in in_force(checker, known)
        if entry.matches(case) or entry.names(test)
        if not (checker.settings.input or (entry.when and about_sizes))
    ]


def reasons(
    entries: Sequence[KnownFailure], case: Case, test: str, runs: Sequence[tuple[Case, Verdict]]
) -> list[str | None]:
    """For each run, the entries' reasons if between them they cover every finding.

    An array that is known to be wrong on ordinary values may be wrong in any way on hard ones.
    """
    wrong_already: dict[str, str] = {}
    found = []
    for run, verdict in runs:
        covering = [entry for entry in entries if entry.covers(case, test, run)]
        if not run.extra:
            wrong_already = {}
        given = []
        for finding in verdict.findings:
            reason = next((e.reason for e in covering if e.excuses(finding.kind, finding.text)), "")
            if reason and finding.about and not run.extra:
                wrong_already[finding.about] = reason
            given.append((reason or wrong_already.get(finding.about, "")) * (finding.kind in KINDS))
        found.append("; ".join(dict.fromkeys(given)) if given and all(given) else None)
    return found
