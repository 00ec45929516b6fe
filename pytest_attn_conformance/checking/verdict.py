"""The verdict on one input, and the one that an exception amounts to."""

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..contract.executor import Phase, Raised
from ..contract.findings import HOST_ERROR, PLUGIN_ERROR, Finding, Picture
from ..contract.result_types import WrongResult
from ..errors import PluginError, SetupError, Unsupported
from .diagnosis import Diagnosis

_OUR_ERROR = "this is an error in pytest-attn-conformance, and says nothing about your function:"


@dataclass(frozen=True)
class Verdict:
    """On one input."""

    findings: Sequence[Finding] = ()
    unsupported: str | None = None
    ratio: float | None = None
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

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(finding.kind for finding in self.findings))

    @property
    def misreading(self) -> str | None:
        return self.diagnosis.misreading if self.diagnosis else None

    @property
    def holds_for_every_input(self) -> bool:
        """Whether it came from the program, before any input's values could matter."""
        unprepared = self.lowered or self.raised_while in ("tracing", "compiling")
        return unprepared or bool({"shape", "dtype", HOST_ERROR, PLUGIN_ERROR} & set(self.kinds))


def way_of(finding: Finding) -> str:
    """How a case fails. Another exception is another way, but not one with other figures."""
    if finding.kind != "raised":
        return finding.kind
    return " ".join(re.findall(r"\b[A-Za-z_]+\b", finding.text.partition("\n")[0])[:6])


def stopped_by(error: Exception) -> Verdict:
    if isinstance(error, Unsupported):
        return Verdict(unsupported=str(error) or "no reason given")
    if isinstance(error, WrongResult):
        return Verdict([Finding(*error.args)])
    if isinstance(error, Raised):
        return Verdict([Finding("raised", f"raised {error}")], raised_while=error.phase)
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
