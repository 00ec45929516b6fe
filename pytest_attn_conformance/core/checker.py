"""Has an executor run one case, and judges what it observed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from math import inf
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ..errors import CannotRun, NotModelled, Unsupported
from ..planning.axes import INPUT, REFUSED, Case
from . import diagnosis, judge, memory
from .call import Arrays, Call
from .device import Device
from .diagnosis import Budget, Diagnosis
from .draws import Draws
from .executor import Executor, KernelUse, Program, Raised
from .expected import expected_of
from .findings import PLUGIN_ERROR, Finding
from .insight import Insight
from .precision import TF32, Precision
from .properties import Properties
from .result_types import WrongResult
from .settings import Settings
from .suite import Suite
from .verdict import Verdict, encodable
from .workload import Workload

_NOT_REFUSED = "it returns a result, although refuses= says that this call raises"
IN_THE_BACKWARD_PASS = "it raised in the backward pass, or in preparing it: the plain call returns"
_SELF_EXPLAINING = {"fell-back", "memory", "not-refused", "out-of-bounds"}
_thread_pools = cache(ThreadpoolController)


# What the oracle of one input may take, in bytes. Past that it is given a sample of the rows.
EXTRA_INPUT_BYTES = 32e6
SIZED_CASE_BYTES = 256e6
SLOW_SHARE = 64  # Of the default limit, that is a call of about a minute.

Found = TypeVar("Found")


class Checker:
    def __init__(
        self,
        suite: Suite,
        executor: Executor,
        settings: Settings,
        insight: Insight | None = None,
    ) -> None:
        self.insight = insight or Insight()
        self.suite = suite
        self.executor = executor
        self.settings = settings
        self.evidence = executor.evidence
        self.device = Device(executor.device_works)
        self.error: BaseException | None = None
        """What the function raised for the last verdict. No verdict keeps it: it holds arrays."""
        self.budget = Budget(inf)
        """Of the explanation that is under way."""
        self.pace = suite.pace
        """The slowest that any call has shown."""
        self.repeated_variants: list[Case] | None = None
        """What the `paths` cases share."""
        self._verdicts: dict[tuple[str, str], Verdict] = {}
        self._roundoffs: dict[str, float] = {}
        """Of each program's matmuls, by its signature."""
        self._unprepared: dict[str, Verdict] = {}
        """On the programs that stopped before they ran, which no hard input need try again."""

    def forget(self) -> None:
        """Drop the programs and verdicts that later cases would share."""
        self.executor.release()
        self.repeated_variants = None
        self._verdicts.clear()
        self._roundoffs.clear()
        self._unprepared.clear()

    def workload(self, case: Case) -> Workload:
        suite, limit = self.suite, self.settings.memory_limit * 1e9
        if case.extra or suite.space.is_about_sizes(case):
            limit = min(limit, EXTRA_INPUT_BYTES if case.extra else SIZED_CASE_BYTES)
        draws = Draws(self.settings.seed, sizes=suite.sizes(case))
        made = Workload.of(
            suite.operator, suite.declaration, suite.parameters.calling, case, draws, limit
        )
        return replace(made, calls=[suite.framework.alter(case, call) for call in made.calls])

    def precision(self, case: Case, workload: Workload | None = None) -> Precision:
        matmul = self._roundoffs.get(workload.signature, 0.0) if workload else 0.0
        return Precision.declared(case["dtype"], matmul, self.suite.declaration.loose)

    def verdict(self, case: Case, keep: bool = True, explain: bool = True) -> Verdict:
        """`keep` lets later cases share the program that is prepared for this one."""
        explain, self.error = explain and self.settings.diagnose, None
        verdict, stopped = self.guarded(partial(self._check, case, keep, explain))
        self._verdicts[case.at, case.name] = verdict = encodable(verdict or stopped)
        return verdict

    def guarded(self, work: Callable[[], Found]) -> tuple[Found | None, Verdict]:
        """The work's result, or None and the verdict on what it raised."""
        try:
            # The oracle's matmuls are small and the compiler has the cores, so more only spin.
            with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
                found = work()
            self.device.require()
            return found, Verdict()
        except Exception as error:
            return None, self._stopped_by(error)

    def _stopped_by(self, error: Exception) -> Verdict:
        if isinstance(error, Raised):
            self.error = self.error or error.error
        return self.device.stopped_by(error)

    def _caught(self, work: Callable[[], Verdict]) -> Verdict:
        try:
            return work()
        except Exception as error:
            return self._stopped_by(error)

    def explained(self, case: Case, verdict: Verdict, keep: bool = True) -> Verdict:
        """A failure with its diagnosis. It stands even if the function does not fail again."""
        if verdict.diagnosis or self.device.lost or set(verdict.kinds) <= _SELF_EXPLAINING:
            return verdict
        again = self.verdict(case, keep)
        ours = [finding.text for finding in again.findings if finding.kind == PLUGIN_ERROR]
        if ours:
            return replace(verdict, diagnosis=Diagnosis(statements=ours))
        same = set(again.kinds) >= set(verdict.kinds)
        return replace(verdict, diagnosis=again.diagnosis) if same else verdict

    def known(self, case: Case) -> Verdict:
        """For an explanation. It is empty if it would take a call that is not allowed."""
        if found := self._verdicts.get((case.at, case.name)):
            return found
        # This runs under the failed case's fixtures, so no other case may get its program.
        allowed = self.settings.diagnose and not self.device.lost and self.budget.allows()
        return self.verdict(case, keep=False) if allowed else Verdict()

    def smallest_failing(self, case: Case, verdict: Verdict) -> tuple[Case, Verdict]:
        """The fewest of a failed case's values that still fail in the same way, explained."""
        if case.has(f"memory|{REFUSED}") or case.at:
            return case, verdict
        way = diagnosis.rough_way(verdict.findings[0])
        smallest = diagnosis.reduce(
            case, self.suite, lambda c: way in map(diagnosis.rough_way, self.known(c).findings)
        )
        if smallest is case:
            return case, verdict
        return smallest, self.explained(smallest, self.known(smallest), keep=False)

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

        # A pass that does not answer must not hide what the passes before it computed.
        verdict = last = self._attempt(case, workload, promised, keep, explain)
        while last.cut_short and not self.device.lost and (lesser := workload.lesser()):
            raised, workload = last.raised_while, lesser
            last = self._attempt(case, workload, promised, keep, explain)
            verdict = verdict.joined(last)
            returns = not workload.differentiable and (last.lowered or not last.cut_short)
            if explain and raised and returns:
                found = verdict.diagnosis or Diagnosis()
                found = replace(found, statements=[IN_THE_BACKWARD_PASS, *found.statements])
                verdict = replace(verdict, diagnosis=found)
        return replace(verdict, diagnosis=verdict.diagnosis or Diagnosis()) if explain else verdict

    def _attempt(
        self, case: Case, workload: Workload, promised: bool, keep: bool, explain: bool
    ) -> Verdict:
        def work() -> Verdict:
            try:
                return self._values(case, workload, promised, keep, explain)
            except CannotRun as reason:
                return replace(self._lowering(workload, promised, str(reason)), cut_short=True)
            except Raised as error:
                if excuse := self.suite.declaration.declines(case, str(error)):
                    raise Unsupported(excuse) from None
                raise

        if case.extra and workload.signature in self._unprepared:
            return self._unprepared[workload.signature]
        verdict = self._caught(work)
        if verdict.unprepared and keep:
            self._unprepared[workload.signature] = verdict
        return verdict

    def _refusal(self, workload: Workload) -> Verdict:
        try:
            try:
                program = self.executor.prepare(workload, bool(self.suite.backend), False)
                program.run(workload).whole()
            except CannotRun:
                self.executor.lower(workload, False)
        except WrongResult:
            pass
        except NotModelled:
            raise
        except (Raised, Unsupported):
            if not self.device.works():
                raise
            return Verdict()
        return Verdict([Finding("not-refused", _NOT_REFUSED)])

    def _lowering(self, workload: Workload, promised: bool, reason: str) -> Verdict:
        types, use = self.executor.lower(workload, promised)
        verdict = Verdict(judge.by_type(workload, types)[1], reason, lowered=True, needs_chip=True)
        return verdict.joined(_of_the_kernel(use)) if use else verdict

    def _values(
        self, case: Case, workload: Workload, promised: bool, keep: bool, explain: bool
    ) -> Verdict:
        precision = self.precision(case, workload)
        read_back = workload.operator.read_back(workload.calls[0])
        with ThreadPoolExecutor(1, thread_name_prefix="attn-oracle") as pool:
            # A compiler frees the interpreter, so the oracle can run meanwhile.
            early = None if read_back else pool.submit(expected_of, workload, precision, True)
            program = self.executor.prepare(workload, promised, keep)
            if program.slow and (reason := self._too_large(case, workload)):
                # It could run here, so the run needs no consent to what only lowers.
                return replace(self._lowering(workload, promised, reason), lowered=False)
            self._roundoffs[workload.signature] = program.matmul_roundoff
            if precision != self.precision(case, workload):
                precision, early = self.precision(case, workload), None
            run = partial(_answers, program, workload)
            findings: list[Finding] = []
            if read_back:
                # Only the plain call is read, which an eager framework can make alone.
                plain = (
                    replace(workload, differentiable=()) if self.suite.framework.eager else workload
                )
                calls, findings = read_back(workload.calls, partial(_answers, program, plain))
                workload = replace(workload, calls=calls)
            observation, mistyped = judge.by_type(workload, program.run(workload))
        self.pace = max(self.pace, observation.pace)
        expected = early.result() if early else expected_of(workload, precision, quick=True)

        quick = workload.operator.quick_oracle
        if not (quick and (judged := judge.accepted(workload, observation, expected))):
            expected = expected_of(workload, precision) if quick else expected
            judged = judge.judge(workload, observation, expected)
        findings += [*observation.findings, *mistyped, *judged.findings]
        verdict = Verdict(
            findings,
            ratio=judged.ratio,
            pictures=judged.pictures,
            diagnosis=Diagnosis() if explain else None,
            slow=program.slow,
            notes=observation.notes,
        )
        for error in observation.errors:
            verdict = verdict.joined(self._stopped_by(error))
        if observation.errors:
            return verdict
        if not findings and (further := Properties.wanted(workload)):
            whole = expected_of(workload, precision) if quick else expected
            check = Properties(self.executor, program, workload, observation, whole).findings
            verdict = verdict.joined(self._caught(lambda: Verdict(list(check(further)))))
        provable = promised and observation.results and not self.device.lost
        if provable and (self.settings.input or case.is_own):
            # The proof alters what the kernel gives, which does not show in a NaN.
            has_nan = workload.nan or "not-finite" in verdict.kinds
            proven = self._ordinary(case, workload) if has_nan else workload
            use = self._caught(lambda: _of_the_kernel(program.kernel_use(proven)))
            verdict = verdict.joined(use)
        if "shape" in verdict.kinds:
            return verdict
        # NaN, or a read out of bounds, would only mislead an explanation of the values.
        if explain and judged.findings and not (workload.nan or "out-of-bounds" in verdict.kinds):
            found = diagnosis.explain(
                workload, observation, expected, precision, self.budget.on(run)
            )
            is_finer = self.evidence.computed_on == "gpu" and precision.storage < TF32
            if is_finer and not found.misreading:
                found = replace(found, misreading=diagnosis.like_tf32(workload, observation))
            verdict = replace(verdict, diagnosis=found)
        # A next call is given this one's results, so those that it takes have to be right.
        following = workload.operator.next_call(workload.calls[0], observation.results)
        wrong = [observation.results[f.about] for f in findings if f.about in observation.results]
        if following is None or any(x is y for x in wrong for y in following.arrays.values()):
            return verdict
        step = partial(self._values, case, replace(workload, calls=[following]), promised, keep)
        return verdict.joined(self._caught(partial(step, explain and not findings)))

    def _ordinary(self, case: Case, workload: Workload) -> Workload:
        """The same program's workload with no hard input."""
        space = self.suite.space
        if case[INPUT] not in space.inputs:
            return workload
        usual = replace(case, values={**case.values, INPUT: space.defaults[INPUT]})
        return replace(workload, calls=self.workload(usual).calls, nan=())

    def _require_room(self, case: Case) -> None:
        """Large declared heads or pages make some planned sizes larger than any test should be."""
        needed = self.suite.run_bytes(case) / 1e9
        limit = max(self.settings.memory_limit, Settings.memory_limit)
        if needed > limit and not self.suite.given_sizes(case):
            raise Unsupported(f"a call of about {needed:.0f} GB is past --attn-memory-limit")

    def _too_large(self, case: Case, workload: Workload) -> str | None:
        size = self.suite.run_bytes(case) * len(workload.calls)
        if size <= self.settings.memory_limit * 1e9 / SLOW_SHARE:
            return None
        return (
            f"too large for the chip's own interpreter, which gets 1/{SLOW_SHARE} of "
            f"--attn-memory-limit={self.settings.memory_limit:g}"
        )


def _of_the_kernel(use: KernelUse) -> Verdict:
    return Verdict([Finding("fell-back", use.explanation)] * (not use.fused), fused=use.fused)


def _answers(program: Program, workload: Workload, calls: Sequence[Call]) -> list[Arrays]:
    """Each call's plain results and gradients, with these calls in place of the workload's own."""
    workload = replace(workload, calls=calls)
    observation, mistyped = judge.by_type(workload, program.run(workload))
    if observation.results.keys() < workload.calls[0].results.keys():
        raise WrongResult(mistyped[0].kind, mistyped[0].text) if mistyped else observation.errors[0]
    return workload.unstacked({**observation.results, **observation.gradients})
