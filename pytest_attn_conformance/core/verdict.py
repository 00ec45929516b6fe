"""The verdict on one input, and the one that an exception amounts to."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..errors import (
    CannotRun,
    NotModelled,
    OutOfMemory,
    PluginError,
    SetupError,
    Unsupported,
    is_out_of_memory,
)
from .diagnosis import Diagnosis
from .executor import Phase, Raised
from .findings import DIFFERENTIATED, HOST_ERROR, PLUGIN_ERROR, Finding, Picture
from .result_types import WrongResult

_OUR_ERROR = "this is an error in pytest-attn-conformance, and says nothing about your function:"


@dataclass(frozen=True)
class Verdict:
    """On one input."""

    findings: Sequence[Finding] = ()
    unsupported: str | None = None
    ratio: float | None = None
    """None if no value was compared."""
    fused: bool | None = None
    """None if the kernel was not checked."""
    pictures: list[Picture] = field(default_factory=list)
    raised_while: Phase | None = None
    diagnosis: Diagnosis | None = None
    """None if none was asked for."""
    lowered: bool = False
    """Whether the program could not run here, so that no value was checked."""
    slow: bool = False
    notes: Sequence[str] = ()
    cut_short: bool = False
    """Whether a call gave nothing to judge, though one with fewer passes might."""
    needs_chip: bool = False
    """Whether it is this machine, and not the function, that made it unsupported."""

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(finding.kind for finding in self.findings))

    @property
    def misreading(self) -> str | None:
        return self.diagnosis.misreading if self.diagnosis else None

    @property
    def message(self) -> str:
        """What is wrong with both calls alike is said once."""
        said = {(f.kind, f.about + DIFFERENTIATED) for f in self.findings}
        texts = (f.text for f in self.findings if (f.kind, f.about) not in said)
        return "\n".join(dict.fromkeys(texts))

    @property
    def passed(self) -> bool:
        return not self.findings and self.unsupported is None

    @property
    def unprepared(self) -> bool:
        """Whether the program itself stopped, before any input's values could matter."""
        return self.lowered or self.raised_while in ("tracing", "compiling")

    @property
    def ends_the_program(self) -> bool:
        """Whether its other inputs could show nothing more."""
        nothing_runs = self.unprepared and self.ratio is None
        return nothing_runs or self.ends_the_test

    @property
    def ends_the_test(self) -> bool:
        return bool({HOST_ERROR, PLUGIN_ERROR} & set(self.kinds))

    def joined(self, later: "Verdict") -> "Verdict":
        """With what a further call on the same input showed."""
        ways = {finding.way for finding in self.findings}
        fused = [v.fused for v in (self, later) if v.fused is not None]
        return Verdict(
            [*self.findings, *(f for f in later.findings if f.way not in ways)],
            self.unsupported or later.unsupported,
            max((v.ratio for v in (self, later) if v.ratio is not None), default=None),
            all(fused) if fused else None,
            self.pictures or later.pictures,
            self.raised_while or later.raised_while,
            (self.diagnosis if self.findings else None) or later.diagnosis or self.diagnosis,
            self.lowered or later.lowered,
            self.slow or later.slow,
            list(dict.fromkeys([*self.notes, *later.notes])),
            self.cut_short or later.cut_short,
            self.needs_chip or later.needs_chip,
        )


def stopped_by(error: Exception) -> Verdict:
    error = OutOfMemory() if is_out_of_memory(error) else error
    if isinstance(error, Unsupported):
        reason, ours = str(error) or "no reason given", isinstance(error, NotModelled | CannotRun)
        return Verdict(unsupported=reason, cut_short=True, needs_chip=ours)
    if isinstance(error, WrongResult):
        return Verdict([Finding(*error.args)], cut_short=True)
    if isinstance(error, Raised):
        finding = Finding("raised", f"raised {error}")
        return Verdict([finding], raised_while=error.phase, cut_short=True)
    if isinstance(error, SetupError) and not isinstance(error, PluginError):
        return Verdict([Finding(HOST_ERROR, str(error))])
    text = f"{_OUR_ERROR}\n{''.join(traceback.format_exception(error)).rstrip()}"
    return Verdict([Finding(PLUGIN_ERROR, text)])


def encodable(verdict: Verdict) -> Verdict:
    """An exception's text may hold a lone surrogate, which neither xdist nor TOML can carry."""

    def escaped(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    findings = [replace(finding, text=escaped(finding.text)) for finding in verdict.findings]
    unsupported = verdict.unsupported and escaped(verdict.unsupported)
    return replace(verdict, findings=findings, unsupported=unsupported)
