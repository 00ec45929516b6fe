"""A case's id spells all of it, so the case can be made again whatever the plan now holds."""

import re

from ..errors import SetupError, require_among, unknown
from .axes import GROUPS, INPUT, Case, Space
from .plan import nearest

_ID = re.compile(r"(\w+)\[(.+)\]")


def is_id(text: str) -> bool:
    """Among a test's inputs, only a varied call goes by one."""
    return bool(_ID.fullmatch(text))


def values_in(id: str) -> list[str]:
    return id.partition("[")[2].removesuffix("]").split("+")


def name_in(id: str) -> str:
    """What stands in the brackets, in one spelling. A later plan may put it in another group."""
    bare = id.rpartition("::")[2].strip().lower()
    return "+".join(sorted(found[2].split("+"))) if (found := _ID.fullmatch(bare)) else bare


def spelt(id: str, space: Space, planned: dict[str, Case]) -> Case:
    """The case of an id such as `masks[causal+gqa]`. `planned` holds cases by their names."""
    if not (found := _ID.fullmatch(id.rpartition("::")[2].strip())):
        raise SetupError("a case's id reads GROUP[VALUE+VALUE], as in core[default]")
    group, name = found.groups()
    require_among("group", [group], GROUPS)
    if name in planned:
        return Case(group, name, planned[name].values)
    chosen: dict[str, str] = {}
    for value in [] if name == "default" else name.split("+"):
        if value not in space.axis_of:
            raise SetupError(f"{unknown('value', value, space.axis_of)} Is it claimed?")
        if (other := chosen.setdefault(space.axis_of[value], value)) != value:
            raise SetupError(f"{other} and {value} are values of one axis")
    row = space.defaults | chosen
    if not space.can_run(row) or (row[INPUT] in space.inputs and not space.takes_input(row)):
        raise SetupError("the contract or the declaration rules that combination out")
    case = Case(group, name, row)
    if case.has("paths") and row != nearest(space, {INPUT: row[INPUT]}):
        raise SetupError("a paths case chooses its own values, so it takes no others")
    return case
