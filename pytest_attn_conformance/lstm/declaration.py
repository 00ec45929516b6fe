"""What an LSTM can declare, and the space that it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from ..contract.declaration import Declaration
from ..planning.axes import Space
from .axes import SPACE


@dataclass(frozen=True, kw_only=True)
class LstmDeclaration(Declaration):
    stacked: bool = False

    OPERATOR = "lstm"
    KEYWORDS: ClassVar[Mapping[str, str]] = {
        "seq_lengths": "lengths",
        "mask": "mask",
        "reverse": "reverse|explicit-forward",
        "bidirectional": "stacked-bidi|stacked-both",
    }
    IMPLICIT = tuple(KEYWORDS)


def narrow(declaration: LstmDeclaration) -> Space:
    return SPACE if declaration.stacked else SPACE.without(["stacked"])
