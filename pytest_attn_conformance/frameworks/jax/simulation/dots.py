"""The dot algorithms of a chip, on the CPU: the operands are rounded as there, and then summed
in float32. The CPU itself refuses some of them, and takes others only in some versions."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir

from ..jaxprs import equations
from .rules import override, rule_of

# The bits of exponent and mantissa that an operand keeps. An algorithm that splits it keeps more.
_FLOAT32, _TF32, _BFLOAT16, _FLOAT16 = (8, 23), (8, 10), (8, 7), (5, 10)
_OPERANDS = {
    "TF32_TF32_F32": _TF32,
    "TF32_TF32_F32_X3": (8, 21),
    "F16_F16_F32": _FLOAT16,
    "BF16_BF16_BF16": _BFLOAT16,
    "BF16_BF16_F32": _BFLOAT16,
    "BF16_BF16_F32_X3": (8, 15),
    "BF16_BF16_F32_X6": _FLOAT32,
    "BF16_BF16_F32_X9": _FLOAT32,
}


def _bits(precision: Any) -> tuple[int, int] | None:
    return _OPERANDS.get(precision.name) if isinstance(precision, lax.DotAlgorithmPreset) else None


def _rounded(x: Any, exponent: int, mantissa: int) -> Any:
    """`reduce_precision` would flush float16's subnormals, which a chip keeps."""
    short = lax.reduce_precision(x.astype("float32"), _FLOAT32[0], mantissa)
    return short.astype("float16").astype("float32") if exponent == _FLOAT16[0] else short


def matmul_roundoff(jaxpr: Any) -> float:
    """Of the coarsest algorithm in the program that drops digits of an operand; else 0."""
    roundoffs = (
        2.0 ** -(bits[1] + 1)
        for eqn in equations(jaxpr)
        if eqn.primitive is lax.dot_general_p and (bits := _bits(eqn.params["precision"]))
        for dtype in (operand.aval.dtype for operand in eqn.invars)
        if jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).nmant > bits[1]
    )
    return max(roundoffs, default=0.0)


def register() -> None:
    jax_rule = rule_of(lax.dot_general_p, "cpu")

    def lower(ctx: Any, *operands: Any, **params: Any) -> Any:
        if (bits := _bits(params["precision"])) is None:
            return jax_rule(ctx, *operands, **params)
        plain = {**params, "precision": None, "preferred_element_type": jnp.dtype("float32")}

        def emulated(*operands: Any) -> Any:
            rounded = [_rounded(x, *bits) for x in operands]
            return lax.dot_general_p.bind(*rounded, **plain).astype(ctx.avals_out[0].dtype)

        return mlir.lower_fun(emulated, multiple_results=False)(ctx, *operands)

    override(lax.dot_general_p, "cpu", lower, ("gpu", "tpu"))
