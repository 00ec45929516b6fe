"""The faults that a function takes over from a library that it calls, as a built-in lists them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from .. import registry
from ..core.decorating import layers
from ..core.findings import Finding
from ..core.known.entry import KnownFailure
from ..core.suite import Suite
from ..errors import SetupError
from ..planning.axes import Case
from ..targets import Evidence
from . import loading, reach


@dataclass(frozen=True)
class Inherited:
    suite: Suite
    evidence: Evidence

    def __call__(self, case: Case, findings: Sequence[Finding]) -> str | None:
        """Only if one entry accounts for all that is wrong."""
        for callee, built_in, entry in self._entries:
            if entry.matches(case) and all(map(entry.excuses, findings)):
                # Code that names a library's function need not take that path in this call.
                is_it = callee in map(_name, layers(self.suite.implementation.original))
                fault = f"{'' if is_it else 'probably '}a fault of {callee}"
                return f"{fault}, which the built-in {built_in} lists: {entry.reason}"
        return None

    @cached_property
    def _entries(self) -> list[tuple[str, str, KnownFailure]]:
        implementation = self.suite.implementation
        flag = registry.flags().get(self.suite.operator.name)
        if implementation.built_in or flag is None:
            return []
        levels = reach.reached(implementation.original)
        called = {_name(thing) for level in levels for thing in filter(callable, level)}
        return [
            (callee, built_in, entry)
            for built_in, callee in flag.wrapping.items()
            if callee in called
            for entry in self._listed_by(built_in)
        ]

    def _listed_by(self, built_in: str) -> Iterator[KnownFailure]:
        suite, target = self.suite, self.evidence.target
        with suppress(SetupError):  # As when it needs another library too.
            fields = suite.operator.declared_on(loading.load(suite.operator.name, built_in, []))
            declared = suite.operator.declaring(fields).for_platform(target.platform)
            # One function of JAX's has several kernels, and a backend says which one is meant.
            if declared.backend == suite.backend or not suite.framework.simulates:
                entries = declared.known_failures
                yield from (e for e in entries if e.applies(target.name, self.evidence.level))


def _name(function: object) -> str:
    return f"{reach.package_of(function)}'s {getattr(function, '__name__', '')}"
