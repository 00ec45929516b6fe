"""What an attention function can declare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...core.declaration import Declaration, require_among, require_positive
from ...errors import SetupError
from ...planning.axes import Case

NOT_PACKED = (
    *("bias", "mask", "query_seq_lengths", "key_value_seq_lengths"),
    *("query_segment_ids", "key_value_segment_ids"),
)
ONLY_PACKED = ("max_query_length", "max_key_value_length")


@dataclass(frozen=True, kw_only=True)
class HeadsDeclaration(Declaration):
    """What dense and paged attention both declare."""

    head_dims: Sequence[int] | None = None
    heads: Sequence[tuple[int, int]] | None = None
    decode_only: bool = False

    FORMS = ("gqa", "value-dim")
    SPELLINGS: ClassVar[Mapping[str, str]] = {
        "bias": "attn_bias attention_bias",
        "mask": "attn_mask attention_mask key_padding_mask",
        "scale": "softmax_scale sm_scale scaling scale_factor attn_scale qk_scale logits_scale",
        "is_causal": "causal use_causal_mask",
        "query_seq_lengths": "q_seqlen q_lengths q_seq_lengths",
        "key_value_seq_lengths": "kv_seqlen kv_lengths kv_seq_lengths",
        "local_window_size": "window_size window sliding_window sliding_window_size "
        "window_left window_size_left",
        "return_residual": "return_lse return_softmax_lse return_logsumexp",
        "query_offset": "q_offset",
        "query_segment_ids": "q_segment_ids segment_ids",
        "key_value_segment_ids": "kv_segment_ids",
        "logit_softcap": "softcap soft_cap logit_cap logits_soft_cap attn_logits_soft_cap "
        "attn_logit_softcapping",
        "sinks": "sink s_aux attention_sink learnable_sink",
        "dropout_rate": "dropout_p dropout",
        "key_scale": "k_scale k_descale",
        "value_scale": "v_scale v_descale",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_dims is not None:
            self._require_list("head_dims", int, "[64, 128]")
        for head_dim in self.head_dims or ():
            require_positive("head_dims", head_dim)
        if self.heads is not None:
            self._require_list("heads", tuple | list, "[(8, 8), (8, 2)]")
        if self.heads == ():
            raise SetupError("heads takes at least one pair, such as [(8, 8)]")
        for pair in self.heads or ():
            _require_heads(pair)

    def loose_in(self, case: Case) -> tuple[str, ...]:
        """Autocast asks for a matmul's result in half precision, whatever its operands were."""
        return (*self.loose, *["logits"] * case.has("autocast"))


@dataclass(frozen=True, kw_only=True)
class AttentionDeclaration(HeadsDeclaration):
    seq_multiple: int = 1
    single_query: bool = False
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
        **dict.fromkeys(ONLY_PACKED, ""),
    }
    MAY_REQUIRE = ONLY_PACKED
    IMPLICIT = tuple(KEYWORDS)[:7]
    DIFFERENTIABLE = ("query", "key", "value", "bias", "sinks")
    STRICT = ("jvp", "vmap", "empty-rows", "nan-padding", "huge-logits", "sharded-sequence")
    LOOSE = ("tf32", "padded-rows", "logits")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("seq_multiple", self.seq_multiple)
        require_among("layout", [self.layout], ("BTNH", "BNTH", "packed"))
        require_among("causal_alignment", [self.causal_alignment], ("top-left", "bottom-right"))

    @property
    def packed(self) -> bool:
        return self.layout == "packed"

    @property
    def options(self) -> dict[str, str]:
        absent = [*(NOT_PACKED if self.packed else ONLY_PACKED)]
        absent += ["dropout_rng"] * (self.framework == "torch")
        return {word: pattern for word, pattern in self.KEYWORDS.items() if word not in absent}

    def claimed_keywords(self, function: Callable[..., Any]) -> set[str]:
        claimed = super().claimed_keywords(function)
        if self.framework == "torch" and "dropout_rate" in claimed:
            claimed.add("dropout_rng")  # PyTorch's own generator is seeded in its place.
        return claimed - {*(NOT_PACKED if self.packed else ONLY_PACKED)}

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
