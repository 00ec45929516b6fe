"""The text of one failed case."""

from ..core.record import CaseResult
from ..planning.ids import is_id
from . import keys_picture

SHOWN_INPUTS = 4


def text(case: CaseResult, evidence: str, drawn: bool = True) -> str:
    """`drawn` adds the picture of the keys seen."""
    where = case.input and f"on the {'call' if is_id(case.input) else 'input'} {case.input}:"
    lines = [where, case.message, case.misreading]
    lines += [*case.statements, _other_inputs(case)]
    if case.reduced and not case.thresholds and not case.case.endswith(f"[{case.reduced}]"):
        lines.append(f"smallest failing case: {case.cause}")
    lines += [f"thresholds: {'; '.join(case.thresholds)}"] * bool(case.thresholds)
    if case.keys_seen:
        lines += [case.keys_seen.sentence, *(keys_picture.text(case.keys_seen) if drawn else ())]
    lines += [case.hint and f"hint: {case.hint}"]
    lines += [f"evidence: {evidence}", case.again and f"again: {case.again}"]
    return "\n".join(filter(None, lines))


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
