"""One implementation under test, and the body of each of its tests."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from types import TracebackType
from typing import Any

import pytest

from ..core.record import CaseResult
from ..frames import own_frames
from ..library import repro
from ..library.runner import Runner
from ..planning.calls import Pace
from ..report import failure
from ..targets import LOWERED
from .recorder import PAYLOAD
from .settings import command


@dataclass
class Subject:
    runner: Runner
    flag: str
    """The one that names it, with its value."""
    _fixture_parameters: object = None

    def opening_payload(self, item: Any) -> dict[str, Any]:
        """Sent before the case runs, so that it is named even if it takes its process down."""
        runner = self.runner
        again = command(item, self.flag, runner.settings)
        pending = replace(runner.pending(item.case, item.name), again=again)
        return {"suite": asdict(runner.info), "case": asdict(pending), "retired": runner.retired}

    def _announce(self, item: Any, result: CaseResult) -> None:
        """A test has only one verdict, so this travels as one more report of a good set-up."""
        report = pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "setup")
        slow = self.runner.suite.interpreted or self.runner.checker.pace is Pace.INTERPRETED
        setattr(
            report, PAYLOAD, {**self.opening_payload(item), "found": asdict(result), "slow": slow}
        )
        item.ihook.pytest_runtest_logreport(report=report)

    def run(self, item: Any) -> None:
        """Check the item's case, leave its record in `item.payload`, and end as a test does."""
        runner = self.runner
        if item.fixture_parameters != self._fixture_parameters:
            # What was traced under other fixtures may be another function.
            self._fixture_parameters = item.fixture_parameters
            runner.checker.forget()
        again = partial(command, item, self.flag, runner.settings)
        finished = runner.run(item.case, item.name, again, partial(self._announce, item))
        result, item.payload = finished.result, {"finished": asdict(finished)}
        item.user_properties += [
            ("attn_group", result.group),
            ("attn_evidence", LOWERED if result.lowered else runner.info.evidence),
        ]
        if result.ratio is not None:
            item.user_properties.append(("attn_error_ratio", result.ratio))

        if result.outcome == "unsupported":
            reason = f"unsupported: {result.reason}" + "; it only lowers" * result.lowered
            raise pytest.skip.Exception(reason, _use_item_location=True)
        if result.outcome == "skipped":
            raise pytest.skip.Exception(result.reason or "", _use_item_location=True)
        if result.outcome == "known-failure":
            raise pytest.xfail.Exception(result.reason, pytrace=False)
        if result.outcome == "failed":
            text = failure.text(result, runner.info.evidence_of(result))
            if runner.spec and repro.can_reproduce(result) and not finished.script:
                text += "\nfor a standalone script, add --attn-repro=DIR"
            failed, runner.error = _failure(text, runner.error), None
            __tracebackhide__ = failed.pytrace
            raise failed


def _failure(text: str, error: BaseException | None) -> Any:
    """With the function's own frames, so that `--tb`, `-l` and `--pdb` show them."""
    frames = None
    for entry in reversed(own_frames(error) if error else []):
        frames = TracebackType(frames, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    failed = pytest.fail.Exception(text, pytrace=frames is not None)
    if error and frames:
        failed.__cause__ = error.__cause__
    return failed.with_traceback(frames)
