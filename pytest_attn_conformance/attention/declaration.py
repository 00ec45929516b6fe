"""What an attention function can declare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..contract.declaration import Declaration, require_among, require_positive
from ..errors import SetupError


@dataclass(frozen=True, kw_only=True)
class AttentionDeclaration(Declaration):
    seq_multiple: int = 1
    head_dims: Sequence[int] | None = None
    heads: Sequence[tuple[int, int]] | None = None
    single_query: bool = False
    decode_only: bool = False
    value_dim: bool = False
    layout: str = "BTNH"
    causal_alignment: str = "top-left"
    softcap_after_bias: bool = False

    OPERATOR = "attention"
    KEYWORDS: ClassVar[Mapping[str, str]] = {
        "bias": "bias",
        "mask": "mask",
        "scale": "scale",
        "is_causal": "causal|explicit-not-causal",
        "query_seq_lengths": "q-lengths",
        "key_value_seq_lengths": "kv-lengths",
        "local_window_size": "window",
        "return_residual": "residual",
        "causal_alignment": "bottom-right",
        "query_offset": "query-offset",
        "query_segment_ids": "segments",
        "key_value_segment_ids": "segments",
        "logit_softcap": "softcap",
        "sinks": "sinks",
        "dropout_rate": "dropout",
        "dropout_rng": "dropout",
    }
    IMPLICIT = tuple(KEYWORDS)[:7]
    DIFFERENTIABLE = ("query", "key", "value", "bias", "sinks")
    STRICT = ("jvp", "empty-rows", "nan-padding", "huge-logits", "sharded-sequence")
    LOOSE = ("tf32", "padded-rows", "logits")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_dims is not None:
            self._require_list("head_dims", int, "[64, 128]")
        require_positive("seq_multiple", self.seq_multiple)
        for head_dim in self.head_dims or ():
            require_positive("head_dims", head_dim)
        if self.heads is not None:
            self._require_list("heads", tuple | list, "[(8, 8), (8, 2)]")
        if self.heads == ():
            raise SetupError("heads takes at least one pair, such as [(8, 8)]")
        for pair in self.heads or ():
            _require_heads(pair)
        require_among("layout", [self.layout], ("BTNH", "BNTH"))
        require_among("causal_alignment", [self.causal_alignment], ("top-left", "bottom-right"))

    @property
    def takes_one_query(self) -> bool:
        return self.seq_multiple == 1 or self.single_query or self.decode_only


def _require_heads(pair: Sequence[int]) -> None:
    if len(pair) != 2:
        raise SetupError(f"heads takes pairs of query heads and key heads, not {pair!r}")
    for count in pair:
        require_positive("heads", count)
    if pair[0] % pair[1]:
        raise SetupError(f"in heads, {pair[0]} query heads are no multiple of {pair[1]} key heads")
