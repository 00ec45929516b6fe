"""What attention's oracle must know of a call, beyond its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .declaration import AttentionDeclaration


@dataclass(frozen=True)
class Reading:
    causal_alignment: str = "top-left"
    """Where no argument says."""
    softcap_after_bias: bool = False
    strict: Sequence[str] = ()
    loose: Sequence[str] = ()
    only_finite: bool = False
    """Whether one rounding may change which key wins, so that no value can be asked for."""
    keep: np.ndarray | None = None
    """Dropout's mask, once it has been read back."""

    @classmethod
    def of(cls, declared: AttentionDeclaration, loose: Sequence[str]) -> "Reading":
        loose = (*loose, *["padded-rows"] * declared.packed)
        return cls(declared.causal_alignment, declared.softcap_after_bias, declared.strict, loose)

    def aligned(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"causal_alignment": self.causal_alignment, **options}
