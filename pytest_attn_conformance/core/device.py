"""Notices when the device is lost, as after an illegal access, and says what took it down."""

from collections.abc import Callable
from dataclasses import dataclass

from .findings import CRASHED, HOST_ERROR, Finding
from .verdict import Verdict, stopped_by

_LOST = "the device answers no call after {}, as after an illegal memory access"


class _Lost(Exception):
    """Its argument is what ran last."""


@dataclass
class Device:
    works: Callable[[], bool]
    lost: bool = False

    def require(self, after: str = "this case") -> None:
        """For a call whose error may have been swallowed."""
        if not (self.lost or self.works()):
            raise _Lost(after)

    def lost_before(self) -> Verdict | None:
        """For a case that cannot run, since another test or an earlier run took the device down."""
        if self.works():
            return None
        self.lost = True
        return Verdict([Finding(HOST_ERROR, _LOST.format("what ran before this case"))])

    def stopped_by(self, error: Exception) -> Verdict:
        verdict, after = stopped_by(error), "this case"
        if isinstance(error, _Lost):
            verdict, after = Verdict(), str(error)
        elif self.works():
            return verdict
        self.lost = True
        return Verdict([Finding(CRASHED, _LOST.format(after)), *verdict.findings])
