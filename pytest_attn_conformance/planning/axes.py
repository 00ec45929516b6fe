"""The space that a suite is planned over, and a case as one point of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .patterns import parse

GROUPS = ("core", "masks", "transforms", "edges", "pairs")
LEVELS = ("smoke", "standard", "thorough")


@dataclass(frozen=True)
class Axis:
    """One option. Its first value is the default, which case ids leave out.

    `values` each run alone, in `group`, and in every pair. `rare` ones run only in named cases.
    """

    name: str
    group: str
    values: tuple[str, ...]
    rare: tuple[str, ...] = ()

    @property
    def every(self) -> tuple[str, ...]:
        return self.values + self.rare


@dataclass(frozen=True)
class Tier:
    """Axes and named cases that are planned together, after every earlier tier.

    A new option or case goes in a new tier, where it cannot move an existing id. A named case is
    a recipe: values joined by `+`, where `a|b` takes the first that is claimed and `?a` is left
    out if it is not.
    """

    axes: tuple[Axis, ...] = ()
    named: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Space:
    """`forbidden` patterns match no case. `leading` recipes, all in the plan, run first."""

    tiers: tuple[Tier, ...]
    forbidden: tuple[str, ...] = ()
    leading: tuple[str, ...] = ()

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for tier in self.tiers for axis in tier.axes)

    @cached_property
    def axis_of(self) -> dict[str, str]:
        return {value: axis.name for axis in self.axes for value in axis.every}

    @cached_property
    def defaults(self) -> dict[str, str]:
        return {axis.name: axis.values[0] for axis in self.axes}

    def allows(self, row: Mapping[str, str]) -> bool:
        return not any(parse(pattern).matches(row.values()) for pattern in self.forbidden)

    def spell(self, row: Mapping[str, str]) -> str:
        chosen = [row[name] for name, default in self.defaults.items() if row[name] != default]
        return "+".join(chosen) or "default"

    def without(self, patterns: Iterable[str]) -> "Space":
        """This space less what the patterns match. An axis may be left with no value."""
        dropped: set[str] = set()
        forbidden = list(self.forbidden)
        for text in patterns:
            pattern = parse(text)
            if len(pattern.terms) == 1 and not pattern.terms[0].negated:
                dropped.update(filter(pattern.mentions, self.axis_of))
            else:
                forbidden.append(text)

        def kept(values: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(value for value in values if value not in dropped)

        tiers = tuple(
            replace(
                t, axes=tuple(replace(a, values=kept(a.values), rare=kept(a.rare)) for a in t.axes)
            )
            for t in self.tiers
        )
        return Space(tiers, tuple(forbidden), self.leading)

    def with_axis(self, name: str, **changes: tuple[str, ...]) -> "Space":
        """This space with other `values` or `rare` ones on one axis."""

        def changed(a: Axis) -> Axis:
            values, rare = changes.get("values", a.values), changes.get("rare", a.rare)
            return replace(a, values=values, rare=rare) if a.name == name else a

        tiers = tuple(replace(tier, axes=tuple(map(changed, tier.axes))) for tier in self.tiers)
        return replace(self, tiers=tiers)


@dataclass(frozen=True)
class Case:
    """A value on every axis, defaults included."""

    group: str
    name: str
    values: Mapping[str, str]

    @property
    def id(self) -> str:
        return f"{self.group}[{self.name}]"

    def __getitem__(self, axis: str) -> str:
        return self.values[axis]

    def has(self, pattern: str) -> bool:
        return parse(pattern).matches(self.values.values())
