"""The memory case: a fused kernel's temporaries grow with the sequence, not with its square."""

from math import log2

from ..errors import Unsupported
from .executor import Executor
from .findings import Finding
from .workload import Workload

LENGTHS = (2048, 8192)
STEEPEST = 1.5  # Halfway between the exponents 1 and 2.


def check(workload: Workload, executor: Executor, promised: bool) -> list[Finding]:
    if executor.evidence.level == "simulated":
        raise Unsupported(
            "memory is read from the real compiler: needs compiled or device evidence"
        )
    if not promised:
        raise Unsupported("the default call promises no fused kernel")
    letters = workload.operator.sizing.sequences
    needs = [executor.temporary_bytes(workload.resized(dict.fromkeys(letters, n))) for n in LENGTHS]
    exponent = log2(max(needs[1], 1) / max(needs[0], 1)) / log2(LENGTHS[1] / LENGTHS[0])
    # Less than a byte for each pair of positions is no matrix of them, however steeply it grew.
    if exponent <= STEEPEST or needs[1] < LENGTHS[1] ** 2:
        return []
    measured = ", ".join(f"{n / 1e6:,.1f} MB at {t:,}" for n, t in zip(needs, LENGTHS, strict=True))
    return [Finding("memory", f"temporary memory grows as length ** {exponent:.1f}: {measured}")]
