"""Runs one case of a suite against the oracle and the kernel check."""

from collections.abc import Callable, Sequence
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
from . import diagnosis, judge, memory
from .economy import collector_paused, one_blas_thread, return_free_memory, with_stack_room
from .loading import describe
from .operator import Arrays, Call, Finding
from .preparation import Preparation
from .problem import Problem
from .programs import FAULTS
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
        self._preparation = preparation = Preparation(
            suite, self.evidence, settings.seed, cache_folder
        )
        self.pose, self.precision = preparation.pose, preparation.precision
        self.expect, self.release = preparation.expect, preparation.release
        self._verdicts: dict[str, Verdict] = {}

    def reseed(self, seed: int) -> None:
        """Other input values for the programs that are already compiled."""
        self.settings = replace(self.settings, seed=seed)
        self._preparation.seed = seed
        self._verdicts.clear()

    def verdict(self, case: Case, upcoming: Sequence[Case] = ()) -> Verdict:
        """`upcoming` cases are traced now, so that they compile while this one is judged."""
        try:
            with one_blas_thread(), collector_paused():
                verdict = with_stack_room(lambda: self._run(case, upcoming))
        except (Unsupported, pytest.skip.Exception) as reason:
            verdict = Verdict(unsupported=str(reason) or "no reason given")
        except WrongResult as wrong:
            verdict = Verdict([Finding(*wrong.args)])
        except SetupError as error:
            verdict = Verdict([Finding("raised", str(error))])
        except FAULTS as error:
            verdict = Verdict([Finding("raised", f"raised {describe(error)}")])
        self._verdicts[case.name] = verdict
        return_free_memory()
        return verdict

    def smallest_failing(self, case: Case) -> tuple[Case, Verdict]:
        """The fewest of a failed case's values that still fail in the same way."""

        def known(case: Case) -> Verdict:
            return self._verdicts.get(case.name) or self.verdict(case)

        kind = known(case).kinds[0]
        # pytest-timeout rings once, so a smaller case that hangs too would never end.
        if case.has("memory") or "from pytest-timeout" in known(case).findings[0].text:
            return case, known(case)
        smallest = diagnosis.reduce(
            case, self.suite.space, self.suite.plan.cases, lambda c: kind in known(c).kinds
        )
        return smallest, known(smallest)

    def _run(self, case: Case, upcoming: Sequence[Case]) -> Verdict:
        suite, programs, inside = self.suite, self._preparation.programs, self._preparation.inside
        if case.has("memory"):
            with inside():
                return Verdict(memory.check(suite, case, programs, self.evidence))

        prepared, eager = self._preparation.take(case, upcoming), case.has("eager")
        if prepared.started:
            program, executable, _ = prepared.started

        def compiled(problem: Problem) -> Any:
            return executable(*programs.arguments(problem))

        def values(problem: Problem) -> Any:
            with inside():
                return jax.tree.map(np.asarray, (programs.eagerly if eager else compiled)(problem))

        problem, findings = self._observed(prepared.problem, values)
        if prepared.expected and problem is prepared.problem:
            expected = prepared.expected.result()
        else:
            expected = problem.expected(self.precision(case))
        outputs = values(problem)
        judged = judge.judge(outputs, expected, problem.letters, suite.operator.sequence_letters)
        findings += judged.findings

        fused = None
        if suite.promises(case) and program:
            with inside():
                report = program.check(
                    lambda: compiled(problem),
                    {"the plain call": lambda o: o[0], "the differentiated call": lambda o: o[1]},
                    {"the gradients": lambda o: o[2]},
                    eager=(lambda: programs.eagerly(problem)) if eager else None,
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
        same = all(a is b for a, b in zip(calls, problem.calls, strict=True))
        return problem if same else replace(problem, calls=calls), findings
