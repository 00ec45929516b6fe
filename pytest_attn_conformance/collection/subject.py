"""One implementation under test, and the body of each of its tests."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from ..checking.checker import Checker
from ..known.entry import KINDS, KnownFailure
from ..registry import Registration
from ..reporting import excuses, outcome
from ..reporting.record import CaseResult, SuiteInfo
from ..settings import Settings
from ..targets import LOWERED
from . import repro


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
        result, smallest = outcome.conclude(checker, item.case, self.known, item.name)
        result = replace(result, again=self._again(item, result.input))
        text, item.payload = result.failure_text(self.info.evidence_of(result)), {}
        if result.outcome == "failed" and repro.can_reproduce(result.kinds, smallest):
            if checker.settings.repro:
                item.payload["script"] = repro.write(
                    self.registration, self.spec, self.folders, checker, smallest
                )
            else:
                text += "\nfor a standalone script, add --attn-repro=DIR"
        if result.outcome == "failed" and checker.settings.updating:
            result = self._after_the_update(item, result)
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
            pytest.fail(text, pytrace=False)

    def _after_the_update(self, item: Any, result: CaseResult) -> CaseResult:
        """The failed case as it will end once the known-failure file is updated."""
        if set(result.kinds) <= set(KINDS):
            item.payload["entry"] = _entry(result)
            if self.checker.settings.ignore_known_failures:
                return result
            excused = {failed["input"]: result.cause for failed in result.failed_inputs}
            result = replace(
                result, failed_inputs=[], excused_inputs=result.excused_inputs | excused
            )
            if outcome.passes(self.checker, item.case, result):
                return replace(result, outcome="passed", kinds=[], message="", ratio=None)
            return replace(result, outcome="known-failure", reason=result.cause)
        kept = [entry for entry in self.known if not entry.is_dropped_by(item.name)]
        left = excuses.expecting_failure(self.checker, item.case, kept, item.name)
        if result.stale_entries and not any(e.describe() in result.stale_entries for e in left):
            reason = "no longer a known failure"
            return replace(result, outcome="passed", kinds=[], message="", reason=reason)
        return result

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


def _entry(result: CaseResult) -> dict[str, Any]:
    """The narrowest known failure that excuses all of a failed case's inputs."""
    failed = result.failed_inputs
    # Without the exception's type, the entry would excuse any later exception too.
    raised = {found[0] if (found := re.match(r"raised \w+", f["message"])) else "" for f in failed}
    some_hard_inputs = result.input and not result.thresholds
    return {
        "case": result.case,
        "inputs": [f["input"] for f in failed] if some_hard_inputs else [],
        "kinds": list(dict.fromkeys(kind for f in failed for kind in f["kinds"])),
        "reason": result.cause,
        "match": raised.pop() if len(raised) == 1 else "",
    }
