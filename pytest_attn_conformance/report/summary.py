"""The sentences that the terminal, Markdown and HTML all say about a run."""

from collections import Counter
from collections.abc import Iterable

from ..core.record import OUTCOMES, CaseResult, Run, SuiteResult
from ..planning.axes import GROUPS, INPUT

INCOMPLETE = "incomplete: the run stopped before all of its cases had run"
_ONLY_LOWERED = "only lowered"
_ACCEPT = ". Run it on the chip, or accept that with --attn-require=lowered"


def counts(cases: list[CaseResult]) -> str:
    counted = Counter(map(ending, cases))
    texts = (*OUTCOMES.values(), _ONLY_LOWERED)
    return ", ".join(f"{counted[text]} {text}" for text in texts if counted[text])


def ending(case: CaseResult) -> str:
    only_lowered = case.lowered and case.outcome == "unsupported"
    return _ONLY_LOWERED if only_lowered else OUTCOMES[case.outcome]


def evidence(suite: SuiteResult) -> str:
    if suite.evidence == "device":
        return f"device: {suite.evidence_description}"
    return f"{suite.evidence_description} (no accelerator ran this)"


def alert(suite: SuiteResult) -> str | None:
    """For a suite that shows nothing about its function, although no case of it failed."""
    label, counts = suite.info.label, suite.counts
    if suite.checked_nothing:
        remedy = _ACCEPT * bool(suite.left_to_a_chip and not suite.info.accepts_lowered)
        return f"ERROR: {label} {suite.checked_nothing}, so the run fails{remedy}"
    if suite.left_to_a_chip:
        return f"WARNING: {label} {suite.left_to_a_chip}"
    if suite.cases and not counts["passed"] and not counts["failed"]:
        return f"WARNING: no case passed in this part of {label}, so it shows nothing to be right"
    return None


def facts(suite: SuiteResult) -> list[str]:
    info, cases = suite.info, suite.cases
    lines = [*info.recognised, f"evidence: {evidence(suite)}"]
    checked = [case.fused for case in cases if case.fused is not None]
    if info.kernel_unchecked:
        lines.append(
            f"kernel: {info.backend} is promised, but not checked: {info.kernel_unchecked}"
        )
    elif info.backend and not checked:
        lines.append(f"kernel: {info.backend} is promised, but no case checked it")
    elif info.backend:
        does = "is called" if suite.lowered else "did the work"
        ways = "forward" if info.gradients == [] else "forward and backward"
        lines.append(
            f"kernel: {info.backend} {does}, {ways}, in {sum(checked)} "
            f"of the {len(checked)} cases checked"
        )
    else:
        lines.append("kernel: none promised, so none checked")
    if info.gradients is not None:
        some = f"checked only for {', '.join(info.gradients)}"
        lines.append(f"gradients: {some if info.gradients else 'not checked'}")
    share = 100 * suite.pairs_passed // max(info.pairs, 1)
    pairs = f"passing cases cover {share}% of {info.pairs:,} pairs" if info.pairs else "no pairs"
    lines.append(
        f"ran {suite.executed} of {info.planned} planned cases (the full product has "
        f"{info.product:,}); {pairs}"
    )
    if info.input_pairs:
        share = 100 * suite.input_pairs_passed // info.input_pairs
        lines.append(
            f"checked {suite.inputs_checked:,} inputs; passing ones cover {share}% of "
            f"{info.input_pairs:,} pairs of a value and a hard input"
        )
    if passed := suite.varied_calls_passed:
        lines.append(
            f"{passed:,} of {info.varied_calls:,} varied calls passed; the {info.varied_calls:,} "
            f"hold all {info.triples:,} triples of values, sizes and hard inputs"
        )
    if any(case.values[INPUT].startswith("paths") and case.inputs_checked for case in cases):
        found = dict.fromkeys(threshold for case in cases for threshold in case.thresholds)
        lines.append(f"thresholds: {'; '.join(found) or 'none found'}")
    lines += _notes(cases)
    ratios = [c.ratio for c in cases if c.outcome == "passed" and c.ratio is not None]
    if ratios:
        lines.append(f"largest passing error: {max(ratios):.2g} of its bound")
    lines.append(f"unclaimed: {', '.join(info.unclaimed) or 'nothing'}")
    lines += [f"known failure matches no case: {text}" for text in info.unmatched_known_failures]
    return lines + info.notes


def _notes(cases: list[CaseResult]) -> Iterable[str]:
    counted = Counter(note for case in cases for note in case.notes)
    return dict.fromkeys(
        f"{case.case if counted[note] <= 2 else f'{counted[note]} cases'}: {note}"
        for case in cases
        for note in case.notes
    )


def reasons(suite: SuiteResult) -> list[str]:
    """Why cases did not count, the commonest reason first."""
    counted = Counter((ending(c), c.reason) for c in suite.cases if c.reason)
    ordered = sorted(counted.items(), key=lambda item: (item[0][0], -item[1], item[0][1]))
    lines = [f"{count} {outcome}: {reason}" for (outcome, reason), count in ordered]
    passed = [case for case in suite.cases if case.outcome == "passed"]
    ran = [case for case in suite.cases if case.outcome != "unsupported" and not case.lowered]
    for what, each in (
        ("of passing cases known to fail", (case.excused_inputs for case in passed)),
        ("declined in cases that ran", (case.declined_inputs for case in ran)),
    ):
        inputs = Counter(reason for reasons in each for reason in reasons.values())
        for reason, count in sorted(inputs.items(), key=lambda item: (-item[1], item[0])):
            lines.append(f"{count} input{'s' * (count > 1)} {what}: {reason}")
    return lines


def by_group(suite: SuiteResult) -> list[list[CaseResult]]:
    return [[case for case in suite.cases if case.group == group] for group in GROUPS]


def headline(run: Run) -> str:
    return f"level {run.level}, seed {run.seed}"
