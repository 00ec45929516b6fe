"""What only a framework that traces can be asked for."""

from ...core.declaration import Declaration
from ...errors import SetupError


def left_out(declaration: Declaration) -> list[str]:
    if "sharded-sequence" in declaration.strict:
        raise SetupError('only a JAX function can be checked for strict=["sharded-sequence"]')
    return ["weak", "memory"]  # Weak types are JAX's, and scratch memory is read from its compiler.
