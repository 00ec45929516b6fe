"""The summary of a run, as lines for a terminal."""

from collections.abc import Iterator

from ..core.record import Run
from . import summary

SHOWN_CAUSES = 12


def title(run: Run) -> str:
    return f"attn-conformance: {summary.headline(run)}"


def lines(run: Run) -> Iterator[tuple[str, str]]:
    """Each with its style, such as "bold red"."""
    for suite in run.suites:
        alert, causes = summary.alert(suite), list(suite.causes.items())
        colour = "red" if causes or alert else "green"
        yield f"{suite.info.label}: {summary.counts(suite.cases)}", f"bold {colour}"
        for line in (*summary.facts(suite), *summary.reasons(suite)):
            yield f"  {line}", ""
        for cause, cases in causes[:SHOWN_CAUSES]:
            which = cases[0].case if len(cases) == 1 and not cases[0].reduced else len(cases)
            yield f"  {which} failed: {cause}", "red"
        if len(causes) > SHOWN_CAUSES:
            yield f"  and {len(causes) - SHOWN_CAUSES} more causes", "red"
        if alert:
            yield f"  {alert}", "bold red"
    if not run.complete:
        yield summary.INCOMPLETE, "yellow"
