"""The contract of attention, and what a function can declare of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...core.contract import PROPERTIES, Contract
from ...core.declaration import Declaration, by_their_names, choices, require_positive
from ...errors import SetupError, require_among
from ...planning.axes import Case
from .options import Option

NOT_PACKED = (
    *("bias", "mask", "query_seq_lengths", "key_value_seq_lengths"),
    *("query_segment_ids", "key_value_segment_ids"),
)
ONLY_PACKED = ("max_query_length", "max_key_value_length")
KEYWORDS = {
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
    "alibi_slopes": "alibi_slopes",
    "attention_chunk": "attention_chunk",
    **dict.fromkeys(ONLY_PACKED, ""),
}
SPELLINGS = {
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
    "alibi_slopes": "alibi_slope",
    "attention_chunk": "attention_chunk_size",
    "key_indices": "topk_indices",
    "key_scale": "k_scale k_descale",
    "value_scale": "v_scale v_descale",
}
RESIDUALS = ("residual-base", "residual-layout", "residual-sink", "residual-empty")
"""In base 2; with its last two axes swapped; without the sink; +inf for a row with no key."""
LAYOUTS = ("BTNH", "BNTH", "BNTH->BTNH", "packed")
CONTRACT = Contract(
    "attention",
    positional=("query", "key", "value"),
    keywords=KEYWORDS,
    differentiable=("query", "key", "value", "bias", "sinks"),
    spellings=SPELLINGS,
    forms=("gqa", "value-dim"),
    may_require=(*ONLY_PACKED, "alibi_slopes", "attention_chunk"),
    explicit=tuple(KEYWORDS)[7:],
    seeds=("dropout_rng",),
    strict=(
        *("jvp", "vmap", "empty-rows", "nan-padding", "huge-logits", "sharded-sequence"),
        *PROPERTIES,
    ),
    loose=("tf32", "padded-rows", "logits", *RESIDUALS),
    either=("empty-rows", *RESIDUALS),
)
_NO_SPLIT = 'it raises on a split sequence. For a ring, declare strict=["sharded-sequence"]'


@dataclass(frozen=True, kw_only=True)
class HeadsDeclaration(Declaration):
    """What dense and paged attention both declare."""

    head_dims: Sequence[int] | None = None
    heads: Sequence[tuple[int, int]] | None = None
    decode_only: bool = False
    value_dim: bool = False
    options: Mapping[str, Option] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_options(self.options)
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

    @cached_property
    def added(self) -> dict[str, dict[str, Any]]:
        return by_their_names({name: option.values for name, option in self.options.items()})

    def loose_in(self, case: Case) -> tuple[str, ...]:
        """Autocast asks for a matmul's result in half precision, whatever its operands were."""
        return (*self.loose, *["logits"] * case.has("autocast"))


@dataclass(frozen=True, kw_only=True)
class AttentionDeclaration(HeadsDeclaration):
    seq_multiple: int = 1
    single_query: bool = False
    layout: str = "BTNH"
    causal_alignment: str = "top-left"
    softcap_after_bias: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("seq_multiple", self.seq_multiple)
        require_among("layout", [self.layout], LAYOUTS)
        require_among("causal_alignment", [self.causal_alignment], ("top-left", "bottom-right"))

    @property
    def packed(self) -> bool:
        return self.layout == "packed"

    @property
    def positional(self) -> tuple[str, ...]:
        return (*super().positional, *["query_starts", "key_value_starts"] * self.packed)

    @property
    def absent(self) -> tuple[str, ...]:
        return NOT_PACKED if self.packed else ONLY_PACKED

    @property
    def swapped(self) -> dict[str, int]:
        taken, given = self.layout.startswith("BNTH"), self.layout.endswith("BNTH")
        swapped = dict.fromkeys(("query", "key", "value") * taken + ("output",) * given, -3)
        return swapped | ({"residual": -2} if given != ("residual-layout" in self.loose) else {})

    @property
    def implied(self) -> tuple[str, ...]:
        return (self.causal_alignment,)

    def promises(self, case: Case) -> bool:
        return not self._split_unasked(case) and super().promises(case)

    def declines(self, case: Case, raised: str) -> str | None:
        """Most kernels need whole sequences, and may say so."""
        if case.has("sharded+wide-decode") and "does not evenly divide 1\n" in raised:
            return "its own mesh splits the sequence, which a single query does not allow"
        if not self._split_unasked(case):
            return None
        if "incompatible devices" in raised:
            return "its mesh lies on other devices. If it is built on import, pass --attn-devices=4"
        return f"{_NO_SPLIT}: {raised.splitlines()[0][:200]}"

    def _split_unasked(self, case: Case) -> bool:
        return case["transform"] == "sharded-sequence" and "sharded-sequence" not in self.strict

    @property
    def takes_one_query(self) -> bool:
        return self.seq_multiple == 1 or self.single_query or self.decode_only


def _require_options(options: object) -> None:
    if not isinstance(options, Mapping):
        raise SetupError(f'options takes a dict such as {{"step": Option(...)}}, not {options!r}')
    for name, option in options.items():
        if not isinstance(option, Option):
            raise SetupError(f"options takes an Option for {name}, not {option!r}")
        rules = [rule for rule in (option.sees, option.bias) if rule is not None]
        if not (rules and all(map(callable, rules))):
            raise SetupError(
                f"the option {name} needs sees= or bias=, a function of (value, head, query, key). "
                "A keyword that does not change the answer belongs in axes"
            )
    for name, values in choices("options", {n: x.values for n, x in options.items()}).items():
        if None in values:
            raise SetupError(f"the option {name} is absent by default, so None is no value of it")


def _require_heads(pair: Sequence[int]) -> None:
    if len(pair) != 2:
        raise SetupError(f"heads takes pairs of query heads and key heads, not {pair!r}")
    for count in pair:
        require_positive("heads", count)
    if pair[0] % pair[1]:
        raise SetupError(f"in heads, {pair[0]} query heads are no multiple of {pair[1]} key heads")
