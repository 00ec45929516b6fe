"""Gathers case records from pytest's reports, wherever the cases ran, and writes the reports."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from ..core.findings import CRASHED, HOST_ERROR
from ..core.known import failures_file
from ..core.known.entry import KnownFailure
from ..core.record import CaseResult, Run, SuiteInfo, SuiteResult
from ..core.settings import Settings, option, paths
from ..errors import SetupError
from ..files import require_writable, write_atomically
from ..library import early_exit
from ..planning.axes import GROUPS
from ..registry import ID_PREFIX
from ..report import terminal
from ..report.files import ReportFile
from . import exit_status

PAYLOAD = "attn_conformance"
"""The attribute of a test report on which a case's record travels."""
_ONLY_SHOWING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")


class Recorder:
    """Lives in the one process that has the terminal: under xdist, the controller."""

    def __init__(self, config: pytest.Config, settings: Settings, audit: Any) -> None:
        self._settings = settings
        self._plugins = config.pluginmanager
        self._audit = audit
        self._update = self._settings.updating
        self._collect_only = config.getoption("collectonly")
        counts_only = bool(audit and audit.only_counts)
        self._dry = counts_only or any(config.getoption(name, None) for name in _ONLY_SHOWING)
        self._shard = bool(config.getoption("splits", None))
        self._reports = (
            [] if counts_only else list(map(ReportFile, dict.fromkeys(paths(config, "report"))))
        )
        self._suites: dict[str, SuiteInfo] = {}
        self._cases: dict[str, CaseResult] = {}
        self._running: dict[str, tuple[CaseResult, float]] = {}
        self._selected: set[str] = set()
        self._entries: dict[str, list[KnownFailure]] = {}
        self._guard = ExitStack()
        config.add_cleanup(self._guard.close)
        self._notes: list[str] = []
        self._files_written = True
        self._interrupted = self._uncollected = False
        self._run: Run | None = None

        inputs = [settings.known_failures, *paths(config, "audit_baseline")]
        for path in (report.path for report in self._reports):
            if path.resolve() in [kept.resolve() for kept in inputs if kept]:
                raise SetupError(f"--attn-report would overwrite {path}, a file that you keep")
        if settings.repro:
            if settings.repro.is_file():
                raise SetupError(f"--attn-repro takes a folder, and {settings.repro} is a file")
            require_writable(settings.repro / "script.py")
        if self._update:
            if settings.known_failures is None:
                raise SetupError("--attn-known-failures-update needs --attn-known-failures=PATH")
            if settings.input:
                raise SetupError(
                    "--attn-known-failures-update needs every input: drop --attn-input"
                )
            if not find_spec("tomlkit"):
                raise SetupError("--attn-known-failures-update needs the package tomlkit")
            require_writable(settings.known_failures)
        self._timeout_given = bool(option(config, "timeout") and settings.timeout)

    def pytest_sessionstart(self) -> None:
        """Whatever ends the run from here on, its status and its reports say that it did."""
        if self._dry:
            return
        self._guard.enter_context(early_exit.guarded(self._early_exit))
        unfinished = Run(self._settings.level, self._settings.seed, False, [])
        for report in self._reports:
            with self._writing(report.path):
                report.begin(unfinished)

    def _early_exit(self) -> str:
        during = "".join(f" during {id}" for id in self._running)
        return f"attn-conformance: something called exit(){during}, so the run is incomplete"

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Iterable[str]) -> None:
        if not (self._dry or self._audit):  # An audit only collects.
            self._selected.update(id for id in ids if id.startswith(ID_PREFIX))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._uncollected |= report.failed

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        self._uncollected |= bool(error)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload = getattr(report, PAYLOAD, {})
        if "suite" in payload:
            self._note_suite(SuiteInfo(**payload["suite"]))
            self._running[report.nodeid] = CaseResult.from_json(payload["case"]), time.monotonic()
        elif report.when == "teardown" and report.failed and report.nodeid in self._cases:
            result = self._cases[report.nodeid]
            if result.outcome != "failed":
                self._cases[report.nodeid] = _with_host_error(result, report)
        if report.nodeid not in self._running or (report.when != "call" and report.passed):
            return
        result, started = self._running.pop(report.nodeid)
        if "result" in payload:
            result = CaseResult.from_json(payload["result"])
            if result.outcome == "failed" and report.skipped:
                reason = getattr(report, "wasxfail", "") or "a mark or hook of yours excuses it"
                result = replace(result, outcome="known-failure", reason=reason)
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "by the host"
            result = replace(result, reason=reason.removeprefix("Skipped: "))
        elif report.when in ("setup", "call"):
            result = _with_host_error(result, report)
        else:
            message = "crashed: its worker process died"
            if 0 < self._settings.timeout <= time.monotonic() - started + 0.5:
                message = f"hung: stopped after {self._settings.timeout:g} s (--attn-timeout)"
            result = replace(result, outcome="failed", kinds=[CRASHED], message=message)
        self._cases[report.nodeid] = replace(result, seconds=round(report.duration, 3))
        # A plugin may run a test again, and the last run counts.
        self._entries.pop(report.nodeid, None)
        if "entries" in payload:
            self._entries[report.nodeid] = [KnownFailure(**entry) for entry in payload["entries"]]
        if "script" in payload and self._settings.repro:
            name, text = payload["script"]
            with self._writing(path := self._settings.repro / name):
                write_atomically(path, text)
                self._notes.append(f"script: {path}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        codes = pytest.ExitCode
        if exitstatus == codes.USAGE_ERROR:
            return
        unrun = self._running or self._selected - self._cases.keys()
        lost = self._uncollected and not self._selected
        stopped = session.shouldfail or session.shouldstop or unrun or lost
        finished = exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
        cases = sorted(self._cases.values(), key=lambda case: (GROUPS.index(case.group), case.case))
        suites = [
            SuiteResult(info, [case for case in cases if case.suite == label], self._shard)
            for label, info in sorted(self._suites.items())
        ]
        audit = self._audit.result if self._audit else None
        settings = self._settings
        self._run = run = Run(
            settings.level, settings.seed, finished and not stopped, suites, audit
        )

        if self._update and settings.known_failures and cases:
            self._update_file(settings.known_failures)
        for report in self._reports:
            with self._writing(report.path):
                self._write_report(report, run)
        ended_early = not (run.complete or self._dry or session.exitstatus)
        status = codes.INTERRUPTED if self._interrupted or ended_early else session.exitstatus
        session.exitstatus = exit_status.decide(status, run, self._files_written)
        if not session.exitstatus:
            self._guard.close()

    def _write_report(self, report: ReportFile, run: Run) -> None:
        """A run that was never to hold a case leaves the last report as it found it."""
        if report.is_earlier and not (self._cases or run.audit) and (run.complete or self._dry):
            report.put_back()
            self._notes.append(f"no case ran, so {report.path} is left from an earlier run")
        else:
            report.write(run)
            self._notes.append(f"report: {report.path}")

    def _update_file(self, path: Path) -> None:
        cases = self._cases
        listed = {(cases[id].suite, cases[id].case): e for id, e in sorted(self._entries.items())}
        with self._writing(path):
            added, dropped = failures_file.update(path, listed)
            self._notes.append(f"known failures: {added} added and {dropped} dropped in {path}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._run and self._run.suites:
            terminal.write(terminalreporter, self._run)
        elif self._run and self._run.complete and not self._audit and not self._collect_only:
            terminalreporter.line(
                "attn-conformance: no case was selected, so none ran", yellow=True
            )
        if self._cases and self._timeout_given and not self._plugins.has_plugin("dsession"):
            terminalreporter.line("attn-conformance: attn_timeout has no effect without -n")
        for note in dict.fromkeys(self._notes):
            terminalreporter.line(note, red=note.startswith("ERROR"))

    def _note_suite(self, info: SuiteInfo) -> None:
        """xdist's controller collects nothing, so its header waits for a suite's first report."""
        if info.label not in self._suites and self._plugins.has_plugin("dsession"):
            reporter: Any = self._plugins.get_plugin("terminalreporter")
            if reporter:
                reporter.write_line(info.header)
        self._suites[info.label] = info

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        """pytest shows whatever is raised this late as an error of its own."""
        try:
            yield
        except (OSError, SetupError, KeyboardInterrupt) as error:
            why = getattr(error, "strerror", None) or str(error) or "interrupted"
            self._notes.append(f"ERROR: cannot write {path}: {why}")
            self._files_written = False
            if isinstance(error, KeyboardInterrupt):
                if self._run is None:
                    raise  # Tests are still running, and pytest stops them.
                self._interrupted = True


def _with_host_error(result: CaseResult, report: pytest.TestReport) -> CaseResult:
    crash = getattr(report.longrepr, "reprcrash", None)
    what = "it was stopped from outside" if report.when == "call" else f"its {report.when} failed"
    message = f"{what}: {crash.message if crash else report.longreprtext}"
    return replace(result, outcome="failed", kinds=[HOST_ERROR], message=message, reason=None)
