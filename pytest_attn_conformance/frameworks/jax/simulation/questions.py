"""Who asked about the simulated device. Code that remembers an answer cannot be made to forget."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ....frames import library_of
from .state import simulated

_MANUAL = 'see "Remembered answers" in docs/simulation.md'
NOT_ASKED = (
    "it did not ask about the device. If it remembers an earlier answer, by functools.cache or "
    f"from its import, it still sees the CPU; {_MANUAL}"
)

_asked: list[str] = []
_count = 0


def note(frame: FrameType) -> None:
    global _count
    _count += 1
    place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    if library_of(frame) != "jax":
        _asked[:] = [*(other for other in _asked if other != place), place][-3:]


def count() -> int:
    return _count


@contextmanager
def naming_remembered_answers() -> Iterator[None]:
    """Around what fails when code calls a chip's kernel after the simulation has ended."""
    try:
        yield
    except Exception as error:
        if _asked and simulated() is None:
            error.args = (
                f"{error}\nA chip was simulated earlier, and {', '.join(_asked)} asked about it. "
                f"Code that remembers that answer, as by functools.cache, still sees it; {_MANUAL}",
            )
        raise
