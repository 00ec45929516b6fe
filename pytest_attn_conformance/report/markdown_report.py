"""The Markdown report, sized for a CI job summary: one example for each cause."""

from ..core.record import Run
from ..planning.axes import GROUPS
from . import audit, failure, summary
from .markup import escape_markdown, markdown_code, markdown_table

SHOWN_CAUSES = 30
SHOWN_CHARACTERS = 4000


def render(run: Run) -> str:
    parts = ["# attn-conformance"]
    if not run.complete:
        parts.append(f"**{summary.INCOMPLETE}**")
    if run.suites:
        rows = [
            [
                suite.info.label,
                suite.evidence_description,
                *map(summary.counts, summary.by_group(suite)),
            ]
            for suite in run.suites
        ]
        parts += [
            summary.headline(run),
            markdown_table(["implementation", "evidence", *GROUPS], rows),
        ]
    for suite in run.suites:
        parts.append(f"## {escape_markdown(suite.info.label)}: {summary.counts(suite.cases)}")
        if alert := summary.alert(suite):
            parts.append(f"**{escape_markdown(alert)}**")
        lines = (*summary.facts(suite), *summary.reasons(suite))
        parts.append("\n".join(f"- {escape_markdown(line)}" for line in lines))
        causes = list(suite.causes.items())
        for cause, cases in causes[:SHOWN_CAUSES]:
            text = failure.of_a_cause(cases, suite.info.evidence_of(cases[0]))
            parts.append(f"### {len(cases)} failed: {escape_markdown(cause[:SHOWN_CHARACTERS])}")
            parts.append(markdown_code(text[:SHOWN_CHARACTERS]))
        if len(causes) > SHOWN_CAUSES:
            parts.append(
                f"The JSON and HTML reports hold {len(causes) - SHOWN_CAUSES} more causes."
            )
    if run.audit is not None:
        parts.append(audit.markdown(run.audit))
    return "\n\n".join(parts) + "\n"
