"""Gathers case records from pytest's reports, wherever the cases ran, and writes the reports."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, replace
from typing import Any

import pytest

from ..core.record import CaseResult, Run, SuiteInfo, SuiteResult
from ..core.settings import Settings
from ..library import early_exit
from ..library.outputs import Finished, Outputs
from ..registry import ID_PREFIX
from ..report import failure, terminal
from ..testcount.ini import option, paths
from . import host
from .causes import OnceEach
from .settings import timeout

PAYLOAD = "attn_conformance"
"""The attribute of a test report on which a case's record travels."""
_ONLY_SHOWING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")


class Recorder:
    """Lives in the one process that has the terminal: under xdist, the controller."""

    def __init__(self, config: pytest.Config, settings: Settings, audit: Any) -> None:
        self._settings = settings
        self._plugins = config.pluginmanager
        self._audit = audit
        self._collect_only = config.getoption("collectonly")
        counts_only = bool(audit and audit.only_counts)
        self._dry = counts_only or any(config.getoption(name, None) for name in _ONLY_SHOWING)
        self._shard = bool(config.getoption("splits", None))
        written = replace(settings, report=()) if counts_only else settings
        self._outputs = Outputs(written, kept=paths(config, "audit_baseline"))
        self._timeout = timeout(config)
        self._timeout_given = bool(option(config, "timeout") and self._timeout)
        self._suites: dict[str, SuiteInfo] = {}
        self._cases: dict[str, CaseResult] = {}
        self._running: dict[str, tuple[CaseResult, float]] = {}
        self._found: dict[str, tuple[CaseResult, pytest.TestReport]] = {}
        """The failures of those, which are not yet explained."""
        self._selected: set[str] = set()
        self._guard = ExitStack()
        config.add_cleanup(self._guard.close)
        self._uncollected = False
        self._run: Run | None = None
        self._plugins.register(OnceEach(lambda: self._run), "attn-causes")

    def pytest_sessionstart(self) -> None:
        """Whatever ends the run from here on, its status and its reports say that it did."""
        if not self._dry:
            self._guard.enter_context(early_exit.guarded(self._early_exit))
            self._outputs.begin()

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
        payload, id = getattr(report, PAYLOAD, {}), report.nodeid
        if "suite" in payload:
            self._note_suite(info := SuiteInfo(**payload["suite"]))
            self._outputs.retire(info.label, payload["retired"])
            self._running.setdefault(id, (CaseResult.from_json(payload["case"]), time.monotonic()))
        if "found" in payload:
            self._note_failure(report, CaseResult.from_json(payload["found"]), payload["slow"])
        if id in self._running and (report.when == "call" or not report.passed):
            pending, started = self._running.pop(id)
            found = self._found.pop(id, None)
            if "finished" in payload:
                finished = Finished.from_json(payload["finished"])
            else:
                late = self._timeout <= time.monotonic() - started + 0.5
                result = host.undecided(pending, report, self._timeout * late)
                finished = Finished(host.after(found[0], result) if found else result)
            self._cases[id] = replace(finished.result, seconds=round(report.duration, 3))
            self._outputs.add(finished)
        if id in self._cases:
            self._cases[id] = host.as_it_ended(self._cases[id], report)

    def _note_failure(self, report: pytest.TestReport, result: CaseResult, slow: bool) -> None:
        """A suite's first is shown at once, and so is each that an interpreter has to explain."""
        known = (*self._cases.values(), *(result for result, _ in self._found.values()))
        first = not any(c.suite == result.suite and c.outcome == "failed" for c in known)
        self._found[report.nodeid] = result, report
        reporter: Any = self._plugins.get_plugin("terminalreporter")
        capture: Any = self._plugins.get_plugin("capturemanager")
        if reporter and (first or slow):
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                reporter.write_line(f"\n{failure.in_short(result)}", red=True)
                reporter.flush()

    def pytest_keyboard_interrupt(self) -> None:
        """A test that had found a failure ends with it."""
        for id, (result, early) in list(self._found.items()):
            text = failure.text(result, self._suites[result.suite].evidence_of(result))
            report = pytest.TestReport(id, early.location, {}, "failed", text, "call")
            setattr(report, PAYLOAD, {"finished": asdict(Finished(result))})
            vars(report).update({"node": early.node} if hasattr(early, "node") else {})  # xdist's
            self._plugins.hook.pytest_runtest_logreport(report=report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        codes = pytest.ExitCode
        if exitstatus == codes.USAGE_ERROR:
            return
        unrun = self._running or self._selected - self._cases.keys()
        lost = self._uncollected and not self._selected
        stopped = session.shouldfail or session.shouldstop or unrun or lost
        finished = exitstatus in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED)
        suites = [
            SuiteResult(info, [c for c in self._cases.values() if c.suite == label], self._shard)
            for label, info in sorted(self._suites.items())
        ]
        audit = self._audit.result if self._audit else None
        level, seed = self._settings.level, self._settings.seed
        self._run = run = Run(level, seed, finished and not stopped, suites, audit)
        self._outputs.finish(run, self._dry)

        # A failure that is accounted for ends as an xfail in its own test. So pytest's status
        # holds every other failure, the host's and its plugins' too, and is never lowered.
        if self._outputs.interrupted or not (run.complete or self._dry or session.exitstatus):
            session.exitstatus = codes.INTERRUPTED
        elif not session.exitstatus and (run.red or not self._outputs.written):
            session.exitstatus = codes.TESTS_FAILED
        if not session.exitstatus:
            self._guard.close()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._run and self._run.suites:
            terminalreporter.section(terminal.title(self._run))
            for line, style in terminal.lines(self._run):
                terminalreporter.line(line, **dict.fromkeys(style.split(), True))
        elif self._run and self._run.complete and not self._audit and not self._collect_only:
            terminalreporter.line(
                "attn-conformance: no case was selected, so none ran", yellow=True
            )
        if self._cases and self._timeout_given and not self._plugins.has_plugin("dsession"):
            terminalreporter.line("attn-conformance: attn_timeout has no effect without -n")
        for note in dict.fromkeys(self._outputs.notes):
            terminalreporter.line(note, red=note.startswith("ERROR"))

    def _note_suite(self, info: SuiteInfo) -> None:
        """xdist's controller collects nothing, so its header waits for a suite's first report."""
        if info.label not in self._suites and self._plugins.has_plugin("dsession"):
            reporter: Any = self._plugins.get_plugin("terminalreporter")
            if reporter:
                reporter.write_line(info.header)
        self._suites[info.label] = info
