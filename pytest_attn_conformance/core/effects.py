"""Refuses a keyword of the user's own that no case could tell a function ignores."""

from collections.abc import Iterable

import numpy as np

from ..errors import SetupError
from ..planning.axes import Case
from .call import Sizes
from .draws import Draws
from .judge import ratios
from .operator import Operator
from .parameters import Parameters
from .precision import Precision
from .workload import Workload

ORACLE_BYTES = 32e6


@np.errstate(all="ignore")
def require_some(
    operator: Operator, parameters: Parameters, word: str, cases: Iterable[tuple[Case, Sizes]]
) -> None:
    """The first case that passes it nearly always settles that."""
    declared = parameters.declaration
    for case, sizes in cases:
        draws, precision = Draws(0, sizes=sizes), Precision.declared(case["dtype"], 0.0, ())
        made = Workload.of(operator, declared, parameters.calling, case, draws, ORACLE_BYTES)
        call = made.calls[0]
        for _, without in call.ignoring([word]):
            right, wrong = (operator.oracle(one, precision) for one in (call, without))
            if any(ratios(wrong[name].want, right[name]).max() > 1 for name in call.results):
                return
    raise SetupError(
        f"the option {word} changes no result in any planned case, so a function that ignores it "
        "would pass. Give it a value that changes something in a short sequence"
    )
