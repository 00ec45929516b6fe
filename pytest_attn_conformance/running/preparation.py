"""Poses, traces and solves cases ahead of their turn, so that the cores share the work.

Tracing is Python's and stays in the calling thread. XLA's compiler and the oracle run beside it.
"""

from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..backends.evidence import Evidence, attached_platform
from ..planning.axes import Case
from . import bundles, judge
from .isolation import isolated, restoring_config
from .operator import Expected, Precision
from .problem import Problem, pose
from .programs import FAULTS, Programs, Started
from .suite import Suite


@dataclass
class Prepared:
    problem: Problem
    expected: Future[dict[str, Expected]] | None = None
    started: Started | None = None


class Preparation:
    def __init__(self, suite: Suite, evidence: Evidence, seed: int, cache: Path | None) -> None:
        self.programs = Programs(suite, evidence, cache)
        self._suite = suite
        self._evidence = evidence
        self.seed = seed
        self._prepared: dict[str, Prepared] = {}
        self._bundles: dict[str, Sequence[Case]] = {}
        self._unstarted: dict[str, Hashable] = {}
        self._oracle = ThreadPoolExecutor(1, thread_name_prefix="attn-oracle")

    def expect(self, cases: Sequence[Case]) -> None:
        """These cases will all run in this process, so they may be compiled together."""
        self._unstarted = {
            case.name: bundles.likeness(self._suite, case)
            for case in cases
            if not case.has("memory")
        }
        if self._evidence.target.platform == "cpu":
            arranged = bundles.arrange(self._suite, cases)
            self._bundles = {case.name: bundle for bundle in arranged for case in bundle}

    def take(self, case: Case, upcoming: Sequence[Case]) -> Prepared:
        """The case, in its turn. This raises what its own tracing raises, and no other's."""
        self._start_bundle(case)
        prepared = self._prepared.pop(case.name, None) or Prepared(self.pose(case))
        if self._suite.promises(case) or not case.has("eager"):
            self._start(case, prepared)
        for later in upcoming:
            self._start_bundle(later)
            if later.name not in self._prepared and not later.has("memory|eager"):
                early = self._begin(later)
                with suppress(*FAULTS):
                    self._start(later, early)
        return prepared

    def release(self) -> None:
        self.programs.release()
        for prepared in self._prepared.values():
            if prepared.expected:
                prepared.expected.cancel()
        self._prepared.clear()

    def pose(self, case: Case) -> Problem:
        suite = self._suite
        return pose(suite.operator, suite.declaration, case, suite.sizes(case), self.seed)

    def precision(self, case: Case) -> Precision:
        matmul = judge.TF32 if "tf32" in self._suite.declaration.loose else judge.FLOAT32
        if case["dtype"] == "float32":
            # What an accelerator's float32 matmul rounds its operands to, by default.
            on_device = {"gpu": judge.TF32, "tpu": judge.BFLOAT16}
            matmul = on_device.get(attached_platform(), matmul)
        return judge.precision(case["dtype"], matmul)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """The implementation is only ever called inside this."""
        with restoring_config(), isolated(), self._evidence.active():
            yield

    def _begin(self, case: Case) -> Prepared:
        self._prepared[case.name] = prepared = Prepared(self.pose(case))
        # The memory limit allows a user's shape one oracle at a time.
        if case["shape"] not in self._suite.shapes:
            prepared.expected = self._oracle.submit(prepared.problem.expected, self.precision(case))
        return prepared

    def _start(self, case: Case, prepared: Prepared) -> None:
        if prepared.started is None:
            check, keep = self._suite.promises(case), self._wanted_again(case)
            with self.inside():
                prepared.started = self.programs.start(prepared.problem, check, keep)

    def _start_bundle(self, case: Case) -> None:
        members = self._bundles.get(case.name, ())
        for member in members:
            del self._bundles[member.name]
        if batch := [self._begin(member) for member in members]:
            with self.inside():
                started = self.programs.start_together(prepared.problem for prepared in batch)
            for prepared in batch:
                prepared.started = started.get(prepared.problem.signature)

    def _wanted_again(self, case: Case) -> bool:
        """Whether a later case may have the same program. An xdist worker can only guess."""
        if case.name not in self._unstarted:
            return case.group != "pairs"
        return self._unstarted.pop(case.name) in self._unstarted.values()
