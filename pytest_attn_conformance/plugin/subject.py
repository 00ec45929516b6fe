"""One implementation under test, and the body of each of its tests."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from ..core import listing, outcome
from ..core.checker import Checker
from ..core.examination import Examination, examine
from ..core.excuses import Excuses
from ..core.known.entry import KINDS, KnownFailure
from ..core.record import CaseResult, SuiteInfo
from ..core.settings import Settings
from ..library import repro
from ..registry import Registration
from ..targets import LOWERED


@dataclass
class Subject:
    registration: Registration
    spec: str
    folders: Sequence[Path]
    checker: Checker
    known: Sequence[KnownFailure]
    tests: list[str] = field(default_factory=list)
    """The names of its items, once they are collected."""
    _fixture_parameters: object = None

    @cached_property
    def info(self) -> SuiteInfo:
        return outcome.suite_info(self.checker, self.known, self.tests)

    def opening_payload(self, item: Any) -> dict[str, Any]:
        """Sent before the case runs, so that it is named even if it takes its process down."""
        pending = outcome.pending(self.checker.suite.label, item.case, item.name)
        return {
            "suite": asdict(self.info),
            "case": asdict(replace(pending, again=self._again(item))),
        }

    def run(self, item: Any) -> None:
        """Check the item's case, leave its record in `item.payload`, and end as a test does."""
        checker = self.checker
        if item.fixture_parameters != self._fixture_parameters:
            # What was traced under other fixtures may be another function.
            self._fixture_parameters = item.fixture_parameters
            checker.forget()
        excuses = Excuses(checker, self.known, item.case, item.name)
        examined, item.payload, advice = examine(checker, item.case), {}, ""
        result, smallest = outcome.decide(excuses, examined)
        if result.outcome == "failed" and repro.can_reproduce(result.kinds, smallest):
            if checker.settings.repro:
                item.payload["script"] = repro.write(
                    self.registration, self.spec, self.folders, checker, smallest
                )
            else:
                advice = "\nfor a standalone script, add --attn-repro=DIR"
        if checker.settings.updating:
            result = _after_the_update(item.payload, excuses, examined, result)
        result = replace(result, again=self._again(item, result.input))
        item.payload["result"] = asdict(result)
        item.user_properties += [
            ("attn_group", result.group),
            ("attn_evidence", LOWERED if result.lowered else checker.evidence.level),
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
            pytest.fail(result.failure_text(self.info.evidence_of(result)) + advice, pytrace=False)

    def _again(self, item: pytest.Item, failing_input: str | None = None) -> str:
        settings, default = self.checker.settings, Settings()
        flags = [f"{self.registration.flag}={self.spec}", "--attn-only"]
        names = ("level", "seed", "framework", "backend", "target", "require", "devices")
        for name in (*names, "memory_limit"):
            if getattr(settings, name) != getattr(default, name):
                flags.append(f"--attn-{name.replace('_', '-')}={getattr(settings, name)}")
        if only := failing_input or settings.input:
            flags.append(f"--attn-input={only}")
        for name in ("known-failures", "folder"):
            if given := item.config.getoption(f"--attn-{name}"):
                flags.append(f"--attn-{name}={given}")
        flags += ["--attn-forward-only"] * settings.forward_only
        flags += ["--runxfail"] * settings.ignore_known_failures
        return shlex.join(["pytest", *flags, item.nodeid])


def _after_the_update(
    payload: dict[str, Any], excuses: Excuses, examined: Examination, result: CaseResult
) -> CaseResult:
    """The case as it will end once the file has the entries that this leaves in the payload."""
    if any(kind not in KINDS for _, verdict in examined.runs for kind in verdict.kinds):
        return result
    entries = listing.entries(excuses, examined, result.cause if result.kinds else "")
    payload["entries"] = [asdict(entry) for entry in entries]
    if excuses.checker.settings.ignore_known_failures:
        return result
    after, _ = outcome.decide(excuses.with_own(entries), examined)
    if result.stale_entries and after.outcome == "passed":
        return replace(after, reason="no longer a known failure")
    return after
