"""A known failure: a strict expectation that some cases fail, with the reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ...errors import SetupError, unknown
from ...planning.axes import INPUT, Case
from ...planning.ids import name_in
from ...planning.patterns import parse
from ...targets import EVIDENCE_LEVELS, TARGETS
from ...versions import is_installed
from ..findings import Finding

KINDS = (
    *("values", "gradient", "shape", "dtype", "not-finite"),
    *("raised", "not-refused", "fell-back", "memory", "changed-input", "out-of-bounds"),
    *("not-repeatable", "not-batch-invariant", "hides-nan"),
)


@dataclass(frozen=True, kw_only=True)
class KnownFailure:
    """Names one `case` by its id, or every case that matches the pattern `when`.

    A listed case that passes fails the run. `kinds`, `arrays`, `match` (text in the message) and
    `message` (its gist) keep the entry from excusing another fault, and so do the `inputs` of a
    `case`. `versions`, `targets` and `evidence` limit where it holds:

        KnownFailure(when="float16", kinds=["raised"], versions={"lib": "<2"}, reason="...")
    """

    reason: str
    case: str | None = None
    when: str | None = None
    kinds: Sequence[str] = ()
    match: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    targets: Sequence[str] = ()
    evidence: Sequence[str] = ()
    inputs: Sequence[str] = ()
    arrays: Sequence[str] = ()
    message: str = ""

    def __post_init__(self) -> None:
        for name in ("reason", "case", "when", "match", "message"):
            if not isinstance(getattr(self, name), str | None):
                raise SetupError(f"{name} must be text, not {getattr(self, name)!r}")
        if not (self.reason or "").strip():
            raise SetupError("a known failure needs a reason")
        if (self.case is None) == (self.when is None):
            raise SetupError("a known failure needs either `case` or `when`, and not both")
        if self.when is not None:
            parse(self.when)
        for name, choices in (
            ("kinds", KINDS),
            ("targets", TARGETS),
            ("evidence", EVIDENCE_LEVELS),
        ):
            given = getattr(self, name)
            listed = given if isinstance(given, list | tuple) else [given]
            object.__setattr__(self, name, tuple(str(item).strip().lower() for item in listed))
            for item in getattr(self, name):
                if item not in choices:
                    raise unknown(name.removesuffix("s"), item, choices)
        for name, example in (("inputs", "low-logits"), ("arrays", "dbias")):
            given = getattr(self, name)
            listed = [given] if isinstance(given, str) else given
            if not isinstance(listed, list | tuple) or not all(isinstance(x, str) for x in listed):
                raise SetupError(f'{name} takes a list such as ["{example}"], not {given!r}')
            object.__setattr__(self, name, tuple(item.strip() for item in listed))
        if self.inputs and self.when is not None:
            raise SetupError("inputs goes with `case`; with `when`, name the input in the pattern")
        if not isinstance(self.versions, Mapping):
            raise SetupError('versions maps a package to a range, as in {mylib = "<0.9"}')
        for package, wanted in self.versions.items():
            try:
                SpecifierSet(str(wanted))
            except InvalidSpecifier:
                raise SetupError(
                    f'{wanted!r} is no version range for {package}; write "<0.9" or "==0.8.1"'
                ) from None

    @property
    def always(self) -> bool:
        return not (self.versions or self.targets or self.evidence)

    def describe(self) -> str:
        return self.case or f"when {self.when}"

    def matches(self, case: Case) -> bool:
        if self.when is not None:
            return case.has(self.when)
        return self.names(case.id)

    def covers(self, case: Case, test: str, run: Case) -> bool:
        """Whether it speaks of this run, which the test of that case made."""
        if self.when is not None:
            # A point beside a threshold also goes by the case that found it, such as `paths-S`.
            if run.at and replace(run, values={**run.values, INPUT: case[INPUT]}).has(self.when):
                return True
            return run.has(self.when)
        if self.names(case.id) or self.names(test):
            named = run.input.lower() in map(str.lower, self.inputs)
            return named or not (self.inputs or run.varied)
        return False

    def names(self, test: str) -> bool:
        """`test` is a case's id, with the parameters of the host's fixtures in it if it has any."""
        return name_in(self.case or "") == name_in(test)

    def belongs_to(self, test: str) -> bool:
        """Whether an update rewrites it when `test` runs. Any other entry may hold elsewhere."""
        return self.always and self.names(test)

    def applies(self, target: str, evidence: str) -> bool:
        """`target` is a target's name or, for an attached device, its platform."""
        platforms = [TARGETS[name].platform for name in self.targets]
        return (
            (not self.targets or target in (*self.targets, *platforms))
            and (not self.evidence or evidence in self.evidence)
            and all(is_installed(package, str(wanted)) for package, wanted in self.versions.items())
        )

    def excuses(self, finding: Finding) -> bool:
        return (
            finding.kind in (self.kinds or KINDS)
            and (not self.arrays or finding.about in map(str.lower, self.arrays))
            and (self.match or "") in finding.text
            and (not self.message or self.message.lower().split() == finding.gist.lower().split())
        )
