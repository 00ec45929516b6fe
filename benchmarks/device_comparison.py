"""Compare each case of a run on a device with its simulated run. `.ci/device` calls this.

It exits with 1 if any case ended differently, or if either run did not reach them all.
"""

import argparse
import json
import sys
from pathlib import Path

from pytest_attn_conformance.report.markup import markdown_code, markdown_table


def read(path):
    """The evidence of a JSON report, its cases by id, and whether it holds them all."""
    report = json.loads(path.read_text(encoding="utf-8"))
    if not report["suites"]:
        sys.exit(f"{path}: the run checked nothing")
    evidence = sorted({suite["evidence_description"] for suite in report["suites"]})
    cases = {f"{c['suite']}::{c['case']}": c for s in report["suites"] for c in s["cases"]}
    return "; ".join(evidence), cases, report["complete"]


def ending(case):
    if case is None:
        return "missing"
    kernel = {True: ["fused"], False: ["not fused"], None: []}[case["fused"]]
    return ", ".join([case["outcome"], *sorted(case["kinds"]), *kernel])


def differs(device, simulated):
    # A simulation has no memory to measure, so there the device need only pass.
    if device and simulated and device["values"]["data"] == "memory":
        return device["outcome"] not in ("passed", simulated["outcome"])
    # The model puts NaN in memory that cuDNN leaves unwritten, where a GPU has any number.
    if has_known_wrong_numbers(simulated) and "not-finite" in simulated["kinds"]:
        return not (has_known_wrong_numbers(device) or lacks_hardware(device))
    return ending(device) != ending(simulated) and not lacks_hardware(device)


def has_known_wrong_numbers(case):
    wrong = {"values", "gradient", "not-finite"}
    return bool(case) and case["outcome"] == "known-failure" and set(case["kinds"]) <= wrong


def lacks_hardware(case):
    return needs_more_gpus(case) or needs_hopper(case)


def needs_hopper(case):
    return (
        bool(case) and case["outcome"] == "unsupported" and "Hopper" in (case.get("reason") or "")
    )


def needs_more_gpus(case):
    return bool(case) and case["outcome"] == "unsupported" and "sharded" in case["case"]


def compare(device_report, simulated_report):
    """The page, the ids of the cases that differ, and whether both runs were complete."""
    device_evidence, device, device_ended = read(device_report)
    evidence, simulated, ended = read(simulated_report)
    whole = device_ended and ended
    ids = device | simulated if whole else [id_ for id_ in device if id_ in simulated]
    pairs = {id_: (device.get(id_), simulated.get(id_)) for id_ in ids}
    different = [id_ for id_, pair in pairs.items() if differs(*pair)]
    parts = [
        f"# {device_evidence} against {evidence}",
        f"{len(different)} of {len(pairs)} cases end differently. "
        f"{sum(map(needs_more_gpus, device.values()))} did not run for lack of a second GPU, "
        f"and {sum(map(needs_hopper, device.values()))} for lack of Hopper.",
        *["A run stopped early, so these are only the cases that both reached."] * (not whole),
    ]
    for id_ in different:
        sides = zip((device_evidence, evidence), pairs[id_], strict=True)
        texts = [f"{side}: {ending(c)}\n{c['message'] if c else ''}".strip() for side, c in sides]
        parts.append(markdown_code("\n".join([id_, *texts])))
    header = ["Case", device_evidence, "Error / bound", evidence, "Error / bound"]
    rows = [
        [id_, *(x for c in pair for x in (ending(c), (c or {}).get("ratio") or ""))]
        for id_, pair in pairs.items()
    ]
    return "\n\n".join([*parts, markdown_table(header, rows)]) + "\n", different, whole


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("device", "simulated", "page"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    page, different, whole = compare(given.device, given.simulated)
    given.page.write_text(page, encoding="utf-8")
    print(f"{len(different)} cases end differently; see {given.page}", *different, sep="\n  ")
    return int(bool(different) or not whole)


if __name__ == "__main__":
    sys.exit(main())
