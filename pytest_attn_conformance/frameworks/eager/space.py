"""An operator's space with another framework's transforms in place of JAX's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ...core.declaration import Declaration
from ...core.draws import Draws
from ...core.operator import Call, Operator, Sizes
from ...core.sampling import Sample
from ...errors import SetupError
from ...planning.axes import Case, Space

STATEFUL = ("refilled", "interleaved")
"""The transforms that also call the function with other values, to show state that it keeps."""


def adapted(
    operator: Operator,
    declaration: Declaration,
    extend: Callable[[Space], Space],
    manner: Callable[[Case], Mapping[str, Any]] = lambda case: {},
) -> Operator:
    """`extend` sets the transforms and adds the framework's own axes, which `manner` reads."""
    if "sharded-sequence" in declaration.strict:
        raise SetupError('only a JAX function can be checked for strict=["sharded-sequence"]')

    def call(case: Case, declared: Any, sizes: Sizes, draws: Draws, sample: Sample) -> Call:
        made = operator.call(case, declared, sizes, draws, sample)
        # Another size or flag might be one that the function does not take, but any number will do.
        halved = {name: x / 2 for name, x in made.options.items() if type(x) is float}
        other = {"other_options": halved if case.has("interleaved") else {}}
        made = replace(made, manner={"swapped": operator.swapped, **other, **manner(case)})
        if case["transform"] not in STATEFUL:
            return made
        decoy = operator.call(case, declared, sizes, Draws(draws.seed, 1), sample)
        return replace(made, decoy=decoy.arrays)

    # Weak types are JAX's, and scratch memory is read from its compiler.
    return replace(
        operator,
        space=extend(operator.space),
        narrow=lambda declared: extend(operator.narrow(declared)).without(["weak", "memory"]),
        call=call,
        # The function must get the very arrays that are watched, and not views of them.
        convention=lambda declared: {**operator.convention(declared), "operands_swapped": True},
    )
