"""What a failure can say only with help from outside the core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..planning.axes import Case
from .findings import Finding
from .workload import Workload


@dataclass(frozen=True)
class Insight:
    other_call: Callable[[], str | None] = lambda: None
    """A hint, if the function takes another framework's arrays, or another layout."""
    received: Callable[[Workload], str | None] = lambda workload: None
    """The arguments of its call, as the function gets them."""
    inherited: Callable[[Case, Sequence[Finding]], str | None] = lambda case, findings: None
    """The known fault of a library that it calls, if these findings are that."""
