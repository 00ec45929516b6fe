"""The JSON report. docs/reports.md describes the format; a change to it raises VERSION."""

import json
from dataclasses import asdict

from ..core.record import OUTCOMES, Run

VERSION = 1


def render(run: Run) -> str:
    suites = [
        {
            **asdict(suite.info),
            "evidence": suite.evidence,
            "evidence_description": suite.evidence_description,
            "counts": {outcome: suite.counts[outcome] for outcome in OUTCOMES},
            "pairs_passed": suite.pairs_passed,
            "inputs_checked": suite.inputs_checked,
            "input_pairs_passed": suite.input_pairs_passed,
            "varied_calls_passed": suite.varied_calls_passed,
            "checked_nothing": suite.checked_nothing is not None,
            "causes": [
                {"cause": cause, "cases": [case.case for case in cases]}
                for cause, cases in suite.causes.items()
            ],
            "cases": [{"id": case.id, **asdict(case)} for case in suite.cases],
        }
        for suite in run.suites
    ]
    document = {
        "format": "attn-conformance-report",
        "version": VERSION,
        "complete": run.complete,
        "level": run.level,
        "seed": run.seed,
        "suites": suites,
        "audit": run.audit,
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
