"""A suite and its cases as ordinary pytest nodes."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from ..checking.checker import Checker
from ..known.entry import KnownFailure
from ..planning.axes import Case
from ..registry import ID_PREFIX, Registration
from ..reporting import outcome
from ..reporting.record import SuiteInfo
from ..settings import Settings
from . import repro


@dataclass(frozen=True)
class Subject:
    """One implementation under test, ready to run."""

    registration: Registration
    spec: str
    folders: Sequence[Path]
    checker: Checker
    known: Sequence[KnownFailure]

    @cached_property
    def info(self) -> SuiteInfo:
        return outcome.suite_info(self.checker, self.known)


class SuiteCollector(pytest.Collector):
    """Its id is virtual and its path the root: with its own path, `--lf` loses its failures."""

    subject: Subject

    @classmethod
    def of(cls, session: pytest.Session, subject: Subject) -> "SuiteCollector":
        label = subject.checker.suite.label
        collector = cls.from_parent(
            session, name=label, nodeid=ID_PREFIX + label, path=session.config.rootpath
        )
        collector.subject = subject
        return collector

    def collect(self) -> Iterator["CaseItem"]:
        for case in self.subject.checker.suite.plan.cases:
            item = CaseItem.from_parent(self, name=case.id, callobj=_placeholder())
            item.subject, item.case, item.attn_axes = self.subject, case, dict(case.values)
            item.add_marker("attn_conformance")
            item.add_marker(f"attn_{case.group}")
            # A library's warning is no conformance failure, whatever the host makes of its own.
            item.add_marker(pytest.mark.filterwarnings("default"))
            yield item


class _IdFromText(pytest.Item):
    """From pytest 9.2 an id has parts, and `--lf` finds only those that parse back from its text.

    Function takes no id, so this class gives one from behind it in the order of resolution.
    """

    def __init__(self, name: str, parent: pytest.Collector, **kwargs: Any) -> None:
        super().__init__(name, parent, **{**kwargs, "nodeid": f"{parent.nodeid}::{name}"})


class CaseItem(pytest.Function, _IdFromText):
    """A Function, so that the host's autouse fixtures apply to it."""

    subject: Subject
    case: Case
    attn_axes: dict[str, str]
    payload: dict[str, Any]

    def reportinfo(self) -> tuple[Path, int, str]:
        return (
            self.config.rootpath / self.nodeid.partition("::")[0],
            0,
            self.nodeid.removeprefix(ID_PREFIX),
        )

    def opening_payload(self) -> dict[str, Any]:
        """Sent before the case runs, so that it is named even if it takes its process down."""
        checker = self.subject.checker
        pending = replace(outcome.pending(checker.suite.label, self.case), again=self._again())
        return {"suite": asdict(self.subject.info), "case": asdict(pending)}

    def runtest(self) -> None:
        subject, checker = self.subject, self.subject.checker
        result, smallest = outcome.conclude(checker, self.case, subject.known)
        result = replace(result, again=self._again())
        self.payload = {"result": asdict(result)}
        self.user_properties += [
            ("attn_group", result.group),
            ("attn_evidence", checker.evidence.level),
        ]
        if result.ratio is not None:
            self.user_properties.append(("attn_error_ratio", result.ratio))

        if result.outcome == "passed":
            return
        if result.outcome == "unsupported":
            raise pytest.skip.Exception(f"unsupported: {result.reason}", _use_item_location=True)
        if result.outcome == "known-failure":
            pytest.xfail(result.reason or "")
        text = result.failure_text(checker.evidence.description)
        if repro.can_reproduce(result.kinds, smallest):
            if checker.settings.repro:
                self.payload["script"] = repro.write(
                    subject.registration, subject.spec, subject.folders, checker, smallest
                )
            else:
                text += "\nfor a standalone script, add --attn-repro=DIR"
        pytest.fail(text, pytrace=False)

    def _again(self) -> str:
        settings, default = self.subject.checker.settings, Settings()
        flags = [f"{self.subject.registration.flag}={self.subject.spec}", "--attn-only"]
        for name in ("level", "seed", "backend", "target", "require"):
            if getattr(settings, name) != getattr(default, name):
                flags.append(f"--attn-{name}={getattr(settings, name)}")
        if known_failures := self.config.getoption("attn_known_failures"):
            flags.append(f"--attn-known-failures={known_failures}")
        flags += ["--runxfail"] * settings.ignore_known_failures
        return shlex.join(["pytest", *flags, self.nodeid])


def _placeholder() -> Any:
    """A function for each item, because plugins keep marks and state on an item's function."""

    def conformance_case() -> None:
        raise NotImplementedError("CaseItem.runtest runs the case")

    return conformance_case
