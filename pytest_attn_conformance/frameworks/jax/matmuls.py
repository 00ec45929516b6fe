"""What JAX lets an accelerator round float32 operands to, where no algorithm is named."""

from typing import Any

import jax
from jax import lax

from ...core.precision import BFLOAT16, SPLIT, TF32
from .jaxprs import equations

_DEFAULTS = {"gpu": TF32, "tpu": BFLOAT16}


def roundoff(platform: str, jaxpr: Any = None) -> float:
    """A program's matmuls show the setting. For those inside a custom call, JAX is asked."""
    if platform not in _DEFAULTS:
        return 0.0
    every = list(equations(jaxpr)) if jaxpr else []
    dots = [eqn for eqn in every if eqn.primitive is lax.dot_general_p]
    coarse = any(_rounds(eqn, platform) for eqn in dots)
    if not dots or any(eqn.primitive.name.startswith(("rnn", "ffi", "conv_")) for eqn in every):
        coarse |= jax.config.values["jax_default_matmul_precision"] not in ("highest", "float32")
    return _DEFAULTS[platform] if coarse else SPLIT


def _rounds(dot: Any, platform: str) -> bool:
    precision = dot.params["precision"]
    if isinstance(precision, lax.DotAlgorithmPreset):
        return precision is lax.DotAlgorithmPreset.DEFAULT
    finer = ("float32", "float16") if platform == "tpu" else ("float32",)
    exact = precision == (lax.Precision.HIGHEST,) * 2
    return not exact and any(x.aval.dtype.name in finer for x in dot.invars)
