"""The HTML report: one page, with nothing to fetch. Its one script sorts the audit's tables."""

from base64 import b64encode
from hashlib import sha256
from html import escape

from ..core.record import CaseResult, Run, SuiteResult
from ..planning.axes import GROUPS
from . import audit, failure, keys_picture, summary
from .heatmap import LEGEND, figure
from .markup import html_table

STYLE = """
:root { color-scheme: light dark; --accent: #2563b0; --line: #8885; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: auto; padding: 1rem; }
h2 { margin-top: 2.5rem; } h2, h3, summary, li, td { overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: 1rem 0; }
th, td { border: 1px solid var(--line); padding: .3rem .7rem; text-align: left; }
.matrix td { overflow-wrap: normal; } .scroll { overflow-x: auto; } .short { white-space: nowrap; }
pre { background: #8881; padding: .7rem; white-space: pre-wrap; overflow-wrap: anywhere; }
.sortable th { cursor: pointer; white-space: nowrap; } .sortable td { min-width: 3em; }
[aria-sort=descending]::after { content: " ▾"; } [aria-sort=ascending]::after { content: " ▴"; }
summary { cursor: pointer; } a { color: inherit; }
.passed { background: #2a9d4a30; } .failed { background: #d9303040; }
.partly { background: #e0a80030; }
.alert { background: #d9303040; padding: .5rem .8rem; font-weight: 600; }
figure { display: inline-block; margin: .5rem 1rem 0 0; vertical-align: top; max-width: 100%; }
figcaption, .legend { font-size: 13px; } svg { max-width: 100%; }
.legend i { display: inline-block; width: .9em; height: .9em; margin: 0 .3em -.1em .9em; }
"""


def render(run: Run) -> str:
    parts = ["<h1>attn-conformance</h1>"]
    if not run.complete:
        parts.append(f'<p class="alert">{summary.INCOMPLETE}</p>')
    if run.suites:
        parts += [f"<p>{summary.headline(run)}</p>", _matrix(run)]
    parts += [_suite(number, suite) for number, suite in enumerate(run.suites)]
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    if run.audit is not None:
        parts += [audit.html(run.audit), f"<script>{audit.SORTING}</script>"]
        digest = b64encode(sha256(audit.SORTING.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"
    body = "\n".join(parts)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>attn-conformance</title><style>{STYLE}</style></head>
<body>
{body}
</body></html>
"""


def _matrix(run: Run) -> str:
    def cell(cases: list[CaseResult]) -> str:
        outcomes = {case.outcome for case in cases}
        state = (
            "failed" if "failed" in outcomes else "passed" if outcomes == {"passed"} else "partly"
        )
        text = summary.counts(cases).replace(", ", "<br>")
        return f'<td class="{state}">{text}</td>' if cases else "<td>not run</td>"

    head = "".join(f"<th>{name}</th>" for name in ("implementation", "evidence", *GROUPS))
    rows = "".join(
        f'<tr><th><a href="#suite-{number}">{escape(suite.info.label)}</a></th>'
        f"<td>{escape(suite.evidence_description)}</td>"
        f"{''.join(map(cell, summary.by_group(suite)))}</tr>"
        for number, suite in enumerate(run.suites)
    )
    return f'<div class="scroll"><table class="matrix"><tr>{head}</tr>{rows}</table></div>'


def _suite(number: int, suite: SuiteResult) -> str:
    parts = [
        f'<h2 id="suite-{number}">{escape(suite.info.label)}: {summary.counts(suite.cases)}</h2>'
    ]
    if alert := summary.alert(suite):
        parts.append(f'<p class="alert">{escape(alert)}</p>')
    lines = (*summary.facts(suite), *summary.reasons(suite))
    parts.append(f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>")
    for cause, cases in suite.causes.items():
        parts.append(f"<h3>{len(cases)} failed: {escape(cause)}</h3>")
        for index, case in enumerate(cases):
            text = failure.text(case, suite.info.evidence_of(case), drawn=False)
            parts.append(
                f"<details{'' if index else ' open'}><summary>{escape(case.case)}</summary>"
                f"<pre>{escape(text)}</pre>"
                f"{keys_picture.html(case.keys_seen) if case.keys_seen else ''}"
                f"{''.join(map(figure, case.pictures))}{LEGEND if case.pictures else ''}</details>"
            )
    rows = [
        (
            c.case,
            summary.ending(c),
            c.inputs_checked,
            "" if c.ratio is None else c.ratio,
            c.reason or "",
        )
        for c in suite.cases
    ]
    table = html_table(("case", "outcome", "inputs", "error / bound", "reason"), rows)
    parts.append(f"<p></p><details><summary>All {len(rows)} cases</summary>{table}</details>")
    return "\n".join(parts)
