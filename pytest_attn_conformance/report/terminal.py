"""The run's section of pytest's terminal summary."""

from typing import Any

from ..core.record import Run
from . import summary

SHOWN_CAUSES = 12


def write(terminal: Any, run: Run) -> None:
    terminal.section(f"attn-conformance: {summary.headline(run)}")
    for suite in run.suites:
        alert = summary.alert(suite)
        bad = bool(suite.causes or alert)
        terminal.line(
            f"{suite.info.label}: {summary.counts(suite.cases)}", bold=True, red=bad, green=not bad
        )
        for line in (*summary.facts(suite), *summary.reasons(suite)):
            terminal.line(f"  {line}")
        causes = list(suite.causes.items())
        for cause, cases in causes[:SHOWN_CAUSES]:
            which = cases[0].case if len(cases) == 1 and not cases[0].reduced else len(cases)
            terminal.line(f"  {which} failed: {cause}", red=True)
        if len(causes) > SHOWN_CAUSES:
            terminal.line(f"  and {len(causes) - SHOWN_CAUSES} more causes", red=True)
        if alert:
            terminal.line(f"  {alert}", red=True, bold=True)
    if not run.complete:
        terminal.line(summary.INCOMPLETE, yellow=True)
