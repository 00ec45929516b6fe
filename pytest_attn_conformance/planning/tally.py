"""How often each t-tuple is covered by a set of rows that is being edited.

A *cell* is one value of one axis. A *face* is a tuple of t - 1 cells, so a t-tuple is a cell plus
a face, in t ways. Faces are numbered, and sets of them are the bits of an int. The cost of
changing a cell is then two ANDs and two bit counts, which is what lets plain Python search.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from math import prod

from .solver import Row, Solver

Cells = tuple[tuple[int, int], ...]

# The count of a tuple that no row has to cover. It never comes down to one.
_SETTLED = 1 << 29


class Tally:
    def __init__(
        self, levels: Sequence[int], strength: int, solver: Solver, given: Sequence[Row]
    ) -> None:
        self.levels = levels
        self.rows: list[list[int]] = []
        self.row_faces: list[int] = []
        self._row_face_numbers: list[list[int]] = []
        # By axis and value: the rows that hold the cell; the faces that agree with it; the faces
        # that make with it a tuple that no row covers, or exactly one.
        self.holders = [[0] * size for size in levels]
        self.agreeing = [[0] * size for size in levels]
        self.uncovered = [[0] * size for size in levels]
        self.unique = [[0] * size for size in levels]
        self.faces_on_axis = [0] * len(levels)
        self.tuples: list[Cells] = []
        self.missing: list[int] = []
        self.lower_bound = 0
        self._number_tuples(strength, solver, given, self._number_faces(strength - 1))

    def _number_faces(self, size: int) -> dict[Cells, int]:
        levels, numbers = self.levels, dict[Cells, int]()
        self._groups: list[tuple[int, list[tuple[int, int]]]] = []
        self._groups_with: list[list[tuple[int, int]]] = [[] for _ in levels]
        self._groups_without: list[list[int]] = [[] for _ in levels]
        for group, axes in enumerate(combinations(range(len(levels)), size)):
            strides = [(a, prod(levels[b] for b in axes if b > a)) for a in axes]
            self._groups.append((len(numbers), strides))
            for axis, stride in strides:
                self._groups_with[axis].append((group, stride))
            for axis in set(range(len(levels))).difference(axes):
                self._groups_without[axis].append(group)
            for face in self._all_cells(axes):
                bit = 1 << len(numbers)
                numbers[face] = len(numbers)
                for axis, value in face:
                    self.agreeing[axis][value] |= bit
                    self.faces_on_axis[axis] |= bit
        self.all_faces = (1 << len(numbers)) - 1
        for axis, by_value in enumerate(self.agreeing):
            elsewhere = self.all_faces ^ self.faces_on_axis[axis]
            by_value[:] = [faces | elsewhere for faces in by_value]
        return numbers

    def _number_tuples(
        self, strength: int, solver: Solver, given: Sequence[Row], faces: dict[Cells, int]
    ) -> None:
        bits = [1 << number for number in range(len(faces))]
        # Number 0 stands for every tuple that is impossible or already given.
        self.tuples.append(())
        self._tuple_at = [[[0] * len(faces) for _ in range(size)] for size in self.levels]
        self._views: list[list[tuple[int, int, int]]] = [[]]
        for axes in combinations(range(len(self.levels)), strength):
            before = len(self.tuples)
            done = {tuple([(axis, row[axis]) for axis in axes]) for row in given}
            constrained = [i for i, axis in enumerate(axes) if solver.constrains(axis)]
            for cells in self._all_cells(axes):
                if cells in done or not all(
                    solver.can_add(dict(cells[:i]), *cells[i]) for i in constrained
                ):
                    continue
                views = []
                for i, (axis, value) in enumerate(cells):
                    face = faces[cells[:i] + cells[i + 1 :]]
                    self._tuple_at[axis][value][face] = len(self.tuples)
                    self.uncovered[axis][value] |= bits[face]
                    views.append((axis, value, bits[face]))
                self._views.append(views)
                self.tuples.append(cells)
            self.lower_bound = max(self.lower_bound, len(self.tuples) - before)
        self.missing = list(range(1, len(self.tuples)))
        self._place = list(range(-1, len(self.missing)))
        self._counts = [_SETTLED] + [0] * len(self.missing)

    def _all_cells(self, axes: Sequence[int]) -> Iterator[Cells]:
        return product(*([(axis, value) for value in range(self.levels[axis])] for axis in axes))

    def append(self, row: Sequence[int]) -> None:
        faces = self.all_faces
        for axis, value in enumerate(row):
            faces &= self.agreeing[axis][value]
            self.holders[axis][value] |= 1 << len(self.rows)
        self.rows.append(list(row))
        self.row_faces.append(faces)
        self._row_face_numbers.append(
            [first + sum([row[a] * step for a, step in strides]) for first, strides in self._groups]
        )
        self._add(self._tuples_of(-1))

    def remove(self, index: int) -> None:
        self._subtract(self._tuples_of(index))
        del self.rows[index], self.row_faces[index], self._row_face_numbers[index]
        below = (1 << index) - 1
        for by_value in self.holders:
            by_value[:] = [rows & below | rows >> 1 & ~below for rows in by_value]

    def change(self, index: int, axis: int, value: int) -> None:
        row, numbers = self.rows[index], self._row_face_numbers[index]
        old, row[axis] = row[axis], value
        faces = [numbers[group] for group in self._groups_without[axis]]
        self._subtract(map(self._tuple_at[axis][old].__getitem__, faces))
        self._add(map(self._tuple_at[axis][value].__getitem__, faces))
        for group, stride in self._groups_with[axis]:
            numbers[group] += (value - old) * stride
        self.holders[axis][old] ^= 1 << index
        self.holders[axis][value] ^= 1 << index
        held = self.all_faces
        for by_value, cell in zip(self.agreeing, row, strict=True):
            held &= by_value[cell]
        self.row_faces[index] = held

    def worth(self, index: int) -> int:
        """t times the number of tuples that only this row covers."""
        faces, row = self.row_faces[index], self.rows[index]
        return sum([(faces & self.unique[a][v]).bit_count() for a, v in enumerate(row)])

    def _tuples_of(self, index: int) -> list[int]:
        numbers = self._row_face_numbers[index]
        return sorted(
            {
                self._tuple_at[axis][value][numbers[group]]
                for axis, value in enumerate(self.rows[index])
                for group in self._groups_without[axis]
            }
        )

    def _add(self, tuples: Iterable[int]) -> None:
        counts, views, unique, uncovered = self._counts, self._views, self.unique, self.uncovered
        for number in tuples:
            counts[number] = count = counts[number] + 1
            if count == 2:
                for axis, value, bit in views[number]:
                    unique[axis][value] ^= bit
            elif count == 1:
                for axis, value, bit in views[number]:
                    unique[axis][value] ^= bit
                    uncovered[axis][value] ^= bit
                last = self.missing.pop()
                if last != number:
                    self._place[last] = self._place[number]
                    self.missing[self._place[last]] = last

    def _subtract(self, tuples: Iterable[int]) -> None:
        counts, views, unique, uncovered = self._counts, self._views, self.unique, self.uncovered
        for number in tuples:
            counts[number] = count = counts[number] - 1
            if count == 1:
                for axis, value, bit in views[number]:
                    unique[axis][value] ^= bit
            elif count == 0:
                for axis, value, bit in views[number]:
                    unique[axis][value] ^= bit
                    uncovered[axis][value] ^= bit
                self._place[number] = len(self.missing)
                self.missing.append(number)
