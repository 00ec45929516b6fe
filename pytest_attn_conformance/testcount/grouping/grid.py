"""From the named axes, constraints and required cases of `grouped` to planned cases."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from ...errors import SetupError, unknown
from ...planning.constraints import Constraint
from ...planning.covering import cover
from ...planning.solver import Row, Solver, Unsatisfiable
from .labels import distinct, label

ParameterSet: Any = type(pytest.param())


@dataclass(frozen=True)
class Choice:
    """One value of an axis, or one whole case: the arguments that it sets, its id, its marks."""

    arguments: Mapping[str, Any]
    id: str
    marks: tuple[Any, ...] = ()


GridAxis = tuple[Choice, ...]


def read_axes(positional: Sequence[Any], named: Mapping[str, Any]) -> list[GridAxis]:
    axes = []
    for source in (*positional, named):
        if isinstance(source, Mapping):
            axes += [_named_axis(names, values) for names, values in source.items()]
        else:
            axes.append(_linked_axis(source))
    if not axes:
        raise SetupError("no axes; give them as keywords, as in grouped(dtype=[...], size=[...])")
    names = [name for axis in axes for name in axis[0].arguments]
    for name in names:
        if names.count(name) > 1:
            raise SetupError(f"{name!r} is on more than one axis")
    return [
        tuple(
            Choice(choice.arguments, text, choice.marks)
            for choice, text in zip(axis, distinct(choice.id for choice in axis), strict=True)
        )
        for axis in axes
    ]


def _listed(what: str, values: Any) -> list[Any]:
    if isinstance(values, (set, frozenset)):
        raise SetupError(f"{what} is a set, whose order differs between runs; use a list")
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise SetupError(f"{what} must be a list of values, not {values!r}")
    if not (listed := list(values)):
        raise SetupError(f"{what} has no values")
    return listed


def _choice(arguments: Mapping[str, Any], name: object, marks: Iterable[Any] = ()) -> Choice:
    spelled = "-".join(f"{key}={label(value)}" for key, value in arguments.items())
    return Choice(arguments, name if isinstance(name, str) else spelled, tuple(marks))


def _named_axis(key: str | Sequence[str], values: Any) -> GridAxis:
    names = [n.strip() for n in key.split(",") if n.strip()] if isinstance(key, str) else list(key)
    bare = isinstance(key, str) and len(names) == 1
    choices = []
    for value in _listed(f"axis {key!r}", values):
        if not isinstance(value, ParameterSet):
            spread = not bare and isinstance(value, Iterable)
            value = pytest.param(*value) if spread else pytest.param(value)
        if len(value.values) != len(names):
            raise SetupError(
                f"axis {key!r} takes {len(names)} values at a time, not {tuple(value.values)!r}"
            )
        choices.append(_choice(dict(zip(names, value.values, strict=True)), value.id, value.marks))
    return tuple(choices)


def _linked_axis(rows: Any) -> GridAxis:
    choices = []
    for row in _listed("a positional axis", rows):
        if not isinstance(row, Mapping):
            raise SetupError(f"a positional axis must be a list of dicts, but it holds {row!r}")
        arguments = {key: value for key, value in row.items() if key != "testcase_name"}
        choices.append(_choice(arguments, row.get("testcase_name")))
        if arguments.keys() != choices[0].arguments.keys():
            raise SetupError(
                "the dicts of one axis must have the same keys, "
                f"not {sorted(choices[0].arguments)} and {sorted(arguments)}"
            )
    return tuple(choices)


def plan_cases(
    axes: Sequence[GridAxis],
    strength: int,
    predicates: Sequence[Callable[..., object]],
    include: Sequence[Mapping[str, Any]],
) -> list[Choice]:
    """The required cases, then those that complete the coverage."""
    # In this order, the cases do not depend on the order in which the axes were written.
    varying = sorted(
        (axis for axis in axes if len(axis) > 1),
        key=lambda axis: (-len(axis), sorted(axis[0].arguments)),
    )
    fixed = {k: v for axis in axes if len(axis) == 1 for k, v in axis[0].arguments.items()}
    levels = [len(axis) for axis in varying]
    constraints = [_constraint(predicate, varying, fixed) for predicate in predicates]
    Solver(levels, constraints)  # Refuses impossible constraints before a case takes the blame.
    given = list(dict.fromkeys(_required(case, varying, fixed, constraints) for case in include))
    cases = []
    for row in given + cover(levels, strength, constraints, given):
        chosen = {id(axis): axis[value] for axis, value in zip(varying, row, strict=True)}
        parts = [chosen.get(id(axis), axis[0]) for axis in axes]
        named = [chosen[id(axis)] for axis in axes if id(axis) in chosen] or parts
        cases.append(
            Choice(
                {name: value for part in parts for name, value in part.arguments.items()},
                "-".join(part.id for part in named),
                tuple(mark for part in parts for mark in part.marks),
            )
        )
    return cases


def _homes(names: Iterable[str], axes: Sequence[GridAxis], fixed: Mapping[str, Any]) -> Row:
    """The axes that set these parameters."""
    home = {name: index for index, axis in enumerate(axes) for name in axis[0].arguments}
    for name in names:
        if name not in home and name not in fixed:
            raise unknown("parameter", name, [*home, *fixed])
    return tuple(sorted({home[name] for name in names if name in home}))


def _constraint(
    predicate: Callable[..., object], axes: Sequence[GridAxis], fixed: Mapping[str, Any]
) -> Constraint:
    if not callable(predicate):
        raise SetupError(f"a constraint must be a function of parameters, not {predicate!r}")
    known = {*fixed, *(name for axis in axes for name in axis[0].arguments)}
    names = [
        name
        for name, parameter in inspect.signature(predicate).parameters.items()
        if name in known or parameter.default is parameter.empty
    ]
    scope = _homes(names, axes, fixed)

    def allows(*values: int) -> bool:
        arguments = dict(fixed)
        for axis, value in zip(scope, values, strict=True):
            arguments.update(axes[axis][value].arguments)
        return bool(predicate(**{name: arguments[name] for name in names}))

    return Constraint(scope, allows)


def _required(
    case: Mapping[str, Any],
    axes: Sequence[GridAxis],
    fixed: Mapping[str, Any],
    constraints: Sequence[Constraint],
) -> Row:
    """The first valid row that has the case's values."""
    if not isinstance(case, Mapping):
        raise SetupError(f"include takes a list of dicts, but it holds {case!r}")

    def matches(arguments: Mapping[str, Any]) -> bool:
        return all(_same(case[name], value) for name, value in arguments.items() if name in case)

    wanted = {
        axis: {value for value, choice in enumerate(axes[axis]) if matches(choice.arguments)}
        for axis in _homes(case, axes, fixed)
    }
    if not matches(fixed) or not all(wanted.values()):
        raise SetupError(f"the included case {case!r} has a value that is not on its axis")
    pins = [Constraint((axis,), values.__contains__) for axis, values in wanted.items()]
    try:
        solver = Solver([len(axis) for axis in axes], [*constraints, *pins])
    except Unsatisfiable:
        raise SetupError(f"the constraints rule out the included case {case!r}") from None
    cells: dict[int, int] = {}
    for index, choices in enumerate(axes):
        cells[index] = next(v for v in range(len(choices)) if solver.can_add(cells, index, v))
    return tuple(cells.values())


def _same(one: Any, other: Any) -> bool:
    if one is other or isinstance(one, bool) or isinstance(other, bool):
        return one is other
    try:
        return bool(one == other)
    except (TypeError, ValueError):  # Arrays have no single truth value.
        return False
