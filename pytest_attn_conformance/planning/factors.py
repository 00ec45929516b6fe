"""Some axes of a space as a covering array sees them: numbered levels, and constraints on those."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product

from .axes import Space
from .constraints import Constraint
from .patterns import parse
from .verify import prove

Row = dict[str, str]
Classes = tuple[str, ...]


class Factors:
    """A choice is a value, or several joined by `+`. Any other axis keeps its default.

    Choices with the same `classes` count as one level, and the first speaks for them all in a
    constraint. A choice with several classes, such as a shape, is a factor for each.
    """

    def __init__(
        self, space: Space, choices: Mapping[str, Sequence[str]], classes: Mapping[str, Classes]
    ) -> None:
        self.space = space
        self._members: dict[str, dict[Classes, list[Row]]] = defaultdict(dict)
        for axis, choice in ((a, choice) for a in choices for choice in choices[a]):
            if axis not in space.idle and space.axis_of.keys() >= set(values := choice.split("+")):
                members = self._members[axis].setdefault(classes.get(choice, (choice,)), [])
                members.append({space.axis_of[value]: value for value in values})
        self._factors = [
            (axis, list(dict.fromkeys(column)))
            for axis, members in self._members.items()
            for column in zip(*members, strict=True)
        ]
        self.axes = list(self._members)
        self.levels = [len(names) for _, names in self._factors]

    def constraint(self, axes: Sequence[str], allows: Callable[[Row], bool]) -> Constraint:
        """`allows` may read only these axes."""
        scope = [i for i, (axis, _) in enumerate(self._factors) if axis in (axes or self.axes[:1])]
        good = {
            levels
            for levels in product(*(range(self.levels[i]) for i in scope))
            if (row := self._first(zip(scope, levels, strict=True))) and allows(row)
        }
        return Constraint(tuple(scope), lambda *levels: levels in good)

    def mentioned(self, text: str) -> list[str]:
        """The axes that a pattern reads. One that is left out would be read at its default."""
        mentions, space = parse(text).mentions, self.space
        return [
            axis
            for axis, members in self._members.items()
            if any(
                mentions(value) or mentions(space.like.get(value, value))
                for first, *_ in members.values()
                for value in (*first.values(), *map(space.defaults.__getitem__, first))
            )
        ]

    def ruling_out(self, text: str) -> Constraint:
        return self.constraint(
            self.mentioned(text), lambda row: not self.space.matches_any([text], row)
        )

    def decoded(
        self, rows: Iterable[Sequence[int]], allows: Callable[[Row], bool]
    ) -> Iterator[Row]:
        """Each class gives the allowed choice that has met the row's other classes least."""
        met: dict[tuple[str, ...], Counter[tuple[int, int]]] = defaultdict(Counter)
        for levels in rows:
            cells = list(enumerate(levels))
            row = self._first(cells)
            assert row
            for axis, classes in self._classes(cells).items():
                if len(members := self._members[axis][classes]) > 1:
                    fit = (member for member in members if allows(row | member))
                    best = min(fit, key=lambda m: sum(met[*m.values()][cell] for cell in cells))
                    met[*best.values()].update(cells)
                    row |= best
            yield row

    def encoded(self, row: Mapping[str, str]) -> tuple[int, ...]:
        def classes(axis: str) -> Classes:
            members = self._members[axis]
            held = ((len(m), c) for c in members for m in members[c] if m.items() <= row.items())
            return max(held)[1]

        names = [name for axis in self.axes for name in classes(axis)]
        return tuple(all_.index(n) for n, (_, all_) in zip(names, self._factors, strict=True))

    def proven(self, strength: int, rows: Iterable[Row], rules: Sequence[Constraint]) -> int:
        return prove(self.levels, strength, map(self.encoded, rows), rules)

    def _classes(self, cells: Iterable[tuple[int, int]]) -> dict[str, Classes]:
        classes: dict[str, Classes] = {}
        for factor, level in cells:
            axis, names = self._factors[factor]
            classes[axis] = (*classes.get(axis, ()), names[level])
        return classes

    def _first(self, cells: Iterable[tuple[int, int]]) -> Row | None:
        """None if no choice has these classes."""
        row = dict(self.space.defaults)
        for axis, classes in self._classes(cells).items():
            if classes not in self._members[axis]:
                return None
            row |= self._members[axis][classes][0]
        return row
