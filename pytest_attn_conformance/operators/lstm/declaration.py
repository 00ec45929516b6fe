"""The contract of the LSTM, and what a function can declare of it."""

from dataclasses import dataclass

from ...core.contract import PROPERTIES, Contract
from ...core.declaration import Declaration

_ARRAYS = ("x", "h0", "c0", "kernel", "recurrent_kernel", "bias")
CONTRACT = Contract(
    "lstm",
    positional=_ARRAYS,
    keywords={
        "seq_lengths": "lengths",
        "mask": "mask",
        "reverse": "reverse|explicit-forward",
        "bidirectional": "stacked-bidi|stacked-both",
    },
    differentiable=_ARRAYS,
    spellings={
        "seq_lengths": "lengths seq_lens sequence_lens sequence_length sequence_lengths",
        "reverse": "go_backwards",
    },
    strict=("jvp", "vmap", *PROPERTIES),
)


@dataclass(frozen=True, kw_only=True)
class LstmDeclaration(Declaration):
    stacked: bool = False
