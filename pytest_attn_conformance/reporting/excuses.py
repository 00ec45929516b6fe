"""Which known failures speak of a test, and which of its failing inputs they excuse."""

from collections.abc import Sequence

from ..checking.checker import Checker
from ..checking.verdict import Verdict
from ..known.entry import KINDS, KnownFailure
from ..planning.axes import REFUSED, Case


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

    A pattern says nothing of sizes that it does not know, and no entry of what went unchecked.
    """
    about_sizes = checker.suite.space.is_about_sizes(case) or case.has(REFUSED)
    in_part = checker.settings.input or checker.settings.forward_only
    return [
        entry
        for entry in in_force(checker, known)
        if entry.matches(case) or entry.names(test)
        if not (in_part or (entry.when and about_sizes))
        if not (checker.evidence.kernel_unchecked and entry.excuses("fell-back", entry.match))
    ]


def covering(
    checker: Checker, known: Sequence[KnownFailure], case: Case, test: str, run: Case
) -> list[KnownFailure]:
    """An update may drop an entry of the file, so then none stands for another case's input."""
    readings = checker.suite.space.readings(run, case)
    found = []
    for entry in in_force(checker, known):
        stays = not (checker.settings.updating and entry.always and entry in known)
        if any(entry.covers(case, test, r) or (stays and entry.stands_for(r)) for r in readings):
            found.append(entry)
    return found


def excusing(
    checker: Checker,
    known: Sequence[KnownFailure],
    case: Case,
    test: str,
    runs: Sequence[tuple[Case, Verdict]],
) -> list[list[KnownFailure]]:
    """For each run, an entry for each finding, or none unless they cover every finding.

    An array that is known to be wrong on ordinary values may be wrong in any way on hard ones.
    """
    wrong_already: dict[str, KnownFailure] = {}
    found = []
    for run, verdict in runs:
        entries = covering(checker, known, case, test, run) if verdict.findings else []
        if not run.extra:
            wrong_already = {}
        given = []
        for finding in (finding for finding in verdict.findings if finding.kind in KINDS):
            entry = next((e for e in entries if e.excuses(finding.kind, finding.text)), None)
            if entry and finding.about and not run.extra:
                wrong_already[finding.about] = entry
            if entry := entry or wrong_already.get(finding.about):
                given.append(entry)
        found.append(given if len(given) == len(verdict.findings) else [])
    return found


def stale(
    checker: Checker,
    known: Sequence[KnownFailure],
    case: Case,
    test: str,
    runs: Sequence[tuple[Case, Verdict]],
) -> list[KnownFailure]:
    """The entries of a passing test that excuse nothing in it. Those of one name count as one."""
    needed = {
        entry.describe()
        for run, verdict in runs
        if verdict.findings
        for entry in covering(checker, known, case, test, run)
        if any(entry.excuses(finding.kind, finding.text) for finding in verdict.findings)
    }
    expecting = expecting_failure(checker, case, known, test)
    return [entry for entry in expecting if entry.describe() not in needed]
