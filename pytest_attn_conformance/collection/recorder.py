"""Gathers case records from pytest's reports, wherever the cases ran, and writes the reports."""

import importlib
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from .. import reporting
from ..errors import SetupError
from ..files import require_writable, write_atomically
from ..known import failures_file
from ..known.entry import KINDS, KnownFailure
from ..planning.axes import GROUPS
from ..reporting import terminal
from ..reporting.record import CaseResult, Run, SuiteInfo, SuiteResult
from ..settings import Settings, paths

RENDERERS = {".json": "json_report", ".md": "markdown_report", ".html": "html_report"}
PAYLOAD = "attn_conformance"
"""The attribute of a test report on which a case's record travels."""


class Recorder:
    """Lives in the one process that has the terminal: under xdist, the controller."""

    def __init__(self, config: pytest.Config, settings: Settings, audit: Any) -> None:
        self._settings = settings
        self._plugins = config.pluginmanager
        self._audit = audit
        self._update = config.getoption("attn_known_failures_update")
        self._collect_only = config.getoption("collectonly")
        self._paths = paths(config, "report")
        self._suites: dict[str, SuiteInfo] = {}
        self._cases: dict[str, CaseResult] = {}
        self._running: dict[str, tuple[CaseResult, float]] = {}
        self._notes: list[str] = []
        self._run: Run | None = None

        inputs = [settings.known_failures, *paths(config, "audit_baseline")]
        for path in self._paths:
            if path.suffix.lower() not in RENDERERS:
                raise SetupError(f"--attn-report writes .json, .md or .html, not {path.name!r}")
            require_writable(path)
            if path.resolve() in [kept.resolve() for kept in inputs if kept]:
                raise SetupError(f"--attn-report would overwrite {path}, a file that you keep")
        if settings.repro:
            if settings.repro.is_file():
                raise SetupError(f"--attn-repro takes a folder, and {settings.repro} is a file")
            require_writable(settings.repro / "script.py")
        if self._update:
            if settings.known_failures is None:
                raise SetupError("--attn-known-failures-update needs --attn-known-failures=PATH")
            require_writable(settings.known_failures)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = getattr(report, PAYLOAD, {})
        if "suite" in payload:
            self._note_suite(SuiteInfo(**payload["suite"]))
            self._running[report.nodeid] = CaseResult.from_json(payload["case"]), time.monotonic()
        if report.nodeid not in self._running or (report.when != "call" and report.passed):
            return
        result, started = self._running.pop(report.nodeid)
        if "result" in payload:
            result = CaseResult.from_json(payload["result"])
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "by the host"
            result = replace(result, reason=reason.removeprefix("Skipped: "))
        elif report.when in ("setup", "call"):
            result = replace(result, outcome="failed", kinds=["raised"], message=_last_line(report))
        else:
            message = "crashed: its worker process died"
            if 0 < self._settings.timeout <= time.monotonic() - started + 0.5:
                message = f"hung: stopped after {self._settings.timeout:g} s (--attn-timeout)"
            result = replace(result, outcome="failed", kinds=["crashed"], message=message)
        self._cases[result.id] = replace(result, seconds=round(report.duration, 3))
        if "script" in payload and self._settings.repro:
            name, text = payload["script"]
            self._write(self._settings.repro / name, text, "script")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        codes = pytest.ExitCode
        if exitstatus == codes.USAGE_ERROR:
            return
        stopped = session.shouldfail or session.shouldstop or self._running
        finished = exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
        cases = sorted(self._cases.values(), key=lambda case: (GROUPS.index(case.group), case.case))
        suites = [
            SuiteResult(info, [case for case in cases if case.suite == label])
            for label, info in sorted(self._suites.items())
        ]
        audit = self._audit.result if self._audit else None
        settings = self._settings
        self._run = run = Run(
            settings.level, settings.seed, finished and not stopped, suites, audit
        )

        written = [
            self._write(path, _renderer(path.suffix.lower()).render(run), "report")
            for path in self._paths
        ]
        if self._update and settings.known_failures and cases:
            failing = [
                (c.suite, _as_known(c)) for c in sorted(cases, key=lambda c: c.id) if _listable(c)
            ]
            passing = [(c.suite, entry) for c in cases for entry in c.stale_entries]
            added = len(failing)
            dropped = failures_file.update(settings.known_failures, failing, passing)
            self._notes.append(
                f"known failures: {added} added and {dropped} dropped in {settings.known_failures}"
            )
            if run.complete and added + dropped == session.testsfailed:
                session.exitstatus = codes.OK
        empty = any(suite.checked_nothing for suite in suites)
        if session.exitstatus == codes.OK and (empty or not all(written)):
            session.exitstatus = codes.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._run and self._run.suites:
            terminal.write(terminalreporter, self._run)
        elif self._run and self._run.complete and not self._audit and not self._collect_only:
            terminalreporter.line(
                "attn-conformance: no case was selected, so none ran", yellow=True
            )
        for note in dict.fromkeys(self._notes):
            terminalreporter.line(note)

    def _note_suite(self, info: SuiteInfo) -> None:
        """xdist's controller collects nothing, so its header waits for a suite's first report."""
        if info.label not in self._suites and self._plugins.has_plugin("dsession"):
            reporter: Any = self._plugins.get_plugin("terminalreporter")
            if reporter:
                reporter.write_line(info.header)
        self._suites[info.label] = info

    def _write(self, path: Path, text: str, what: str) -> bool:
        try:
            write_atomically(path, text)
        except OSError as error:
            self._notes.append(f"ERROR: cannot write {path}: {error.strerror}")
            return False
        self._notes.append(f"{what}: {path}")
        return True


def _listable(result: CaseResult) -> bool:
    return result.outcome == "failed" and bool(result.kinds) and set(result.kinds) <= set(KINDS)


def _as_known(result: CaseResult) -> KnownFailure:
    # Without the exception's type, the entry would excuse any later exception too.
    raised = re.match(r"raised \w+", result.message)
    reason = result.cause.encode(errors="backslashreplace").decode()  # TOML has no surrogates.
    match = raised[0] if raised else ""
    return KnownFailure(case=result.case, kinds=result.kinds, reason=reason, match=match)


def _renderer(suffix: str) -> Any:
    return importlib.import_module(f"{reporting.__name__}.{RENDERERS[suffix]}")


def _last_line(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return f"error outside the implementation: {crash.message if crash else report.longreprtext}"
