"""The memory case: a fused kernel's temporaries grow with the sequence, not with its square."""

from dataclasses import replace
from math import log2

import jax
import numpy as np

from ..backends.evidence import Evidence
from ..backends.program import temporary_bytes
from ..errors import Unsupported
from ..planning.axes import Case
from .operator import Finding
from .problem import pose
from .programs import Programs
from .suite import Suite

LENGTHS = (2048, 8192)
STEEPEST = 1.5  # The exponent halfway between linear and quadratic.


def check(suite: Suite, case: Case, programs: Programs, evidence: Evidence) -> list[Finding]:
    if evidence.level == "simulated":
        raise Unsupported(
            "memory is read from the real compiler: needs compiled or device evidence"
        )
    if not suite.promises(case):
        raise Unsupported("the default call promises no fused kernel")
    # Only shapes are compiled, so the small case is posed and its sequence axes are stretched.
    problem = pose(suite.operator, suite.declaration, case, suite.sizes(case), seed=0)
    (call,) = problem.calls
    function = programs.function(replace(problem, calls=[replace(call, results={})]))

    def stretched(name: str, array: np.ndarray, length: int) -> jax.ShapeDtypeStruct:
        sizes = zip(call.axes[name], array.shape, strict=True)
        shape = [length if letter in suite.operator.sequence_letters else n for letter, n in sizes]
        return jax.ShapeDtypeStruct(shape, array.dtype)

    def needed(length: int) -> int:
        groups = (call.arrays, call.cotangents)
        shapes = tuple({n: stretched(n, x, length) for n, x in g.items()} for g in groups)
        return temporary_bytes(function, shapes, evidence)

    needs = [needed(length) for length in LENGTHS]
    exponent = log2(max(needs[1], 1) / max(needs[0], 1)) / log2(LENGTHS[1] / LENGTHS[0])
    # Less than a byte for each pair of positions cannot be a T x S matrix, however steeply it grew.
    if exponent <= STEEPEST or needs[1] < LENGTHS[1] ** 2:
        return []
    measured = ", ".join(f"{n / 1e6:,.1f} MB at {t:,}" for n, t in zip(needs, LENGTHS, strict=True))
    return [Finding("memory", f"temporary memory grows as length ** {exponent:.1f}: {measured}")]
