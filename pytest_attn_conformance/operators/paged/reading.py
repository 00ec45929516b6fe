"""What the paged oracle must know of a call, beyond its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...core.call import Arrays
from ..attention.options import Option


@dataclass(frozen=True)
class Reading:
    loose: Sequence[str] = ()
    options: Mapping[str, Option] = field(default_factory=dict)
    """The user's own."""
    only_finite: bool = False
    stored: Arrays = field(default_factory=dict)
    """The quantised "key" and "value" rows that the function wrote, where a tie left a choice."""
    step: int = 0
    """Of a generation, from 1."""
    later: Sequence[Arrays] = ()
    """The arrays that each of its later steps changes."""

    # Misreadings.
    positions_from_zero: bool = False
    reads_before_writing: bool = False
