"""What a workload must give: the oracle's answers for its calls, combined as its transform does."""

import numpy as np

from .call import Expected
from .precision import Precision
from .workload import Workload


@np.errstate(all="ignore")  # Weights underflow by design, whatever the user has set.
def expected_of(
    workload: Workload, precision: Precision, quick: bool = False
) -> dict[str, Expected]:
    oracle = (quick and workload.operator.quick_oracle) or workload.operator.oracle
    each = [oracle(call, precision) for call in workload.calls]
    if workload.nan and (sequences := workload.operator.sequences):
        each = list(map(sequences.of_the_others, workload.calls, each))
    axes: dict[str, int | None] = dict.fromkeys(workload.calls[0].results, 0)
    axes |= {f"d{name}": workload.gradient_axis(name) for name in workload.differentiable}

    def combined(parts: list[np.ndarray], axis: int | None) -> np.ndarray:
        if axis is None:  # An array that every mapped call shares gets the sum of their gradients.
            return np.sum(parts, axis=0)
        return np.moveaxis(workload.stacked(parts), 0, axis)

    expected = {
        name: Expected(
            combined([one[name].want for one in each], axes[name]),
            combined([one[name].bound for one in each], axes[name]),
        )
        for name in each[0]
        if name in axes
    }
    if workload.transform == "jvp" and workload.differentiable:
        gradients = [expected[f"d{name}"] for name in workload.differentiable]
        norm = sum((g.want**2).sum() for g in gradients)
        slack = sum((2 * abs(g.want) * g.bound + g.bound**2).sum() for g in gradients)
        expected["jvp"] = Expected(np.asarray(norm), np.asarray(slack))
    return expected
