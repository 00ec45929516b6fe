"""The contract of linear attention, and what a function can declare of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.contract import PROPERTIES, Contract
from ...core.declaration import Declaration, require_positive
from ...errors import SetupError, require_among

_KEYWORDS = {
    "log_decay": "decay",
    "beta": "beta",
    "scale": "scale",
    "initial_state": "initial-state",
    "normalize_qk": "normalized",
    "starts": "packed",
}
CONTRACT = Contract(
    "linear",
    positional=("query", "key", "value"),
    keywords=_KEYWORDS,
    differentiable=("query", "key", "value", "log_decay", "beta", "initial_state"),
    spellings={
        "log_decay": "g gk gate decay log_alpha",
        "initial_state": "h0 state past_state initial_states",
        "normalize_qk": "use_qk_l2norm_in_kernel use_qk_l2norm use_qk_norm normalise_qk",
        "starts": "cu_seqlens query_starts query_start_loc",
    },
    forms=("gqa",),
    may_require=tuple(_KEYWORDS),
    strict=("jvp", "vmap", *PROPERTIES),
)


@dataclass(frozen=True, kw_only=True)
class LinearDeclaration(Declaration):
    decays: Sequence[str] = ("head",)
    head_dims: Sequence[int | tuple[int, int]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_list("decays", str, '["head", "channel"]')
        require_among("kind of decay", self.decays, ("head", "channel"))
        if not self.decays:
            raise SetupError('decays is empty. To pass no decay, declare unsupported=["decay"]')
        self._require_list("head_dims", int | tuple, "[128, (96, 192)]")
        for dims in self.dims:
            for size in dims if len(dims) == 2 else [dims]:
                require_positive("each of K and V in head_dims", size)

    @property
    def dims(self) -> list[tuple[int, int]]:
        return list(dict.fromkeys(x if isinstance(x, tuple) else (x, x) for x in self.head_dims))
