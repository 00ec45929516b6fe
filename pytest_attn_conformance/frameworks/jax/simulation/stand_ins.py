"""What takes the place of a kernel that cannot run here, so that the kernel check still can."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import mlir

from ....errors import CannotRun
from . import interpreters
from .custom_call import LEFT_OPEN
from .state import simulated

_NOT_FOR_THE_CPU = re.compile(
    r"(?:No FFI handler registered for|No registered implementation for .*? to) (\S+) .*Host"
    r"|rule for primitive '(\S+)' not found for platform cpu"
)


@contextmanager
def own_limits() -> Iterator[None]:
    """Around lowering, compiling or running. What the CPU lacks, the simulated chip may have."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        # A model's exception comes out of a compiled program only as text, under either type.
        if found := re.search(f"{LEFT_OPEN}[\\w ]+", str(error)):
            raise CannotRun(found[0]) from error
        chip = simulated()
        if chip is None or chip.platform == "cpu" or not isinstance(error, RuntimeError):
            raise
        if found := _NOT_FOR_THE_CPU.search(str(error)):
            raise CannotRun(f"{found[1] or found[2]} has no implementation for the CPU") from error
        interpreters.recover(str(error))
        raise


def may_be_left_open(eqn: Any) -> bool:
    """Whether it is a paged or packed cuDNN call. Only those have a matrix of integers."""
    avals = (var.aval for var in eqn.invars)
    is_cudnn = eqn.primitive.name.startswith("dot_product_attention")
    return is_cudnn and any(aval.dtype == "int32" and aval.ndim > 1 for aval in avals)


def _lower(ctx: Any, *operands: Any, avals: Any) -> Any:
    def results(*operands: Any) -> list[Any]:
        """Finite, not zero, and moved by every operand, as a probe before or behind it needs."""
        floats = [x.astype("float32") for x in operands if jnp.issubdtype(x.dtype, jnp.floating)]
        level = 2 + jnp.sin(sum(jnp.nan_to_num(abs(x), posinf=0).max(initial=0) for x in floats))
        return [jnp.full(aval.shape, level).astype(aval.dtype) for aval in avals]

    return mlir.lower_fun(results, multiple_results=True)(ctx, *operands)


_stand_in_p = core.Primitive("attn_conformance_stand_in")
_stand_in_p.multiple_results = True
_stand_in_p.def_abstract_eval(lambda *_, avals: avals)
mlir.register_lowering(_stand_in_p, _lower)


def for_equation(eqn: Any) -> Any:
    return eqn.replace(
        primitive=_stand_in_p,
        invars=[var for var in eqn.invars if isinstance(var.aval, jax.core.ShapedArray)],
        params={"avals": tuple(var.aval for var in eqn.outvars)},
        effects=frozenset(),
    )
