"""Has an executor run one case, and judges what it observed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from ..contract.executor import Executor, Observation, Program, Raised
from ..contract.findings import CRASHED, PLUGIN_ERROR, Finding
from ..contract.operator import Arrays, Call
from ..contract.precision import FLOAT32, MATMULS, TF32, Precision
from ..contract.result_types import WrongResult
from ..contract.workload import Workload
from ..errors import CannotRun, NotModelled, Unsupported
from ..planning.axes import REFUSED, Case
from ..settings import Settings
from . import diagnosis, judge, memory
from .diagnosis import Diagnosis
from .expected import expected_of
from .suite import Suite
from .verdict import Verdict, encodable, stopped_by, way_of

_DEVICE_LOST = "the device answers no call after this case, as after an illegal memory access"
_NOT_REFUSED = "it returns a result, although refuses= says that this call raises"
_NO_SPLIT = 'it raises on a split sequence. For a ring, declare strict=["sharded-sequence"]'
IN_THE_BACKWARD_PASS = "it raised in the backward pass, or in preparing it: the plain call works"
_thread_pools = cache(ThreadpoolController)


# What the oracle of one input may take, in bytes. Past that it is given a sample of the rows.
EXTRA_INPUT_BYTES = 32e6
SIZED_CASE_BYTES = 256e6
SLOW_SHARE = 64  # Of the default limit, that is a call of about a minute.

T = TypeVar("T")


class Checker:
    def __init__(
        self,
        suite: Suite,
        executor: Executor,
        settings: Settings,
        fitting_framework: Callable[[], str | None] = lambda: None,
    ) -> None:
        """The last names the framework whose arrays the function takes, if it gets another's."""
        self.fitting_framework = cache(fitting_framework)
        self.suite = suite
        self.executor = executor
        self.settings = settings
        self.evidence = executor.evidence
        self.device_lost = False
        self._verdicts: dict[tuple[str, str], Verdict] = {}
        self._roundoffs: dict[str, float] = {}
        """Of the matmuls that each program asks for, by its signature."""

    def forget(self) -> None:
        """Drop the programs and verdicts that later cases would share."""
        self.executor.release()
        self._verdicts.clear()
        self._roundoffs.clear()

    def workload(self, case: Case) -> Workload:
        suite, limit = self.suite, self.settings.memory_limit * 1e9
        if case.extra or suite.space.is_about_sizes(case):
            limit = min(limit, EXTRA_INPUT_BYTES if case.extra else SIZED_CASE_BYTES)
        sizes, seed = suite.sizes(case), self.settings.seed
        workload = Workload.of(suite.operator, suite.declaration, case, sizes, seed, limit)
        return workload if self.executor.differentiates else replace(workload, differentiable=())

    def precision(self, case: Case, workload: Workload | None = None) -> Precision:
        asked = self._roundoffs.get(workload.signature, 0.0) if workload else 0.0
        matmul = MATMULS[self.evidence.computed_on]
        declared = TF32 if "tf32" in self.suite.declaration.loose else FLOAT32
        return Precision.of(case["dtype"], max(matmul, declared, asked))

    def verdict(self, case: Case, keep: bool = True, explain: bool = True) -> Verdict:
        """`keep` lets later cases share the program that is prepared for this one."""
        explain = explain and self.settings.diagnose
        verdict, stopped = self.guarded(partial(self._check, case, keep, explain))
        if explain and stopped.raised_while and not self.device_lost:
            stopped = replace(stopped, diagnosis=self._explain_raising(case))
        self._verdicts[case.at, case.name] = verdict = encodable(verdict or stopped)
        return verdict

    def guarded(self, work: Callable[[], T]) -> tuple[T | None, Verdict]:
        """The work's result, or None and the verdict on what it raised."""
        try:
            # The oracle's matmuls are small and the compiler has the cores, so more only spin.
            with _thread_pools().limit(limits=1, user_api="blas"):
                return work(), Verdict()
        except Exception as error:
            verdict = stopped_by(error)
        if {"raised", PLUGIN_ERROR} & set(verdict.kinds) and not self.executor.device_works():
            self.device_lost = True
            verdict = Verdict([Finding(CRASHED, _DEVICE_LOST), *verdict.findings])
        return None, verdict

    def explained(self, case: Case, verdict: Verdict, keep: bool = True) -> Verdict:
        """A failure with its diagnosis. It stands even if the function does not fail again."""
        if verdict.diagnosis or set(verdict.kinds) <= {"fell-back", "memory", "not-refused"}:
            return verdict
        again = self.verdict(case, keep)
        ours = [finding.text for finding in again.findings if finding.kind == PLUGIN_ERROR]
        if ours:
            return replace(verdict, diagnosis=Diagnosis(statements=ours))
        same = again.kinds == verdict.kinds
        return replace(verdict, diagnosis=again.diagnosis) if same else verdict

    def smallest_failing(self, case: Case, verdict: Verdict) -> tuple[Case, Verdict]:
        """The fewest of a failed case's values that still fail in the same way, explained."""
        if case.has(f"memory|{REFUSED}") or case.at:
            return case, verdict

        def known(case: Case) -> Verdict:
            # This runs under the failed case's fixtures, so no other case may get its program.
            return self._verdicts.get((case.at, case.name)) or self.verdict(case, keep=False)

        way = way_of(verdict.findings[0])
        smallest = diagnosis.reduce(
            case, self.suite, lambda c: way in map(way_of, known(c).findings)
        )
        if smallest is case:
            return case, verdict
        return smallest, self.explained(smallest, known(smallest), keep=False)

    def _check(self, case: Case, keep: bool, explain: bool) -> Verdict:
        self._require_room(case)
        workload, promised = self.workload(case), self.suite.promises(case)
        promised = promised and not self.evidence.kernel_unchecked
        if case.has("memory"):
            return Verdict(memory.check(workload, self.executor, promised))
        if case.has(REFUSED):
            # A forward call that runs is not made good by a backward pass that raises.
            plain = workload if case.has("jvp") else replace(workload, differentiable=())
            return self._refusal(plain)
        try:
            return self._values(case, workload, promised, keep, explain)
        except CannotRun as reason:
            return self._lowering(workload, promised, str(reason))
        except Raised as error:
            if excuse := _excuse_for_sharding(self.suite, case, str(error)):
                raise Unsupported(excuse) from None
            raise

    def _refusal(self, workload: Workload) -> Verdict:
        try:
            try:
                self.executor.prepare(workload, bool(self.suite.backend), False).run(workload)
            except CannotRun:
                self.executor.lower(workload, False)
        except WrongResult:
            pass
        except NotModelled:
            raise
        except (Raised, Unsupported):
            return Verdict()
        return Verdict([Finding("not-refused", _NOT_REFUSED)])

    def _lowering(self, workload: Workload, promised: bool, reason: str) -> Verdict:
        use = self.executor.lower(workload, promised)
        if use and not use.fused:
            return Verdict([Finding("fell-back", use.explanation)], fused=False, lowered=True)
        return Verdict(unsupported=reason, fused=use.fused if use else None, lowered=True)

    def _values(
        self, case: Case, workload: Workload, promised: bool, keep: bool, explain: bool
    ) -> Verdict:
        precision = self.precision(case, workload)
        read_back = workload.operator.read_back(workload.calls[0])
        with ThreadPoolExecutor(1, thread_name_prefix="attn-oracle") as pool:
            # A compiler frees the interpreter, so the oracle can run meanwhile.
            early = None if read_back else pool.submit(expected_of, workload, precision)
            program = self.executor.prepare(workload, promised, keep)
            if program.slow and (reason := self._too_large(case, workload)):
                # It could run here, so the run needs no consent to what only lowers.
                return replace(self._lowering(workload, promised, reason), lowered=False)
            if program.matmul_roundoff and workload.signature not in self._roundoffs:
                self._roundoffs[workload.signature] = program.matmul_roundoff
                precision, early = self.precision(case, workload), None
            run = partial(_answers, program, workload)
            findings: list[Finding] = []
            if read_back:
                calls, findings = read_back(workload.calls, run)
                workload = replace(workload, calls=calls)
            observation = _observe(program, workload)
        expected = early.result() if early else expected_of(workload, precision)

        judged = judge.judge(workload, observation, expected)
        findings += judged.findings
        fused = None
        if promised and (self.settings.input or not case.extra):
            use = program.kernel_use(workload)
            fused = use.fused
            findings += [] if fused else [Finding("fell-back", use.explanation)]
        found = Diagnosis() if explain else None
        if explain and judged.findings:
            found = diagnosis.explain(workload, observation, expected, precision, run)
        verdict = Verdict(findings, None, judged.ratio, fused, judged.pictures, diagnosis=found)
        following = workload.operator.next_call(workload.calls[0], observation.results)
        if findings or following is None:
            return replace(verdict, slow=program.slow, notes=observation.notes)
        later = self._values(case, replace(workload, calls=[following]), promised, keep, explain)
        return replace(later, ratio=max(judged.ratio, later.ratio or 0.0))

    def _require_room(self, case: Case) -> None:
        """Large declared heads or pages make some planned sizes larger than any test should be."""
        needed = self.suite.operator.run_bytes(self.suite.sizes(case)) / 1e9
        limit = max(self.settings.memory_limit, Settings.memory_limit)
        if needed > limit and case["shape"] not in self.suite.shapes:
            raise Unsupported(f"a call of about {needed:.0f} GB is past --attn-memory-limit")

    def _too_large(self, case: Case, workload: Workload) -> str | None:
        size = self.suite.operator.run_bytes(self.suite.sizes(case)) * len(workload.calls)
        if size <= self.settings.memory_limit * 1e9 / SLOW_SHARE:
            return None
        return (
            f"too large for the chip's own interpreter, which gets 1/{SLOW_SHARE} of "
            f"--attn-memory-limit={self.settings.memory_limit:g}"
        )

    def _explain_raising(self, case: Case) -> Diagnosis:
        def plain_call_works() -> bool:
            workload = replace(self.workload(case), differentiable=())
            try:
                self.executor.prepare(workload, False, False).run(workload)
            except CannotRun:
                self.executor.lower(workload, False)
            return True

        differentiated = self.executor.differentiates and self.suite.declaration.gradients
        only_backward = differentiated and not case.has("jvp|memory")
        if only_backward and self.guarded(plain_call_works)[0]:
            return Diagnosis(statements=[IN_THE_BACKWARD_PASS])
        return Diagnosis()


def _excuse_for_sharding(suite: Suite, case: Case, raised: str) -> str | None:
    """Most kernels need whole sequences, and may say so."""
    if case.has("sharded+wide-decode") and "does not evenly divide 1\n" in raised:
        return "its own mesh splits the sequence, which a single query does not allow"
    if case.has("sharded-sequence") and not suite.splits_sequences:
        if "incompatible devices" in raised:
            return "its mesh lies on other devices. If it is built on import, pass --attn-devices=4"
        return f"{_NO_SPLIT}: {raised.splitlines()[0][:200]}"
    return None


def _observe(program: Program, workload: Workload) -> Observation:
    observation = program.run(workload)
    judge.require_types(workload, observation)
    return observation


def _answers(program: Program, workload: Workload, calls: Sequence[Call]) -> list[Arrays]:
    """Each call's plain results and gradients, with these calls in place of the workload's own."""
    observation = _observe(program, replace(workload, calls=calls))
    return workload.unstacked({**observation.results, **observation.gradients})
