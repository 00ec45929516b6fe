"""The cases that pass only if the function raises. To ignore an option in silence is a fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from ..errors import SetupError
from ..planning.axes import INPUT, REFUSED, Case, Space
from ..planning.patterns import in_family, parse
from ..planning.plan import nearest


def cases(patterns: Sequence[str], claimed: Space, contract: Space, own: Space) -> list[Case]:
    """For each pattern, and each value that it names, the plainest call that matches it.

    `own` is the space before any pattern narrowed it, which holds the declared sizes.
    """
    found = {}
    for text in patterns:
        rows = list(_rows(text, claimed, contract, own))
        if not rows:
            raise SetupError(f"refuses names {text!r}, but the contract has no such call")
        for row in rows:
            values = {**row, INPUT: REFUSED}
            found[claimed.spell(values)] = values
    return [Case("edges", name, values) for name, values in found.items()]


def _rows(text: str, claimed: Space, contract: Space, own: Space) -> Iterator[dict[str, str]]:
    terms, axis_of = parse(text).terms, own.axis_of | contract.axis_of
    absent = ["|".join(term.words) for term in terms if term.negated]
    # If it can be, the call is otherwise one that the function takes, or it might raise for that.
    others = [other for other in claimed.forbidden if other != text]
    spaces = [replace(claimed, forbidden=(*f, *absent)) for f in (others, contract.forbidden)]
    choices = [
        [value for word in term.words for value in _family(word, own, contract)]
        for term in terms
        if not term.negated
    ]
    for values in product(*choices):
        fixed = {axis_of[value]: value for value in values}
        if INPUT in fixed:
            raise SetupError(
                f"refuses names the input {fixed[INPUT]}, whose values a traced function cannot "
                "see; leave it out with unsupported"
            )
        row = next(filter(None, (nearest(space, fixed) for space in spaces)), None)
        if row and parse(text).matches(row.values()):
            yield row


def _family(word: str, *spaces: Space) -> list[str]:
    """Its paired values, or else one other, from the first space that has any."""
    for space in spaces:
        paired = [v for axis in space.axes for v in axis.values if in_family(v, word)]
        if found := paired or [v for v in space.axis_of if in_family(v, word)][:1]:
            return found
    return []
