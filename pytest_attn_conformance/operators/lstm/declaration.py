"""What an LSTM can declare."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from ...core.declaration import Declaration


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
    SPELLINGS: ClassVar[Mapping[str, str]] = {
        "seq_lengths": "lengths seq_lens sequence_lens sequence_length sequence_lengths",
        "reverse": "go_backwards",
    }
    IMPLICIT = tuple(KEYWORDS)
    DIFFERENTIABLE = ("x", "h0", "c0", "kernel", "recurrent_kernel", "bias")
