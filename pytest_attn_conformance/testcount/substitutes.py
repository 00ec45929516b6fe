"""In a serial run, other cases take the place of the chosen ones that skip."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from .choice import Missing, Row


class Substitutes:
    """For one function. Tell it of each case that ends, and it says which are to run next."""

    def __init__(
        self, rows: Sequence[Row], strength: int, chosen: Collection[int], others: Sequence[int]
    ) -> None:
        self._rows, self._strength, self._others = rows, strength, others
        self._waiting, self._ran = set(chosen), list[int]()
        self._missing: Missing | None = None
        self._reserve: Iterator[int] = iter(())
        self.queue: list[int] = []

    def ended(self, index: int, ran: bool) -> None:
        self._waiting.discard(index)
        if self._missing is None:
            self._ran += [index] * ran
            if self._waiting:
                return
            self._start()
        assert self._missing is not None
        if ran:
            self._missing.add(self._rows[index])
        # pytest tears a case's fixtures down as far as the case after it needs. So two are queued,
        # to keep a module's fixtures alive, and one that pytest has counted on must still run.
        promised = [other for other in self.queue if other != index]
        useful = list(filter(self._is_useful, promised))
        self.queue = [*useful, *islice(self._reserve, 2 - len(useful))] or promised

    def _is_useful(self, index: int) -> bool:
        return bool(self._missing and self._missing.gain(self._rows[index]))

    def _start(self) -> None:
        self._missing = missing = Missing(self._rows, self._strength)
        for index in self._ran:
            missing.add(self._rows[index])
        if missing:
            ranked = sorted(self._others, key=lambda index: -missing.gain(self._rows[index]))
            self._reserve = filter(self._is_useful, ranked)
