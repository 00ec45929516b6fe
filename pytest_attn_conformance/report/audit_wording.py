"""The sentences and table cells that the terminal, Markdown and HTML share."""

from collections.abc import Mapping, Sequence
from typing import Any

CAP = "attn_audit_function_cap"

Record = Mapping[str, Any]
Table = tuple[list[str], list[list[str]]]

LEGEND = (
    "Pairs: the cases that would cover every pair of values. "
    "Next option: the cases that one more on/off option would add."
)
_SHAPES = {
    "product": "full product",
    "partial": "partial product",
    "list": "list",
    "grouped": "grouped",
    "unreadable": "unknown",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def saving(record: Record) -> int:
    """The cases that thinning would leave out."""
    return record["count"] - record["thinned"]


def overview(result: Record) -> list[str]:
    lines = [
        f"{counted(result['tests'], 'test')} in {counted(result['test_functions'], 'function')}."
    ]
    if products := sum(bool(record["replacement"]) for record in result["functions"]):
        left = result["tests_if_grouped"]
        lines[0] += f" Grouping {counted(products, 'full product')} would leave {left:,}."
    if result["tests_if_thinned"] < result["tests"]:
        lines[0] += f" --attn-thin would run about {result['tests_if_thinned']:,}."
    if result["deselected"]:
        lines.append(
            f"Counts include {counted(result['deselected'], 'deselected test')}; "
            "only functions with a selected test are listed."
        )
    if timing := result["timing"]:
        lines.append(
            f"{timing['matched']:,} of the JUnit file's {counted(timing['cases'], 'case')} belong "
            f"to these functions and took {_seconds(timing['seconds'])}. "
            f"Thinning would save about {_seconds(timing['seconds_saved'])}."
        )
    return lines


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.1f} s"


def _axes(record: Record) -> str:
    if record["shape"] == "unreadable":
        return "its axes cannot be read"
    axes = " x ".join(f"{'+'.join(a['parameters'])} ({a['size']:,})" for a in record["axes"])
    if record["repeats"]:
        axes += f"; {counted(record['repeats'], 'case')} with the same values as another"
    return axes + (f"; {record['note']}" if record["note"] else "")


def function_table(records: Sequence[Record], timed: bool) -> Table:
    header = ["Cases", "Pairs", "Next option", *["Time", "Saving"] * timed]
    rows = [
        [
            f"{record['count']:,}",
            "-" if record["pairs"] is None else f"{record['pairs']:,}",
            "-" if record["next_option"] is None else f"+{record['next_option']:,}",
            *[_seconds(record["seconds"]), _seconds(record["seconds_saved"])] * timed,
            _SHAPES[record["shape"]],
            record["name"],
            _axes(record),
        ]
        for record in records
    ]
    return [*header, "Shape", "Function", "Axes"], rows


def replacements(records: Sequence[Record]) -> list[str]:
    """Python source, with a comment above each decorator."""
    lines = ["from pytest_attn_conformance import grouped"]
    for record in records:
        change = f"{record['count']:,} -> {record['pairs']:,} cases"
        lines += ["", f"# {record['name']}: {change}", record["replacement"]]
    return lines


def history_table(points: Sequence[Record]) -> Table:
    rows = [
        [
            point["date"],
            point["commit"],
            f"{point['tests']:,}",
            f"{point['tests'] - points[index - 1]['tests']:+,}" if index else "-",
            f"{point['functions']:,}",
            point["subject"],
        ]
        for index, point in enumerate(points)
    ]
    return ["Date", "Commit", "Tests", "Change", "Functions", "Subject"], rows


def change_table(changes: Sequence[Record]) -> Table:
    rows = [
        [
            f"{change['new'] - change['old']:+,}",
            f"{change['old']:,}",
            f"{change['new']:,}",
            change["name"],
            "; ".join(change["causes"]),
        ]
        for change in changes
    ]
    return ["Change", "Before", "Now", "Function", "Why"], rows


def lacking(left_out: Sequence[str]) -> list[str]:
    line = "The revision was collected without these ignored paths, which are too large to copy: "
    return [line + ", ".join(left_out)] if left_out else []


def verdict(gate: Record) -> list[str]:
    lines = [
        f"FAILED {failure['name']}: {failure['old']:,} -> {failure['new']:,} cases, "
        f"limit {failure['limit']:,}; {'; '.join(failure['causes'])}"
        for failure in gate["failures"]
    ]
    if gate["renamed"]:
        lines.append(f"Renamed or moved: {counted(len(gate['renamed']), 'function')}.")
    if gate["partial"] or gate["kept"]:
        why = ", ".join(gate["partial"]) or "files or suites that were skipped or left out"
        lines.append(
            f"Partial collection ({why}): the baseline's count stands for "
            f"{counted(gate['kept'], 'function')}."
        )
    if gate["uncollected"]:
        lines.append(
            f"These do not collect at {gate['since']}, so their growth is unknown: "
            f"{', '.join(gate['uncollected'])}. To judge the rest, leave them out with --ignore."
        )
    if gate["borrowed"]:
        lines.append(
            f"{gate['since']} used today's version of these, so its own counts are unknown: "
            f"{', '.join(gate['borrowed'])}. Gate on a baseline instead."
        )
    if gate["status"] == "failed":
        lines += lacking(gate["left_out"])
    change, file = f"{gate['old']:,} -> {gate['new']:,} tests", gate["baseline"]
    against = file or gate["since"] or "the cap"
    remedy = "Group the cases, or accept the growth with --attn-audit-update."
    if not file or any(failure["causes"] == [CAP] for failure in gate["failures"]):
        remedy = "Group the cases, or raise the limit in your ini file."
    if gate["uncollected"] or gate["borrowed"]:
        remedy = "That revision could not be measured."
    ending = {
        "passed": f"Gate passed against {against}: {change}.",
        "updated": f"Wrote {file}: {change}.",
        "lowered": f"Gate passed, and {file} went from {change}.",
        "failed": f"Gate failed against {against}: {change}. {remedy}",
        "incomplete": "Collection failed or found no test: no verdict"
        + (f", and {file} is untouched." if file else "."),
    }
    return [*lines, ending[gate["status"]]]
