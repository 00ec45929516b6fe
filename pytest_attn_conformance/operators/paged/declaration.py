"""The contract of paged attention, and what a function can declare of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.contract import PROPERTIES, Contract
from ...core.declaration import DTYPES, dtype_name, require_positive
from ...errors import SetupError, require_among
from ..attention.declaration import RESIDUALS, SPELLINGS, HeadsDeclaration

QUANTISED = {"int8": "int8", "float8": "float8_e4m3fn"}
"""Each dtype of quantised pages, by its name in a case."""
SCALES = ("tensor", "head", "token", "static")
VARIANTS = ("alibi_slopes", "attention_chunk", "tree_mask", "key_indices")
KEYWORDS = {
    "scale": "scale",
    "local_window_size": "window",
    "logit_softcap": "softcap",
    "sinks": "sinks",
    "return_residual": "residual",
    "key_scale": "int8|float8",
    "value_scale": "int8|float8",
    "new_key": "write",
    "new_value": "write",
    "is_causal": "not-causal",
    **{word: word for word in VARIANTS},
}
CONTRACT = Contract(
    "paged",
    positional=("query", "key_pages", "value_pages", "page_table", "query_starts", "key_lengths"),
    keywords=KEYWORDS,
    spellings=SPELLINGS,
    forms=("gqa", "value-dim"),
    may_require=("key_scale", "value_scale", "new_key", "new_value", *VARIANTS),
    usual={"is_causal": True},
    explicit=tuple(KEYWORDS)[2:],
    strict=("nan-padding", "huge-logits", *PROPERTIES),
    loose=("tf32", "logits", "scratch-page", "finite-padding", *RESIDUALS),
    either=RESIDUALS,
)


@dataclass(frozen=True, kw_only=True)
class PagedDeclaration(HeadsDeclaration):
    gradients: bool | Sequence[str] = False
    page_sizes: Sequence[int] | None = None
    cache_dtypes: Sequence[Any] = tuple(QUANTISED.values())
    scales: Sequence[str] = SCALES[:2]
    latent: Sequence[tuple[int, int]] | None = None

    def __post_init__(self) -> None:
        if self.gradients is not False:
            raise SetupError("paged attention is checked forward only, so it takes no gradients=")
        super().__post_init__()
        if "nan-padding" in self.strict and "finite-padding" in self.loose:
            raise SetupError('strict=["nan-padding"] and loose=["finite-padding"] contradict')
        if self.page_sizes is not None:
            self._require_list("page_sizes", int, "[16, 32]")
        if self.page_sizes == ():
            raise SetupError("page_sizes takes at least one size, such as [16]")
        for size in self.page_sizes or ():
            require_positive("page_sizes", size)
        self._require_list("cache_dtypes", object, '["int8"]')
        names = (QUANTISED.get(name, name) for name in map(dtype_name, self.cache_dtypes))
        object.__setattr__(self, "cache_dtypes", tuple(names))
        require_among("cache dtype", self.cache_dtypes, (*DTYPES, *QUANTISED.values()))
        self._require_list("scales", str, '["tensor"]')
        require_among("form of scale", self.scales, SCALES)
        if self.latent is not None:
            self._require_latent()

    def _require_latent(self) -> None:
        self._require_list("latent", tuple | list, "[(576, 512)]")
        if not self.latent or any(len(pair) != 2 for pair in self.latent):
            raise SetupError(f"latent takes pairs (H, V) such as [(576, 512)], not {self.latent!r}")
        for H, V in self.latent:
            for size in (H, V):
                require_positive("latent", size)
            if V > H:
                raise SetupError(f"in latent, a value of {V} channels is no part of a key of {H}")
        if len(self.value_dims) < len(self.latent):
            raise SetupError("in latent, each H comes once, since a call shows no V")
        if self.value_dim or set(self.head_dims or self.value_dims) != set(self.value_dims):
            raise SetupError("latent gives both dims, so declare no head_dims and no value_dim")
        for N, K in (pair for pair in self.heads or () if pair[1] != 1):
            raise SetupError(f"a latent cache has one key head, but heads has ({N}, {K})")

    @property
    def value_dims(self) -> dict[int, int]:
        """For a latent cache, by the head dim."""
        return dict(self.latent or ())

    @property
    def patterns(self) -> dict[str, str]:
        """A function for a latent cache need not name the values' keywords."""
        return super().patterns | dict.fromkeys(
            ("new_value", "value_scale") * bool(self.latent), ""
        )

    @property
    def swapped(self) -> dict[str, int]:
        return {"residual": -2} if "residual-layout" in self.loose else {}
