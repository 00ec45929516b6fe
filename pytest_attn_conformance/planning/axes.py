"""The space that a suite is planned over, and a case as one point of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .patterns import any_matches, parse

GROUPS = ("core", "masks", "transforms", "edges", "pairs")
LEVELS = ("smoke", "standard", "thorough")
INPUT = "data"
"""The axis whose values change only what the arrays hold."""
REFUSED = "refused"
"""On that axis, it marks a call that has to raise."""


@dataclass(frozen=True)
class Axis:
    """One option. Its first value is the default, which case ids leave out.

    `values` each run alone, in `group`, and in every pair. `rare` ones run only in named cases
    or as hard inputs, and `sized` ones only in cases that choose sizes of their own.

    Stored ids spell these values in the order of the axes. So a released value may become rare,
    but it stays, and neither a default nor that order changes.
    """

    name: str
    group: str
    values: tuple[str, ...]
    rare: tuple[str, ...] = ()
    sized: tuple[str, ...] = ()
    optional: bool = False
    """Whether a function that claims only the default gets the plan that it would get without it.
    Any other axis sways which rows are chosen, even with one value."""

    @property
    def every(self) -> tuple[str, ...]:
        return self.values + self.rare + self.sized


@dataclass(frozen=True)
class Grid:
    """Some values of some axes, which meet in pairs of their own. Other axes keep their default.

    Values of several axes may go together, joined by `+`. Those with the same `classes` take
    turns, and the first should be the cheapest. A shape has a class for each of its sizes.
    """

    values: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    more: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Those that only varied calls have, since each would cost a compiled function programs."""
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    forbidden: tuple[str, ...] = ()
    costly: tuple[str, ...] = ()
    """The axes that `affordable` reads."""
    affordable: Callable[[Mapping[str, str]], bool] = lambda row: True


