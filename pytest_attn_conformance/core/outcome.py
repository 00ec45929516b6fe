"""Decides a case's result, once: from its verdicts, with the known failures applied."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import unknown
from ..planning.axes import INPUT, Case
from ..planning.plan import input_pairs
from ..targets import LOWERED
from ..versions import untested_library
from . import advice, diagnosis, listing
from .checker import Checker
from .diagnosis import Budget, Diagnosis
from .examination import Examination, examine
from .excuses import Excuses
from .findings import KeysSeen
from .known.entry import KINDS, KnownFailure
from .record import CaseResult, FailedInput, SuiteInfo
from .suite import Suite
from .verdict import Verdict

_OUT_OF_TIME = (
    f"the explanation stopped after {diagnosis.SECONDS} s, so a smaller case may fail too"
)


class Conclusion(NamedTuple):
    result: CaseResult
    smallest: Case
    """The smallest case that fails as this one does."""
    entries: list[KnownFailure] | None = None
    """What an update is to list for it, in place of its own entries."""
    error: BaseException | None = None
    """What the function raised, if that is the failure."""


def suite_info(
    checker: Checker, known: Sequence[KnownFailure], tests: Sequence[str] = ()
) -> SuiteInfo:
    """`known` holds the user's entries for this suite, and `tests` the names of its items."""
    suite, declared = checker.suite, checker.suite.declaration
    plan, varied = suite.plan, suite.varied_calls
    runs = [run for case in plan.cases if known for run in suite.space.on_each_input(case)]
    with_inputs = input_pairs(plan.varied, suite.space.inputs, (call.values for call in varied))
    return SuiteInfo(
        label=suite.label,
        backend=suite.backend,
        evidence=checker.evidence.level,
        evidence_description=checker.evidence.description,
        planned=len({tuple(case.values.items()) for case in plan.cases}),
        product=plan.product,
        pairs=plan.pairs,
        axes={name: list(values) for name, values in plan.varied.items()},
        unclaimed=suite.unclaimed,
        unmatched_known_failures=[
            entry.describe()
            for entry in known
            if checker.settings.level != "smoke" and not any(map(entry.matches, runs))
            if not any(map(entry.names, tests))
            and not (entry.when and any(map(entry.matches, varied)))
        ],
        notes=list(advice.notes(suite)),
        hard_inputs=suite.space.hard_inputs,
        input_pairs=len(plan.input_pairs | with_inputs),
        gradients=None if declared.gradients is True else list(declared.with_gradients),
        when_lowered=checker.evidence.when_only_lowered,
        accepts_lowered=checker.settings.require == LOWERED,
        kernel_unchecked=checker.evidence.kernel_unchecked,
        options=dict(suite.options),
        varied_calls=len(varied),
        triples=suite.calls(suite.pace).triples,
        recognised=advice.recognised(suite),
    )


def pending(suite: Suite, case: Case, test: str) -> CaseResult:
    """An optional axis of which nothing is claimed is no part of the record."""
    unused = {axis.values[0] for axis in suite.whole_space.axes if axis.name in suite.space.idle}
    values = {axis: value for axis, value in case.values.items() if value not in unused}
    return CaseResult(suite.label, test, case.group, values)


def conclude(
    checker: Checker,
    case: Case,
    known: Sequence[KnownFailure] = (),
    test: str = "",
    found: Callable[[CaseResult], None] = lambda result: None,
) -> Conclusion:
    """`test` is the case's id with the parameters of the host's fixtures, if it has any.

    `found` gets the first failure at once, since the rest and its explanation may take long. In an
    update it gets none, and the case ends as it will once the file has its new entries.
    """
    excuses, told = Excuses(checker, known, case, test or case.id), list[Case]()
    errors = list[BaseException | None]()

    def judged(run: Case, verdict: Verdict) -> None:
        left = excuses.unexcused(run, verdict)
        if left.findings and not (told or checker.settings.known_failures_update):
            told.append(run)
            errors.append(checker.error if "raised" in left.kinds else None)
            result = _on(pending(checker.suite, case, excuses.test), run, left)
            found(replace(result, outcome="failed", failed_inputs=[_failed_input(run, left)]))

    examined = examine(checker, case, excuses.list_the_case, judged)
    result, smallest = _decide(excuses, examined)
    listable = all(kind in KINDS for _, verdict in examined.runs for kind in verdict.kinds)
    if not (checker.settings.known_failures_update and listable):
        return Conclusion(result, smallest, error=next(iter(errors), None) if listable else None)
    entries = listing.entries(excuses, examined, result.cause if result.kinds else "")
    if checker.settings.ignore_known_failures:
        return Conclusion(result, smallest, entries)
    after, _ = _decide(excuses.with_own(entries), examined)
    if result.stale_entries and after.outcome == "passed":
        after = replace(after, reason="no longer a known failure")
    return Conclusion(after, smallest, entries)


