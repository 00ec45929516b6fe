"""What attention's oracle must know of a call, beyond its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .declaration import AttentionDeclaration
from .options import Option

# What travels among a call's options and arrays, under names that no keyword can have.
OWN = "own options"
HEADS = "head numbers"
"""[N]. Once some heads are cut out, it says which are left."""
ADDED = "added to the logits"
"""By the options that go by head and position."""
SHIFT = "shift of a row"


@dataclass(frozen=True)
class Reading:
    causal_alignment: str = "top-left"
    """Where no argument says."""
    softcap_after_bias: bool = False
    strict: Sequence[str] = ()
    loose: Sequence[str] = ()
    options: Mapping[str, Option] = field(default_factory=dict)
    """The user's own."""
    only_finite: bool = False
    """Whether one rounding may change which key wins, so that no value can be asked for."""
    keep: np.ndarray | None = None
    """Dropout's mask, once it has been read back."""

    @classmethod
    def of(cls, declared: AttentionDeclaration, loose: Sequence[str]) -> "Reading":
        loose = (*loose, *["padded-rows"] * declared.packed)
        order, options = declared.softcap_after_bias, declared.options
        return cls(declared.causal_alignment, order, declared.strict, loose, options)

    def aligned(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """All that says which keys are seen, apart from the arrays."""
        return {"causal_alignment": self.causal_alignment, **options, OWN: self.options}