@dataclass(frozen=True)
class Space:
    """The table of an operator's axes, with the cases and inputs that no pair would give."""

    axes: tuple[Axis, ...]
    named: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By group, recipes for cases: values joined by `+`, where `a|b` takes the first that is
    claimed, and `?a` is left out if it is not."""
    forbidden: tuple[str, ...] = ()
    """Patterns that no planned case matches."""
    hiding: tuple[str, ...] = ()
    """Patterns in which one value keeps another from showing. Other pairs meet without them."""
    leading: tuple[str, ...] = ()
    """Recipes, all in the plan, that run first."""
    always: tuple[str, ...] = ()
    """Recipes, all in the plan, that the smoke level runs beside its first cases."""
    large: tuple[str, ...] = ("",)
    """Recipes, large enough for several blocks, that each value of a function's own axes gets."""
    uncertain: tuple[str, ...] = ()
    """Patterns of the cases that some machines cannot run."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The hard inputs, each with the pattern of the cases that it applies to; "" is all."""
    grid: Grid = field(default_factory=Grid)
    declined: tuple[str, ...] = ()
    """The patterns that a declaration leaves out. They bind all that runs, planned or not."""
    like: Mapping[str, str] = field(default_factory=dict)
    """A value is also left out wherever the value that it is like would be."""
    harder_than: Mapping[str, str] = field(default_factory=dict)
    """An added input is left out wherever the one that it outdoes is."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For a value that a recipe names, the declared one that takes its place."""

    @cached_property
    def axis_of(self) -> dict[str, str]:
        return {value: axis.name for axis in self.axes for value in axis.every}

    @cached_property
    def defaults(self) -> dict[str, str]:
        return {axis.name: axis.values[0] for axis in self.axes}

    @cached_property
    def hard_inputs(self) -> list[str]:
        """Those that are claimed."""
        return [name for name in self.inputs if name in self.axis_of]

    @cached_property
    def idle(self) -> set[str]:
        """The optional axes that are left with one paired value."""
        return {axis.name for axis in self.axes if axis.optional and len(axis.values) == 1}

    def axis(self, name: str) -> Axis:
        return next(axis for axis in self.axes if axis.name == name)

    def paired(self, pattern: str) -> list[str]:
        """The paired values that the pattern names."""
        return [v for axis in self.axes for v in axis.values if parse(pattern).mentions(v)]

    def allows(self, row: Mapping[str, str]) -> bool:
        return not self.matches_any(self.forbidden, row)

    def claims(self, row: Mapping[str, str]) -> bool:
        return not self.matches_any(self.declined, row)

    def matches_any(self, patterns: Sequence[str], row: Mapping[str, str]) -> bool:
        readings = {tuple(row.values()), tuple(self.like.get(v, v) for v in row.values())}
        return any(any_matches(tuple(patterns), values) for values in readings)

    def takes_input(self, row: Mapping[str, str]) -> bool:
        """Whether the row's input applies to the program of its other values."""
        program = {**row, INPUT: self.defaults[INPUT]}
        needs = self.inputs.get(row[INPUT])
        applies = needs == "" or (needs is not None and parse(needs).matches(program.values()))
        milder = {**row, INPUT: self.harder_than.get(row[INPUT], row[INPUT])}
        return applies and self.claims(row) and self.claims(milder)

    def can_run(self, row: Mapping[str, str]) -> bool:
        """Whether the row is one that could be planned, or such a program on a hard input."""
        program = {**row, INPUT: self.defaults[INPUT]}
        return self.allows(row) or (self.allows(program) and self.takes_input(row))

    def is_about_sizes(self, case: "Case") -> bool:
        sized = any(case[axis.name] in axis.sized for axis in self.axes)
        return sized or bool(case.sizes) or case.has("paths")

    def on_each_input(self, case: "Case") -> list["Case"]:
        """The case, and then its program on each other hard input that applies to it."""
        if case[INPUT] not in (self.defaults[INPUT], *self.inputs):
            return [case]
        rows = [{**case.values, INPUT: name} for name in self.inputs if name != case[INPUT]]
        return [
            case,
            *(
                replace(case, name=self.spell(row), values=row, extra=True)
                for row in filter(self.takes_input, rows)
            ),
        ]

    def spell(self, row: Mapping[str, str]) -> str:
        chosen = [row[name] for name, default in self.defaults.items() if row[name] != default]
        return "+".join(chosen) or "default"

    def without(self, patterns: Iterable[str]) -> "Space":
        """This space less what the patterns match. An axis may be left with no value."""
        patterns, dropped, forbidden = tuple(patterns), set[str](), list(self.forbidden)
        for text in patterns:
            terms = parse(text).terms
            if len(terms) == 1 and not terms[0].negated:
                dropped.update(v for v in self.axis_of if self.matches_any([text], {"": v}))
            else:
                forbidden.append(text)

        def kept(axis: Axis) -> Axis:
            lists = (axis.values, axis.rare, axis.sized)
            values, rare, sized = (tuple(v for v in x if v not in dropped) for x in lists)
            return replace(axis, values=values, rare=rare, sized=sized)

        axes, declined = tuple(map(kept, self.axes)), self.declined + patterns
        return replace(self, axes=axes, forbidden=tuple(forbidden), declined=declined)

    def with_axis(self, name: str, **changes: Any) -> "Space":
        """This space with other `values`, `rare` or `sized` ones on one axis."""
        axes = (replace(axis, **changes) if axis.name == name else axis for axis in self.axes)
        return replace(self, axes=tuple(axes))

    def adding(self, *axes: Axis, **named: tuple[str, ...]) -> "Space":
        """This space with more axes, and with more recipes in some groups."""
        recipes = {g: (*self.named.get(g, ()), *named.get(g, ())) for g in {**self.named, **named}}
        return replace(self, axes=(*self.axes, *axes), named=recipes)


@dataclass(frozen=True)
class Case:
    """A value on every axis, defaults included."""

    group: str
    name: str
    values: Mapping[str, str]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Those of a point beside one of the function's own thresholds."""
    at: str = ""
    """That point in short, such as `S=3001`."""
    extra: bool = False
    """Whether the input is another than its test's own."""
    varied: bool = False
    """Whether it is a call with other values than those of the test that makes it."""

    @property
    def is_own(self) -> bool:
        """Whether it is a test's own program, on its own input."""
        return not (self.extra or self.varied)

    @property
    def input(self) -> str:
        """What tells it from the others that one test runs: an id, or a name for `--attn-input`."""
        if self.varied:
            return self.id
        return f"{self.at}+{self.name}" if self.at else self[INPUT]

    @property
    def id(self) -> str:
        return f"{self.group}[{self.name}]"

    def __getitem__(self, axis: str) -> str:
        return self.values[axis]

    def has(self, pattern: str) -> bool:
        """Whether its values match. A word also stands for the values that begin `word-`."""
        return parse(pattern).matches(self.values.values())
