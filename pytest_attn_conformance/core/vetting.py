"""Tries an operator's own parts before any function meets them.

A slip in them would otherwise be blamed on the function, or leave a green run that checked less.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import SetupError
from ..frames import describe
from ..planning.axes import INPUT, Case
from ..planning.plan import nearest, plan
from .call import Call, Expected, unnumbered
from .declaration import Declaration
from .draws import Draws
from .operator import Operator
from .precision import FLOAT32, Precision
from .sequences import NAN_NEIGHBOUR

WIDEST = 1e-3
"""For a float32 bound, as a share of the answers' size. It is thousands of roundings."""


def vet(operator: Operator) -> None:
    """On the plainest case with each value, and with each hard input."""
    declared = operator.declaring({})
    try:
        for case, other, value in _neighbours(operator):
            call = _call(operator, declared, case)
            for fault in _of_the_call(operator, case, call):
                raise SetupError(f"for {case.name}, inputs() {fault}")
            for fault in (
                _of_the_change(call, _call(operator, declared, other), case) if value else ()
            ):
                raise SetupError(f"for {value}, inputs() {fault}")
            precision = Precision.of(case["dtype"], FLOAT32)
            answers = _attempt("oracle()", case, operator.oracle, call, precision)
            for fault in _of_the_answers(
                operator, call, answers, tight=not value and case["dtype"] == "float32"
            ):
                raise SetupError(f"for {case.name}, oracle() {fault}")
    except SetupError as error:
        raise SetupError(f"the operator {operator.name} is at fault: {error}") from None


def _neighbours(operator: Operator) -> Iterator[tuple[Case, Case, str]]:
    """Two cases, and the one value that only the first has. The plainest case comes first."""
    space = operator.space
    cases = plan(space).cases
    yield cases[0], cases[0], ""
    for axis in (axis for axis in space.axes if axis.name != "transform"):
        for value in axis.values[1:]:
            if row := nearest(space, {axis.name: value}):
                yield Case("", space.spell(row), row), cases[0], value
    runs = [(run, case) for case in cases for run in space.on_each_input(case)[1:]]
    for name in (name for name in space.inputs if name != NAN_NEIGHBOUR):  # The core makes that.
        yield from [(run, case, name) for run, case in runs if run[INPUT] == name][:1]


def _attempt(what: str, case: Case, part: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return part(*arguments)
    except Exception as error:
        raise SetupError(f"for {case.name}, {what} raised {describe(error)}") from None


def _call(operator: Operator, declared: Declaration, case: Case) -> Call:
    sizes = operator.sizing.derived(operator.sizing.of_case(case, declared, {}), declared)
    call = _attempt("inputs()", case, operator.inputs, case, declared, Draws(0, sizes=sizes))
    if not isinstance(call, Call):
        raise SetupError(f"inputs() gives a {type(call).__name__}, want a Call")
    return call


def _of_the_call(operator: Operator, case: Case, call: Call) -> Iterator[str]:
    contract, given = operator.contract, {*map(unnumbered, call.arrays), *call.options}
    passed = [word for word, pattern in contract.keywords.items() if pattern and case.has(pattern)]
    for name in (name for name in (*contract.positional, *passed) if name not in given):
        yield f"does not pass {name}, although the contract says that this case does"
    for name in given - {*contract.positional, *contract.keywords}:
        yield f"passes {name}, which the contract lacks"
    if not any(x.dtype.name == case["dtype"] for x in call.arrays.values()):
        yield f"gives no array of the case's dtype, {case['dtype']}"
    for name, (shape, _) in {**call.results, **_types(call)}.items():
        if name not in call.axes or len(call.axes[name]) != len(shape):
            yield f"needs {len(shape)} letters for {name} in axes"
    for name in call.cotangents.keys() - call.results.keys():
        yield f"has a cotangent for {name}; name it as its result: {', '.join(call.results)}"
    if contract.differentiable and not call.cotangents:
        yield "has no cotangent, although the contract has differentiable arrays"


def _of_the_change(call: Call, other: Call, case: Case) -> Iterator[str]:
    same_program = (_types(call), call.options) == (_types(other), other.options)
    if same_program and all(
        x.tobytes() == other.arrays[n].tobytes() for n, x in call.arrays.items()
    ):
        yield "makes the same call as without it. Is it spelt so in case.has()?"
    if not same_program and case.extra:
        yield "changes a shape or an option, which a hard input may not"


def _of_the_answers(operator: Operator, call: Call, answers: Any, tight: bool) -> Iterator[str]:
    shapes = {name: shape for name, (shape, _) in call.results.items()}
    answers = answers if isinstance(answers, dict) else {}
    for name in call.differentiable:
        if unnumbered(name) in operator.contract.differentiable:
            shapes[f"d{name}"] = call.arrays[name].shape
        elif f"d{name}" in answers:
            yield f"gives d{name}, but the contract does not call {name} differentiable"
    for name, shape in shapes.items():
        found = answers.get(name)
        if not isinstance(found, Expected):
            yield f"gives no Expected for {name}"
        elif {np.shape(found.want), np.shape(found.bound)} != {tuple(shape)}:
            yield f"needs want and bound of the shape {list(shape)} for {name}"
        elif ((found.bound <= 0) & ~np.isinf(found.want)).any():
            yield f"gives {name} a bound of 0 or less; add precision.underflow to it"
        elif (np.isnan(found.want) & np.isfinite(found.bound)).any():
            yield f"wants NaN in {name}"
        elif tight:
            size = np.sqrt(np.nanmean(found.want**2)) or 1.0
            if (found.bound <= WIDEST * size).mean() < 0.25:
                yield (
                    f"gives {name} bounds of about {np.median(found.bound):.2g} for numbers of "
                    f"about {size:.2g}, which in float32 would let faults pass"
                )


def _types(call: Call) -> dict[str, tuple[tuple[int, ...], str]]:
    return {name: (x.shape, x.dtype.name) for name, x in call.arrays.items()}
