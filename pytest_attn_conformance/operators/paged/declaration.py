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
}
CONTRACT = Contract(
    "paged",
    positional=("query", "key_pages", "value_pages", "page_table", "query_starts", "key_lengths"),
    keywords=KEYWORDS,
    spellings=SPELLINGS,
    forms=("gqa",),
    may_require=("key_scale", "value_scale", "new_key", "new_value"),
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

    @property
    def swapped(self) -> dict[str, int]:
        return {"residual": -2} if "residual-layout" in self.loose else {}
