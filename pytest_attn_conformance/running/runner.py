"""Runs one case of a suite against the oracle and the kernel check."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pytest

from ..backends import evidence
from ..errors import SetupError, Unsupported
from ..planning.axes import Case
from ..reporting.record import Picture
from ..settings import Settings
from . import bundles, diagnosis, judge, memory
from .isolation import collector_paused, isolated, one_blas_thread, restoring_config
from .loading import describe
from .operator import Arrays, Call, Finding, Precision
from .problem import Problem, pose
from .programs import FAULTS, Programs, Started
from .suite import Suite
from .transforms import WrongResult


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding] = ()
    unsupported: str | None = None
    ratio: float | None = None
    fused: bool | None = None
    """None if the kernel was not checked."""
    misreading: str | None = None
    pictures: list[Picture] = field(default_factory=list)

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(finding.kind for finding in self.findings))


class Runner:
    def __init__(self, suite: Suite, settings: Settings, cache_folder: Path | None = None) -> None:
        self.suite = suite
        self.settings = settings
        self.evidence = evidence.resolve(suite.backend, suite.target, settings.require)
        self._programs = Programs(suite, self.evidence, cache_folder)
        self._verdicts: dict[str, Verdict] = {}
        self._started: dict[str, tuple[Problem, Started | None]] = {}
        self._bundles: dict[str, Sequence[Case]] = {}

    def expect(self, cases: Sequence[Case]) -> None:
        """These cases will all run here, so they may be compiled together."""
        if self.evidence.target.platform == "cpu":
            arranged = bundles.arrange(self.suite, cases)
            self._bundles = {case.name: bundle for bundle in arranged for case in bundle}

    def verdict(self, case: Case, upcoming: Sequence[Case] = ()) -> Verdict:
        """`upcoming` cases are traced now, so that they compile while this one is judged."""
        try:
            verdict = self._run(case, upcoming)
        except (Unsupported, pytest.skip.Exception) as reason:
            verdict = Verdict(unsupported=str(reason) or "no reason given")
        except WrongResult as wrong:
            verdict = Verdict([Finding(*wrong.args)])
        except SetupError as error:
            verdict = Verdict([Finding("raised", str(error))])
        except FAULTS as error:
            verdict = Verdict([Finding("raised", f"raised {describe(error)}")])
        self._verdicts[case.name] = verdict
        return verdict

    def smallest_failing(self, case: Case) -> tuple[Case, Verdict]:
        """The fewest of a failed case's values that still fail in the same way."""

        def known(case: Case) -> Verdict:
            return self._verdicts.get(case.name) or self.verdict(case)

        kind = known(case).kinds[0]
        if case.has("memory"):
            return case, known(case)
        smallest = diagnosis.reduce(
            case, self.suite.space, self.suite.plan.cases, lambda c: kind in known(c).kinds
        )
        return smallest, known(smallest)

    def pose(self, case: Case) -> Problem:
        suite = self.suite
        return pose(suite.operator, suite.declaration, case, suite.sizes(case), self.settings.seed)

    def precision(self, case: Case) -> Precision:
        matmul = judge.TF32 if "tf32" in self.suite.declaration.loose else judge.FLOAT32
        if case["dtype"] == "float32":
            # What an accelerator's float32 matmul rounds its operands to, by default.
            on_device = {"gpu": judge.TF32, "tpu": judge.BFLOAT16}
            matmul = on_device.get(evidence.attached_platform(), matmul)
        return judge.precision(case["dtype"], matmul)

    def release(self) -> None:
        self._programs.release()
        self._started.clear()

    @contextmanager
    def _inside(self) -> Iterator[None]:
        with restoring_config(), isolated(), self.evidence.active():
            yield

    @one_blas_thread()
    @collector_paused()
    def _run(self, case: Case, upcoming: Sequence[Case]) -> Verdict:
        suite, programs = self.suite, self._programs
        if case.has("memory"):
            with self._inside():
                return Verdict(memory.check(suite, case, programs, self.evidence))

        self._start_bundle(case)
        problem, started = self._started.pop(case.name, None) or (self.pose(case), None)
        check, eager = suite.promises(case), case.has("eager")
        if check or not eager:
            program, executable = started or self._start(case, problem)
        for later in upcoming:
            self._start_early(later)

        def compiled(problem: Problem) -> Any:
            return executable(*programs.arguments(problem))

        def uncompiled(problem: Problem) -> Any:
            return programs.eagerly(problem)

        def values(problem: Problem) -> Any:
            with self._inside():
                return jax.tree.map(np.asarray, (uncompiled if eager else compiled)(problem))

        problem, findings = self._observed(problem, values)
        expected = problem.expected(self.precision(case))
        outputs = values(problem)
        judged = judge.judge(outputs, expected, problem.letters, suite.operator.sequence_letters)
        findings += judged.findings

        fused = None
        if check and program:
            with self._inside():
                report = program.check(
                    lambda: compiled(problem),
                    {"the plain call": lambda o: o[0], "the differentiated call": lambda o: o[1]},
                    {"the gradients": lambda o: o[2]},
                    eager=(lambda: uncompiled(problem)) if eager else None,
                    args=programs.arguments(problem),
                )
            fused = report.ok
            findings += [] if fused else [Finding("fell-back", report.explanation)]

        misreading = None
        if judged.findings and self.settings.diagnose:
            misreading = diagnosis.explain(problem, outputs, expected, self.precision(case))
        return Verdict(findings, None, judged.ratio, fused, misreading, judged.pictures)

    def _observed(
        self, problem: Problem, values: Callable[[Problem], Any]
    ) -> tuple[Problem, list[Finding]]:
        if self.suite.operator.observe is None:
            return problem, []

        def run(calls: Sequence[Call]) -> list[Arrays]:
            return problem.unstacked(values(replace(problem, calls=calls))[0])

        calls, findings = self.suite.operator.observe(problem.calls, run)
        return replace(problem, calls=calls), findings

    def _start(self, case: Case, problem: Problem) -> Started:
        with self._inside():
            return self._programs.start(problem, self.suite.promises(case), case.group != "pairs")

    def _start_bundle(self, case: Case) -> None:
        if members := self._bundles.get(case.name):
            problems = {member.name: self.pose(member) for member in members}
            with self._inside():
                started = self._programs.start_together(problems.values())
            for name, problem in problems.items():
                del self._bundles[name]
                self._started[name] = problem, started.get(problem.signature)

    def _start_early(self, case: Case) -> None:
        self._start_bundle(case)
        if case.name in self._started or case.has("memory|eager"):
            return
        problem, started = self.pose(case), None
        # A failure here belongs to that case, which will meet it again in its own turn.
        with suppress(*FAULTS):
            started = self._start(case, problem)
        self._started[case.name] = problem, started
