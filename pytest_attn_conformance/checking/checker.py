"""Has an executor run one case, and judges what it observed."""

import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial

from threadpoolctl import ThreadpoolController

from ..contract.executor import Executor, Observation, Phase, Program, Raised
from ..contract.findings import CRASHED, HOST_ERROR, PLUGIN_ERROR, Finding, Picture
from ..contract.operator import Arrays, Call
from ..contract.precision import FLOAT32, MATMULS, TF32, Precision
from ..contract.result_types import WrongResult
from ..contract.workload import Workload
from ..errors import PluginError, SetupError, Unsupported
from ..planning.axes import Case
from ..settings import Settings
from . import diagnosis, judge, memory
from .expected import expected_of
from .suite import Suite

_OUR_ERROR = "this is an error in pytest-attn-conformance, and says nothing about your function:"
_DEVICE_LOST = "the device answers no call after this case, as after an illegal memory access"
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Verdict:
    findings: Sequence[Finding] = ()
    unsupported: str | None = None
    ratio: float | None = None
    fused: bool | None = None
    """None if the kernel was not checked."""
    misreading: str | None = None
    pictures: list[Picture] = field(default_factory=list)
    raised_while: Phase | None = None

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(finding.kind for finding in self.findings))


class Checker:
    def __init__(self, suite: Suite, executor: Executor, settings: Settings) -> None:
        self.suite = suite
        self.executor = executor
        self.settings = settings
        self.evidence = executor.evidence
        self.device_lost = False
        self._verdicts: dict[str, Verdict] = {}

    def forget(self) -> None:
        """Drop the programs and verdicts that later cases would share."""
        self.executor.release()
        self._verdicts.clear()

    def workload(self, case: Case) -> Workload:
        suite, seed = self.suite, self.settings.seed
        workload = Workload.of(suite.operator, suite.declaration, case, suite.sizes(case), seed)
        return workload if self.executor.differentiates else replace(workload, differentiable=())

    def precision(self, case: Case) -> Precision:
        matmul = MATMULS[self.evidence.computed_on]
        declared = TF32 if "tf32" in self.suite.declaration.loose else FLOAT32
        return Precision.of(case["dtype"], max(matmul, declared))

    def verdict(self, case: Case, keep: bool = True) -> Verdict:
        """`keep` lets later cases share the program that is prepared for this one."""
        try:
            # The oracle's matmuls are small and the compiler has the cores, so more only spin.
            with _thread_pools().limit(limits=1, user_api="blas"):
                verdict = self._check(case, keep)
        except Unsupported as reason:
            verdict = Verdict(unsupported=str(reason) or "no reason given")
        except WrongResult as wrong:
            verdict = Verdict([Finding(*wrong.args)])
        except Raised as raised:
            verdict = Verdict([Finding("raised", f"raised {raised}")], raised_while=raised.phase)
        except Exception as error:
            if isinstance(error, SetupError) and not isinstance(error, PluginError):
                verdict = Verdict([Finding(HOST_ERROR, str(error))])
            else:
                text = f"{_OUR_ERROR}\n{traceback.format_exc().rstrip()}"
                verdict = Verdict([Finding(PLUGIN_ERROR, text)])
        if {"raised", PLUGIN_ERROR} & set(verdict.kinds) and not self.executor.device_works():
            self.device_lost = True
            verdict = Verdict([Finding(CRASHED, _DEVICE_LOST), *verdict.findings])
        self._verdicts[case.name] = verdict = _encodable(verdict)
        return verdict

    def smallest_failing(self, case: Case) -> tuple[Case, Verdict]:
        """The fewest of a failed case's values that still fail in the same way."""

        def known(case: Case) -> Verdict:
            # This runs under the failed case's fixtures, so no other case may get its program.
            return self._verdicts.get(case.name) or self.verdict(case, keep=False)

        first = known(case).findings[0]
        if case.has("memory"):
            return case, known(case)
        smallest = diagnosis.reduce(
            case, self.suite.space, self.suite.plan.cases, lambda c: first.kind in known(c).kinds
        )
        return smallest, known(smallest)

    def _check(self, case: Case, keep: bool) -> Verdict:
        workload, promised = self.workload(case), self.suite.promises(case)
        if case.has("memory"):
            return Verdict(memory.check(workload, self.executor, promised))

        precision = self.precision(case)
        read_back = workload.operator.read_back(workload.calls[0])
        with ThreadPoolExecutor(1, thread_name_prefix="attn-oracle") as pool:
            # A compiler frees the interpreter, so the oracle can run meanwhile.
            early = None if read_back else pool.submit(expected_of, workload, precision)
            program = self.executor.prepare(workload, promised, keep)
        findings: list[Finding] = []
        if read_back:
            calls, findings = read_back(workload.calls, partial(_results, program, workload))
            workload = replace(workload, calls=calls)
        expected = early.result() if early else expected_of(workload, precision)

        observation = _observe(program, workload)
        judged = judge.judge(workload, observation, expected)
        findings += judged.findings
        fused = None
        if promised:
            use = program.kernel_use(workload)
            fused = use.fused
            findings += [] if fused else [Finding("fell-back", use.explanation)]
        misreading = None
        if judged.findings and self.settings.diagnose:
            misreading = diagnosis.explain(workload, observation, expected, precision)
        return Verdict(findings, None, judged.ratio, fused, misreading, judged.pictures)


def _encodable(verdict: Verdict) -> Verdict:
    """An exception's text may hold a lone surrogate, which neither xdist nor TOML can carry."""

    def escaped(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    findings = [Finding(finding.kind, escaped(finding.text)) for finding in verdict.findings]
    unsupported = verdict.unsupported and escaped(verdict.unsupported)
    return replace(verdict, findings=findings, unsupported=unsupported)


def _observe(program: Program, workload: Workload) -> Observation:
    observation = program.run(workload)
    judge.require_types(workload, observation)
    return observation


def _results(program: Program, workload: Workload, calls: Sequence[Call]) -> list[Arrays]:
    """Each call's plain results, with these calls in place of the workload's own."""
    return workload.unstacked(_observe(program, replace(workload, calls=calls)).results)
