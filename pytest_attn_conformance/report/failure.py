"""The text of one failed case."""

from ..core.record import CaseResult
from . import keys_picture

SHOWN_INPUTS = 4


def text(case: CaseResult, evidence: str, drawn: bool = True) -> str:
    """`drawn` adds the picture of the keys seen."""
    lines = [case.input and f"on the input {case.input}:", case.message, case.misreading]
    lines += [*case.statements, _other_inputs(case)]
    if case.reduced and not case.thresholds and not case.case.endswith(f"[{case.reduced}]"):
        lines.append(f"smallest failing case: {case.cause}")
    lines += [f"thresholds: {'; '.join(case.thresholds)}"] * bool(case.thresholds)
    if case.keys_seen:
        lines += [case.keys_seen.sentence, *(keys_picture.text(case.keys_seen) if drawn else ())]
    lines += [case.hint and f"hint: {case.hint}"]
    lines += [f"evidence: {evidence}", case.again and f"again: {case.again}"]
    return "\n".join(filter(None, lines))


def _other_inputs(case: CaseResult) -> str | None:
    # The kernel is checked on one input for them all.
    if not case.failed_inputs or case.inputs_checked == 1 or case.kinds == ["fell-back"]:
        return None
    names = [failed["input"] for failed in case.failed_inputs]
    if len(names) == case.inputs_checked:
        return f"it fails on all {len(names)} inputs"
    shown = ", ".join(names[:SHOWN_INPUTS]) + ", ..." * (len(names) > SHOWN_INPUTS)
    return f"it fails on {len(names)} of {case.inputs_checked} inputs: {shown}"
