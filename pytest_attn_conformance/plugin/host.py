"""The result of a case that pytest, or the host's own set-up, ended or overruled."""

from dataclasses import replace

import pytest

from ..core.findings import CRASHED, HOST_ERROR
from ..core.record import CaseResult


def as_it_ended(result: CaseResult, report: pytest.TestReport) -> CaseResult:
    """For a case whose result was decided: only a mark or a failing teardown changes that."""
    if report.when == "teardown" and report.failed and result.outcome != "failed":
        return _with_host_error(result, report)
    if report.when == "call" and report.skipped and result.outcome == "failed":
        reason = getattr(report, "wasxfail", "") or "a mark or hook of yours excuses it"
        return replace(result, outcome="known-failure", reason=reason)
    return result


def undecided(pending: CaseResult, report: pytest.TestReport, hung_after: float) -> CaseResult:
    """`hung_after` is the timeout in seconds, if the case has reached it."""
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "by the host"
        return replace(pending, reason=reason.removeprefix("Skipped: "))
    if report.when in ("setup", "call"):
        return _with_host_error(pending, report)
    message = "crashed: its worker process died"
    if hung_after:
        message = f"hung: stopped after {hung_after:g} s (--attn-timeout)"
    return replace(pending, outcome="failed", kinds=[CRASHED], message=message)


def after(found: CaseResult, ended: CaseResult) -> CaseResult:
    """A failure stands, whatever ended its test before it was explained."""
    message = "\n".join(filter(None, [found.message, ended.message]))
    return replace(found, kinds=[*found.kinds, *ended.kinds], message=message)


def _with_host_error(result: CaseResult, report: pytest.TestReport) -> CaseResult:
    crash = getattr(report.longrepr, "reprcrash", None)
    what = "it was stopped from outside" if report.when == "call" else f"its {report.when} failed"
    message = f"{what}: {crash.message if crash else report.longreprtext}"
    return replace(result, outcome="failed", kinds=[HOST_ERROR], message=message, reason=None)
