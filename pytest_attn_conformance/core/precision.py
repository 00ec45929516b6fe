"""Unit roundoffs, the largest relative error of one rounding, from which all bounds are made."""

from collections.abc import Collection
from dataclasses import dataclass

import ml_dtypes

FLOAT32 = 2.0**-24
TF32 = 2.0**-11
BFLOAT16 = 2.0**-8

SPLIT = 2.0**-21
"""An accelerator's finest matmul may be several coarse ones, on the parts of each operand."""

SAFETY = 8.0
"""Roundoffs allowed per unit of spread. A pipeline rounds each term about five times, each with a
standard deviation near 0.4 roundoffs, so 8 is about nine standard deviations of their sum."""


@dataclass(frozen=True)
class Precision:
    storage: float
    """Of the inputs' dtype, or of a device's matmul if that is coarser."""
    coarse_matmul: bool
    """Whether a matmul rounds its operands, as TF32 does."""
    underflow: float
    """The absolute error of rounding a number near zero."""

    @classmethod
    def of(cls, dtype: str, matmul: float) -> "Precision":
        info = ml_dtypes.finfo(dtype)
        roundoff = float(info.eps) / 2
        # XLA flushes float32 and bfloat16 subnormals to zero; float16 ones are normal in float32.
        underflow = float(info.smallest_subnormal if dtype == "float16" else info.smallest_normal)
        return cls(max(roundoff, matmul), matmul > roundoff, underflow)

    @classmethod
    def declared(cls, dtype: str, matmul: float, loose: Collection[str]) -> "Precision":
        return cls.of(dtype, max(matmul, TF32 * ("tf32" in loose)))
