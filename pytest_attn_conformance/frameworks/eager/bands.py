"""Guard bands around the buffers of a call. It is pasted into scripts, so it stands alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

BAND = 2**14
"""Bytes on each side. It keeps any alignment."""
_taking: ContextVar["Bands | None"] = ContextVar("bands", default=None)


class Bands:
    """Beside floats they hold NaN. Beside integers they hold 0, which is safe as an index."""

    def __init__(self) -> None:
        self._bands: list[tuple[str, Any, np.ndarray]] = []

    def around(self, name: str, x: Any) -> Any:
        """A copy that lies between two bands."""
        # Each buffer has a NaN of its own, or one that is copied from band to band would not show.
        word = 0xFFFF - len(self._bands) // 2 % 64 if "float" in str(x.dtype) else 0
        filling = np.full(BAND // 2, word, np.uint16).view(np.uint8)
        inside, memory = self._enclosed(x, filling)
        self._bands.append((f"before the start of {name}", memory[:BAND], filling))
        self._bands.append((f"past the end of {name}", memory[-BAND:], filling))
        return inside

    def overruns(self) -> Iterator[str]:
        """Since it was last asked."""
        for n, (where, band, before) in enumerate(self._bands):
            if (now := self._read(band)).tobytes() != before.tobytes():
                self._bands[n] = where, band, now.copy()
                yield f"writes {where}"

    @contextmanager
    def taking(self) -> Iterator[None]:
        """Meanwhile, `guarded` puts buffers between these bands."""
        token = _taking.set(self)
        try:
            yield
        finally:
            _taking.reset(token)

    def _enclosed(self, x: Any, filling: np.ndarray) -> tuple[Any, Any]:
        """The copy, and its bytes with those of the bands."""
        memory = np.concatenate([filling, np.frombuffer(x.tobytes(), np.uint8), filling])
        return memory[BAND:-BAND].view(x.dtype).reshape(x.shape), memory

    def _read(self, band: Any) -> np.ndarray:
        return band


def guarded(name: str, x: Any) -> Any:
    """For a buffer that is made on the way to the function."""
    return bands.around(name, x) if (bands := _taking.get()) else x