def _decide(excuses: Excuses, examined: Examination) -> tuple[CaseResult, Case]:
    checker, case, runs = excuses.checker, excuses.case, examined.runs
    result = pending(checker.suite, case, excuses.test)
    if not runs:
        return replace(result, reason=_lacks_input(checker)), case
    left = [(run, excuses.unexcused(run, verdict)) for run, verdict in runs]
    failing = [(run, verdict) for run, verdict in left if verdict.findings]
    excused = {
        run.input: "; ".join(dict.fromkeys(e.reason for e in excuses.excusing(run, verdict)))
        for (run, verdict), (_, rest) in zip(runs, left, strict=True)
        if verdict.findings and not rest.findings
    }
    passing = [(run, verdict) for run, verdict in runs if verdict.passed]
    checked = [verdict.fused for _, verdict in runs if verdict.fused is not None]
    refused = [run.at for run, v in runs if run.at and v.unsupported and not v.lowered]
    result = replace(
        result,
        fused=all(checked) if checked else None,
        lowered=any(verdict.lowered for _, verdict in runs),
        passed_inputs=[run.input for run, _ in passing],
        excused_inputs=excused,
        failed_inputs=[_failed_input(*run) for run in failing],
        declined_inputs={run.input: v.unsupported for run, v in runs if v.unsupported},
        needs_chip=all(v.needs_chip and v.ratio is None for _, v in runs),
        thresholds=examined.thresholds,
        notes=examined.notes
        + list(dict.fromkeys(note for _, verdict in runs for note in verdict.notes))
        + [f"unsupported at {', '.join(dict.fromkeys(refused))}"] * bool(refused),
    )
    if failing:
        # An error that is not the function's must not hide behind one that is.
        run, verdict = min(failing, key=lambda run: set(run[1].kinds) <= set(KINDS))
        return _failed(checker, result, run, verdict, excuses.covering(run))

    # The case's own input decides, where it has one.
    any_will_do = case.has("paths") or checker.settings.input
    if passes := any(any_will_do or run.is_own for run, _ in passing):
        ratios = [verdict.ratio for _, verdict in passing if verdict.ratio is not None]
        result = replace(result, outcome="passed", ratio=_rounded(max(ratios, default=None)))
    elif excused:
        run, verdict = next(run for run in runs if run[0].input in excused)
        result = replace(_on(result, run, verdict), outcome="known-failure")
        result = replace(result, reason=excused[run.input])
    else:
        result = replace(result, outcome="unsupported", reason=runs[0][1].unsupported)
    stale = excuses.stale(examined, passes)
    return _although_listed(checker, result, stale, excuses.known) if stale else result, case


def _lacks_input(checker: Checker) -> str:
    name, space = checker.settings.input or "", checker.suite.space
    names = space.axis(INPUT).every
    if name in names or "=" in name:
        return f"the input {name} does not apply to it"
    return str(unknown("input", name, names))


def _failed_input(run: Case, verdict: Verdict) -> FailedInput:
    return {
        "input": run.input,
        "kinds": verdict.kinds,
        "message": verdict.findings[0].text.split("\n")[0],
    }


def _on(result: CaseResult, run: Case, verdict: Verdict) -> CaseResult:
    """The record with what is wrong on this one input."""
    return replace(
        result,
        input=run.input if run.at or not run.is_own else None,
        kinds=verdict.kinds,
        message=verdict.message,
        ratio=_rounded(verdict.ratio),
    )


def _rounded(ratio: float | None) -> float | None:
    return None if ratio is None else float(f"{ratio:.3g}")


def _although_listed(
    checker: Checker, result: CaseResult, stale: list[KnownFailure], known: Sequence[KnownFailure]
) -> CaseResult:
    # The user cannot edit a built-in's entries, and a newer library may have fixed its fault.
    newer = checker.suite.implementation.built_in and untested_library()
    if newer and not any(entry in known for entry in stale):
        reason = f"no longer a known failure on this {newer}: {stale[0].reason}"
        return replace(result, reason=result.reason or reason)
    listed = "\n".join(
        f"  {' on '.join(filter(None, [e.describe(), ', '.join(e.inputs)]))}: {e.reason}"
        for e in stale
    )
    message = f"passes, but is listed as a known failure; remove or narrow the entry:\n{listed}"
    result = replace(result, stale_entries=list(dict.fromkeys(e.describe() for e in stale)))
    return replace(
        result, outcome="failed", kinds=["now-passes"], message=message, reason=None, input=None
    )


def _failed(
    checker: Checker, result: CaseResult, run: Case, verdict: Verdict, listed: list[KnownFailure]
) -> tuple[CaseResult, Case]:
    result = replace(_on(result, run, verdict), outcome="failed", pictures=verdict.pictures)
    if not set(verdict.kinds) <= set(KINDS):
        return result, run
    if listed:
        note = f"listed as a known failure ({listed[0].reason}), but fails in another way"
        result = replace(result, message=f"{result.message}\n{note}")
    smallest, its = run, verdict
    if checker.settings.diagnose:
        checker.budget = budget = Budget(diagnosis.SECONDS)
        verdict = checker.explained(run, verdict)
        smallest, its = checker.smallest_failing(run, verdict)
        here, there = verdict.diagnosis or Diagnosis(), its.diagnosis or Diagnosis()
        result = replace(
            result,
            misreading=here.misreading,
            statements=here.statements + [_OUT_OF_TIME] * budget.ran_out,
            reduced=smallest.input if smallest.at else smallest.name,
            reduced_misreading=there.misreading,
            # The fewer the options, the plainer the pattern.
            keys_seen=_titled(there.keys_seen, smallest) or _titled(here.keys_seen, run),
        )
    result = replace(result, call=_call(checker, run))
    if smallest is not run:
        message = its.message.split("\n")[0]
        result = replace(result, reduced_message=message, reduced_call=_call(checker, smallest))
    inherited = checker.insight.inherited
    if inherited(smallest, its.findings) and (fault := inherited(run, verdict.findings)):
        return replace(result, inherited=fault), smallest
    # A smaller case shows what one fault does, where this one may have several.
    said = "\n".join([its.message, *result.statements])
    other = checker.insight.other_call() if {"raised", "shape"} & set(its.kinds) else None
    return replace(result, hint=other or advice.hint(checker, smallest, its, said)), smallest


def _call(checker: Checker, case: Case) -> str | None:
    return checker.guarded(lambda: checker.insight.received(checker.workload(case)))[0]


def _titled(seen: KeysSeen | None, case: Case) -> KeysSeen | None:
    return seen and replace(seen, title=f"{seen.title}, of {case.name}")
