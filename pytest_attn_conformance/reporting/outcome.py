"""From a checker's verdict to the record of a case: known failures applied, the cause sought."""

from collections.abc import Sequence
from dataclasses import replace

from ..checking import advice
from ..checking.checker import Checker, Verdict
from ..contract.findings import PLUGIN_ERROR
from ..known.entry import KnownFailure
from ..planning.axes import Case
from ..versions import untested_jax
from .record import CaseResult, SuiteInfo


def suite_info(checker: Checker, known: Sequence[KnownFailure]) -> SuiteInfo:
    """`known` holds the entries of the user's file that are for this suite."""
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
        ],
        notes=list(advice.notes(suite)),
    )


def pending(label: str, case: Case) -> CaseResult:
    return CaseResult(label, case.id, case.group, dict(case.values))


def conclude(
    checker: Checker, case: Case, known: Sequence[KnownFailure]
) -> tuple[CaseResult, Case]:
    """The case's record, and the smallest case that fails as it does."""
    verdict = checker.verdict(case)
    result = replace(
        pending(checker.suite.label, case),
        kinds=verdict.kinds,
        message="\n".join(finding.text for finding in verdict.findings),
        ratio=None if verdict.ratio is None else float(f"{verdict.ratio:.3g}"),
        fused=verdict.fused,
        misreading=verdict.misreading,
    )
    if PLUGIN_ERROR in verdict.kinds:
        return replace(result, outcome="failed"), case
    if verdict.unsupported is not None:
        return replace(result, outcome="unsupported", reason=verdict.unsupported), case

    suite, evidence = checker.suite, checker.evidence
    entries = [
        entry
        for entry in (*known, *suite.declaration.known_failures)
        if not checker.settings.ignore_known_failures
        if entry.matches(case) and entry.applies(evidence.target.name, evidence.level)
    ]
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
