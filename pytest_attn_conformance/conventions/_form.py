"""What a convention learns of a function, what it answers, and how its calls reach the function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

OUT = "out o output"
"""The names of a parameter that a result is written into."""


@dataclass(frozen=True)
class Callee:
    """All that is known of a function before it is called."""

    name: str
    package: str
    defaults: Mapping[str, Any]
    """Of each named parameter, in order. One that has none has `Parameter.empty`."""
    annotations: Mapping[str, str]
    is_open: bool
    """Whether it has `**kwargs`, or no signature to read."""
    attributes: frozenset[str]
    """The names that its code looks up, or has as strings."""
    framework: str
    operator: str
    """The one that was asked for."""
    declared: Mapping[str, Any]

    def find(self, names: str) -> str | None:
        """The first of these names, with spaces between, that is a parameter."""
        return next((name for name in names.split() if name in self.defaults), None)

    def requires(self, name: str | None) -> bool:
        return self.defaults.get(name or "") is Parameter.empty

    @property
    def out(self) -> str | None:
        """The parameter that it needs for its result."""
        return self.find(OUT) if self.requires(self.find(OUT)) else None


@dataclass(frozen=True)
class Send:
    """Calls the function by its own names. A keyword that has no role goes as it is."""

    function: Callable[..., Any]
    names: Mapping[str, str | None]
    """The function's name for each role. None if it lacks that one, which is then left out."""
    off: Mapping[str, Any]
    """What is passed for a role that a call lacks."""
    traits: Mapping[str, Any]

    def __call__(self, *operands: Any, **values: Any) -> Any:
        off = dict(self.off)
        if "scale" in off:
            off["scale"] = next(x for x in operands if hasattr(x, "shape")).shape[-1] ** -0.5
        pairs = [(self.names.get(role, role), x) for role, x in (*off.items(), *values.items())]
        return self.function(*operands, **{name: x for name, x in pairs if name})


@dataclass(frozen=True)
class Form:
    """One signature of a family. A role is a keyword of the contract, or any other argument."""

    operator: str
    query: str
    """Its axes as the function gets it, for the header."""
    call: Callable[..., Any] | None
    """It takes a `Send` and then the contract's arguments, and gives the contract's results."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The family's names for each role, with spaces between."""
    off: Mapping[str, Any] = field(default_factory=dict)
    """The family's value for a role that a call lacks, where that is not None."""
    declared: Mapping[str, Any] = field(default_factory=dict)
    traits: Mapping[str, Any] = field(default_factory=dict)
    """Plain values that `call` has to know."""
    certain: bool = False
    """Whether the function's names leave no doubt that it is of this family."""
    frameworks: tuple[str, ...] = ()
    """Those whose arrays `call` can take, unless it takes any."""
    leading: int = 3
    """How many arguments `call` passes by position."""
    note: str = ""
    """For the summary: what this form leaves unchecked."""
    unnamed: tuple[str, ...] = ()
    """The names that the function is taken to have if it has `**kwargs`."""

    def found(self, callee: Callee) -> dict[str, str]:
        """The function's name for each role that it has."""
        taken = (*callee.defaults, *self.unnamed * callee.is_open)
        # Where a family has several, the first counts.
        return {
            role: name
            for role, names in self.names.items()
            for name in reversed(names.split())
            if name in taken
        }
