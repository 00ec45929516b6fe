"""The one record of a run. It is plain data, so that it travels from workers and into JSON."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..planning.axes import GROUPS, INPUT, REFUSED
from ..planning.ids import is_id, values_in
from ..planning.plan import indexed, input_pairs
from ..planning.verify import coverage
from ..registry import ID_PREFIX
from ..targets import LOWERED
from .findings import PLUGIN_ERROR, Finding, KeysSeen, Picture

OUTCOMES = {
    "passed": "passed",
    "failed": "failed",
    "known-failure": "known to fail",
    "unsupported": "unsupported",
    "skipped": "skipped",
}
FAILURES = {
    "values": "wrong values",
    "gradient": "wrong gradients",
    "shape": "wrong shape",
    "dtype": "wrong dtype",
    "not-finite": "values that are not finite",
    "not-refused": "it does not refuse the call",
    "fell-back": "the fused kernel does not do the work",
    "memory": "memory grows faster than the sequence",
    "changed-input": "it changes an array that it was given",
    "out-of-bounds": "it reaches outside an array's memory",
    "not-repeatable": "two runs of one call differ",
    "not-batch-invariant": "a sequence's result depends on its batch",
    "hides-nan": "NaN in an input does not reach the result",
    "now-passes": "listed as a known failure, but passes",
    PLUGIN_ERROR: "an error in the plugin itself",
}


class FailedInput(TypedDict):
    input: str
    kinds: list[str]
    message: str
    """The first line of its first finding."""


@dataclass(frozen=True)
class CaseResult:
    suite: str
    case: str
    group: str
    values: dict[str, str]
    outcome: str = "skipped"
    kinds: list[str] = field(default_factory=list)
    message: str = ""
    reason: str | None = None
    """Why the case is unsupported, skipped or known to fail."""
    ratio: float | None = None
    fused: bool | None = None
    misreading: str | None = None
    reduced: str | None = None
    reduced_misreading: str | None = None
    stale_entries: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    again: str | None = None
    seconds: float = 0.0
    hint: str | None = None
    input: str | None = None
    """The one that `message` is about, unless that is the case's own."""
    passed_inputs: list[str] = field(default_factory=list)
    failed_inputs: list[FailedInput] = field(default_factory=list)
    excused_inputs: dict[str, str] = field(default_factory=dict)
    """With the reason of the known failure."""
    statements: list[str] = field(default_factory=list)
    keys_seen: KeysSeen | None = None
    thresholds: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lowered: bool = False
    """Whether a program of it could not run here, so that its values went unchecked."""
    declined_inputs: dict[str, str] = field(default_factory=dict)
    """Those that were not checked in full, each with the reason."""
    needs_chip: bool = False
    """Whether this machine, and not the function, kept it from running."""
    call: str | None = None
    """The arguments of the call that fails, as the function got them."""
    reduced_message: str | None = None
    reduced_call: str | None = None
    inherited: str | None = None
    """The fault of a library that the function calls, if this is one that a built-in lists."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "CaseResult":
        pictures = [Picture(**picture) for picture in data["pictures"]]
        seen = data["keys_seen"] and KeysSeen(**data["keys_seen"])
        return cls(**{**data, "pictures": pictures, "keys_seen": seen})

    @property
    def id(self) -> str:
        return f"{ID_PREFIX}{self.suite}::{self.case}"

    @property
    def cause(self) -> str:
        """One line that the failures of one cause share."""
        what = self.inherited or self.reduced_misreading or FAILURES.get(self.kinds[0])
        what = what or self._first_line
        if self.reduced is None:
            return what
        return f"{'the default call' if self.reduced == 'default' else self.reduced}: {what}"

    @property
    def fault(self) -> str:
        """What failures share if one fault explains them, whatever their smallest cases are."""
        if self.kinds[0] == "raised" and not self.inherited:
            frames = [line for line in self.message.splitlines() if line.startswith("  at ")]
            return "".join([Finding("raised", self._first_line).gist, *frames[-1:]])
        return self.inherited or self.hint or self.reduced_misreading or self.cause

    @property
    def _first_line(self) -> str:
        return self.reduced_message or self.message.split("\n")[0]

    @property
    def vouches(self) -> bool:
        """Whether it shows results to be right, which a refusal does not."""
        return self.outcome == "passed" and self.values.get(INPUT) != REFUSED

    @property
    def inputs_checked(self) -> int:
        return len(self.passed_inputs) + len(self.failed_inputs) + len(self.excused_inputs)


@dataclass(frozen=True)
class SuiteInfo:
    label: str
    backend: str | None
    evidence: str
    evidence_description: str
    planned: int
    product: int
    pairs: int
    axes: dict[str, list[str]]
    unclaimed: list[str]
    unmatched_known_failures: list[str]
    notes: list[str] = field(default_factory=list)
    hard_inputs: list[str] = field(default_factory=list)
    input_pairs: int = 0
    gradients: list[str] | None = None
    """The arrays whose gradients are checked, unless those of all are."""
    when_lowered: str = ""
    """What describes the evidence of a case that only lowers."""
    accepts_lowered: bool = False
    kernel_unchecked: str = ""
    """Why this machine cannot check the promised kernel, if it cannot."""
    options: dict[str, list[str]] = field(default_factory=dict)
    """Those that the function claims, each with the values that pass it."""
    varied_calls: int = 0
    triples: int = 0
    """How many those calls hold."""
    recognised: list[str] = field(default_factory=list)
    """How the function is taken to be called, unless it or the defaults say so."""

    def evidence_of(self, case: CaseResult) -> str:
        return (
            self.when_lowered if case.lowered and case.ratio is None else self.evidence_description
        )

    @property
    def header(self) -> str:
        first = f"{self.label}: {self.planned} cases planned; evidence: {self.evidence_description}"
        return "\n  ".join([first, *self.recognised])


@dataclass(frozen=True)
class SuiteResult:
    info: SuiteInfo
    cases: list[CaseResult]
    shard: bool = False
    """Whether a splitter chose the cases, so that they may all be unsupported by chance."""

    def __post_init__(self) -> None:
        ordered = sorted(self.cases, key=lambda case: (GROUPS.index(case.group), case.case))
        object.__setattr__(self, "cases", ordered)

    @property
    def counts(self) -> Counter[str]:
        return Counter(case.outcome for case in self.cases)

    @property
    def executed(self) -> int:
        return _planned([c for c in self.cases if c.outcome not in ("unsupported", "skipped")])

    @property
    def lowered(self) -> list[CaseResult]:
        return [case for case in self.cases if case.lowered]

    @property
    def evidence(self) -> str:
        """The weakest that any case has."""
        return LOWERED if self.lowered else self.info.evidence

    @property
    def evidence_description(self) -> str:
        info, count = self.info, len(self.lowered)
        if count and any(case.ratio is not None for case in self.cases):
            return f"in {count} cases {info.when_lowered}; else {info.evidence_description}"
        return info.when_lowered if count else info.evidence_description

    @property
    def pairs_passed(self) -> int:
        """Only a passing case vouches for its pairs: any other may hide a fault in them."""
        if not self.info.pairs:
            return 0
        rows = indexed(self.info.axes, [c.values for c in self.cases if c.vouches])
        return coverage([len(values) for values in self.info.axes.values()], 2, rows).covered

    @property
    def inputs_checked(self) -> int:
        return sum(case.inputs_checked for case in self.cases)

    @property
    def input_pairs_passed(self) -> int:
        axes, hard = self.info.axes, self.info.hard_inputs
        axis_of = {v: name for name in axes for v in axes[name]} | dict.fromkeys(hard, INPUT)

        def row(case: CaseResult, name: str) -> dict[str, str]:
            if not is_id(name):
                return {**case.values, INPUT: name}
            defaults = {INPUT: "", **{axis: values[0] for axis, values in axes.items()}}
            return defaults | {axis_of[v]: v for v in values_in(name) if v in axis_of}

        rows = (row(case, name) for case in self.cases for name in case.passed_inputs)
        return len(input_pairs(axes, hard, rows))

    @property
    def varied_calls_passed(self) -> int:
        return len({name for case in self.cases for name in case.passed_inputs if is_id(name)})

    @property
    def causes(self) -> dict[str, list[CaseResult]]:
        """The failures by cause, the commonest first, and of each the plainest case first. One
        fault is one cause, wherever it shows, and goes by its smallest case."""
        grouped: dict[str, list[CaseResult]] = {}
        for case in sorted(self.cases, key=lambda case: len(case.input or "") + len(case.case)):
            if case.outcome == "failed":
                grouped.setdefault(case.fault, []).append(case)
        named: dict[str, list[CaseResult]] = {}
        for cases in grouped.values():
            named.setdefault(min((case.cause for case in cases), key=len), []).extend(cases)
        return dict(sorted(named.items(), key=lambda item: (-len(item[1]), item[0])))

    @property
    def whole(self) -> bool:
        return _planned(self.cases) == self.info.planned

    @property
    def left_to_a_chip(self) -> str | None:
        """What the function claims and this machine could not check."""
        if self.lowered:
            return f"checked no value in {len(self.lowered)} of its cases"
        if self.info.kernel_unchecked:
            return f"promises {self.info.backend}, and that was not checked"
        unrun = [
            option
            for option, values in self.info.options.items()
            if (cases := [c for c in self.cases if set(values) & set(c.values.values())])
            if self.whole and self.executed and all(case.needs_chip for case in cases)
        ]
        return f"got {', '.join(unrun)} in no case that can run here" if unrun else None

    @property
    def checked_nothing(self) -> str | None:
        """Why this suite must not count as green although no case failed."""
        whole = self.whole
        if self.left_to_a_chip and not self.info.accepts_lowered:
            return self.left_to_a_chip
        lowers = any(case.outcome == "unsupported" for case in self.lowered)
        if self.cases and not (self.executed or lowers) and (whole or not self.shard):
            return "executed no case"
        if whole and not (lowers or any(c.vouches for c in self.cases) or self.counts["failed"]):
            return "passed no case"
        unchecked = self.info.backend and all(case.fused is None for case in self.cases)
        if whole and unchecked and not (self.counts["failed"] or self.info.kernel_unchecked):
            return f"promises {self.info.backend} but checked it in no case"
        return None


def _planned(cases: list[CaseResult]) -> int:
    """How many of the plan's cases these are. A parametrized fixture runs each several times."""
    return len({tuple(case.values.items()) for case in cases})


@dataclass(frozen=True)
class Run:
    level: str
    seed: int
    complete: bool
    suites: list[SuiteResult]
    audit: dict[str, Any] | None = None

    @property
    def red(self) -> bool:
        """Whether a case failed, a suite checked nothing, or the audit's gate is shut."""
        gate = self.audit and self.audit["gate"]
        bad = any(suite.counts["failed"] or suite.checked_nothing for suite in self.suites)
        return bad or bool(gate and gate["status"] == "failed")
