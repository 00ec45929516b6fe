"""Has pytest's terminal show each cause of failure in full once, and name the other cases."""

from collections.abc import Callable, Generator
from copy import copy
from typing import Any

import pytest

from ..core.record import Run
from ..report import failure


class OnceEach:
    """pytest prints its failures before other plugins' summaries, and its short list after them."""

    def __init__(self, run: Callable[[], Run | None]) -> None:
        self._run = run
        self._listed: list[pytest.TestReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        run, stats = self._run(), terminalreporter.stats
        if not (run and "failed" in stats):
            return (yield)
        causes = [cases for suite in run.suites for cases in suite.causes.values()]
        first = {case.id: cases for cases in causes for case in cases}
        every, in_full, self._listed = stats["failed"], [], []
        for report in every:
            cases = first.get(report.nodeid) if report.when == "call" else None
            if not cases or len(cases) == 1:
                in_full.append(report)
            elif report.nodeid == cases[0].id:
                in_full.append(shown := copy(report))
                shown.sections = [("same cause", failure.others(cases[1:])), *report.sections]
            else:
                report = copy(report)
                report.longrepr = f"as {cases[0].case}"
            self._listed.append(report)
        stats["failed"] = in_full
        try:
            return (yield)
        finally:
            stats["failed"] = every

    @pytest.hookimpl(tryfirst=True, specname="pytest_terminal_summary")
    def pytest_list_them_all(self, terminalreporter: Any) -> None:
        if self._listed:
            terminalreporter.stats["failed"] = self._listed
