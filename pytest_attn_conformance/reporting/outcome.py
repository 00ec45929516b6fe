"""From a checker's verdict to the record of a case: known failures applied, the cause sought."""

from collections.abc import Sequence
from dataclasses import replace

from ..checking import advice
from ..checking.checker import Checker, Verdict
from ..known.entry import KINDS, KnownFailure
from ..planning.axes import Case
from ..versions import untested_jax
from .record import CaseResult, SuiteInfo


def suite_info(
    checker: Checker, known: Sequence[KnownFailure], tests: Sequence[str] = ()
) -> SuiteInfo:
    """`known` holds the user's entries for this suite, and `tests` the names of its items."""
    suite = checker.suite
    return SuiteInfo(
        label=suite.label,
        backend=suite.backend,
        evidence=checker.evidence.level,
        evidence_description=checker.evidence.description,
        planned=len(suite.plan.cases),
        product=suite.plan.product,
        pairs=suite.plan.pairs,
        axes={name: list(values) for name, values in suite.plan.varied.items()},
        unclaimed=suite.unclaimed,
        unmatched_known_failures=[
            entry.describe()
            for entry in known
            if checker.settings.level != "smoke" and not any(map(entry.matches, suite.plan.cases))
            if not any(map(entry.names, tests))
        ],
        notes=list(advice.notes(suite)),
    )


def pending(label: str, case: Case, test: str) -> CaseResult:
    return CaseResult(label, test, case.group, dict(case.values))


def entries_for(
    checker: Checker, case: Case, known: Sequence[KnownFailure], test: str
) -> list[KnownFailure]:
    """Those among the user's entries and the function's own that expect this test to fail."""
    evidence = checker.evidence
    return [
        entry
        for entry in (*known, *checker.suite.declaration.known_failures)
        if not checker.settings.ignore_known_failures
        if entry.matches(case) or entry.names(test)
        if entry.applies(evidence.target.name, evidence.level)
    ]


def conclude(
    checker: Checker, case: Case, known: Sequence[KnownFailure], test: str | None = None
) -> tuple[CaseResult, Case]:
    """The case's record, and the smallest case that fails as it does.

    `test` is the item's name, where the host's fixtures add their parameters to the case's id.
    """
    test = test or case.id
    verdict = checker.verdict(case)
    result = replace(
        pending(checker.suite.label, case, test),
        kinds=verdict.kinds,
        message="\n".join(finding.text for finding in verdict.findings),
        ratio=None if verdict.ratio is None else float(f"{verdict.ratio:.3g}"),
        fused=verdict.fused,
        misreading=verdict.misreading,
    )
    if not set(verdict.kinds) <= set(KINDS):
        return replace(result, outcome="failed"), case
    if verdict.unsupported is not None:
        return replace(result, outcome="unsupported", reason=verdict.unsupported), case

    suite, entries = checker.suite, entries_for(checker, case, known, test)
    if not verdict.findings:
        if not entries:
            return replace(result, outcome="passed"), case
        # The user cannot edit a built-in's entries, and a newer jax may have fixed its fault.
        if suite.built_in and untested_jax() and not any(entry in known for entry in entries):
            reason = f"no longer a known failure on this jax: {entries[0].reason}"
            return replace(result, outcome="passed", reason=reason), case
        listed = "\n".join(f"  {entry.describe()}: {entry.reason}" for entry in entries)
        message = f"passes, but is listed as a known failure; remove or narrow the entry:\n{listed}"
        result = replace(result, stale_entries=[entry.describe() for entry in entries])
        return replace(result, outcome="failed", kinds=["now-passes"], message=message), case
    if reasons := _excuses(verdict, entries):
        return replace(result, outcome="known-failure", reason=reasons), case

    result = replace(result, outcome="failed", pictures=verdict.pictures)
    if entries:
        note = f"listed as a known failure ({entries[0].reason}), but fails in another way"
        result = replace(result, message=f"{result.message}\n{note}")
    smallest, its = case, verdict
    if checker.settings.diagnose:
        smallest, its = checker.smallest_failing(case)
        result = replace(result, reduced=smallest.name, reduced_misreading=its.misreading)
    hint = None if its.misreading else advice.hint(suite, smallest, its.kinds, result.message)
    return replace(result, hint=hint), smallest


def _excuses(verdict: Verdict, entries: Sequence[KnownFailure]) -> str | None:
    """The entries' reasons, if between them they cover every finding."""
    reasons = []
    for finding in verdict.findings:
        entry = next((e for e in entries if e.excuses(finding.kind, finding.text)), None)
        if entry is None:
            return None
        reasons.append(entry.reason)
    return "; ".join(dict.fromkeys(reasons))
