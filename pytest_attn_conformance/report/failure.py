"""The text of one failed case."""

from collections.abc import Sequence
from textwrap import indent, wrap

from ..core.record import CaseResult
from ..planning.ids import is_id
from . import keys_picture

SHOWN_INPUTS, SHOWN_CASES = 4, 24


def text(case: CaseResult, evidence: str, drawn: bool = True) -> str:
    """`drawn` adds the picture of the keys seen."""
    where = case.input and f"on the {'call' if is_id(case.input) else 'input'} {case.input}:"
    lines = [where, case.message, case.misreading, case.inherited and f"this is {case.inherited}"]
    lines += [*case.statements, _call(case.call), _other_inputs(case)]
    if case.reduced and not case.thresholds and not case.case.endswith(f"[{case.reduced}]"):
        lines.append(f"smallest failing case: {case.reduced if case.inherited else case.cause}")
        if case.reduced_message and case.reduced_message not in case.cause:
            lines.append(f"  {case.reduced_message}")
        if case.reduced_call != case.call:
            lines.append(indent(_call(case.reduced_call), "  "))
    lines += [f"thresholds: {'; '.join(case.thresholds)}"] * bool(case.thresholds)
    if case.keys_seen:
        lines += [case.keys_seen.sentence, *(keys_picture.text(case.keys_seen) if drawn else ())]
    lines += [case.hint and f"hint: {case.hint}"]
    lines += [f"evidence: {evidence}", case.again and f"again: {case.again}"]
    return "\n".join(filter(None, lines))


def of_a_cause(cases: Sequence[CaseResult], evidence: str) -> str:
    """The first in full, and then the others' names."""
    more = [others(cases[1:])] if cases[1:] else []
    return "\n".join([cases[0].id, text(cases[0], evidence), *more])


def others(cases: Sequence[CaseResult]) -> str:
    """For the cases whose cause another one has shown."""
    ids = [case.case for case in cases[:SHOWN_CASES]] + ["..."] * (len(cases) > SHOWN_CASES)
    count = "1 more case fails" if len(cases) == 1 else f"{len(cases)} more cases fail"
    lines = wrap(", ".join(ids), 100, break_long_words=False, break_on_hyphens=False)
    return "\n  ".join([f"{count} for the same cause:", *lines])


def _call(arguments: str | None) -> str:
    return "call: " + arguments.replace("\n", "\n      ") if arguments else ""


def in_short(case: CaseResult) -> str:
    where = f" on {case.input}" if case.input else ""
    return f"{case.id} fails{where}: {case.message.splitlines()[0]}"


def _other_inputs(case: CaseResult) -> str | None:
    # The kernel is checked on one input for them all.
    if not case.failed_inputs or case.inputs_checked == 1 or case.kinds == ["fell-back"]:
        return None
    names = [failed["input"] for failed in case.failed_inputs]
    if len(names) == case.inputs_checked:
        return f"it fails on all {len(names)} inputs"
    if any(map(is_id, names)):  # Their ids are long, and the reports have them.
        return f"it fails on {len(names)} of {case.inputs_checked} calls"
    shown = ", ".join(names[:SHOWN_INPUTS]) + ", ..." * (len(names) > SHOWN_INPUTS)
    return f"it fails on {len(names)} of {case.inputs_checked} inputs: {shown}"
