"""Which of a function's parameters were declared together, and from how many lists.

Whatever cannot be read counts as one list, and so its rows all run.
"""

import ast
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from .reading import Function, marked_names, split_names
from .structure import Link
from .syntax import argument_of, called, class_decorators, decorators, names_in, resolved

_PRODUCTS = ("product", "named_product")
_SAME_ROWS = ("list", "tuple", "sorted", "parameters", "named_parameters")
_MAX_DEPTH = 8


def links_of(function: Function) -> list[Link]:
    test, names = function.code, list(dict.fromkeys(chain.from_iterable(function.rows)))
    if function.source == "absl":
        return _of_absl(test, names)
    if function.source == "torch":
        written = [own for call in _calls(test) if (own := _names(call))]
        return [*(Link(own, partial(_parametrized, test, own)) for own in written), Link(names)]
    marked = [own for own, _ in marked_names(function)]
    # Each fixture and each call in a hook adds one list, and one part to a case's id.
    others = len(getattr(function.items[0].callspec, "_idlist", ())) - len(marked)
    links = [Link(own, partial(_parametrized, test, own)) for own in marked]
    return [*links, Link(names, lambda: others)]


def _calls(test: Any) -> Iterator[ast.Call]:
    """The class comes last, since only it needs the whole file parsed."""
    for read in (decorators, class_decorators):
        for node in read(test):
            if isinstance(call := resolved(node, test), ast.Call):
                yield call


def _names(call: ast.Call) -> tuple[str, ...]:
    """The parameters that a call of pytest's or PyTorch's `parametrize` sets."""
    try:
        written = argument_of(call, 0, "argnames") or argument_of(call, 0, "arg_str")
        return split_names(ast.literal_eval(written))
    except (ValueError, TypeError, AttributeError):
        return ()


def _parametrized(test: Any, names: tuple[str, ...]) -> float:
    for call in _calls(test):
        if _names(call) == names:
            rows = argument_of(call, 1, "argvalues") or argument_of(call, 1, "arg_values")
            return _lists(rows, test)
    return 1


def _of_absl(test: Any, names: Sequence[str]) -> list[Link]:
    """A keyword of `product` is one list of one parameter. Its other lists hold the rest."""
    if len(names) > 1:
        for call in _calls(test):
            if called(call) in (*_PRODUCTS, *_SAME_ROWS):
                rows = _unwrapped(call, test)
                keywords = rows.keywords if _is_product(rows) else []
                alone = [Link([keyword.arg]) for keyword in keywords if keyword.arg in names]
                return [*alone, Link(names, partial(_lists, rows, test, less=len(alone)))]
    return [Link(names)]


def _is_product(node: Any) -> bool:
    return called(node) in _PRODUCTS


def _unwrapped(node: Any, test: Any) -> Any:
    """The expression that makes the rows, behind names, stars and calls that only pass them on."""
    for _ in range(_MAX_DEPTH):
        if isinstance(node, ast.Starred):
            node = node.value
        elif called(node) in _SAME_ROWS and len(node.args) == 1:
            node = node.args[0]
        elif isinstance(node, ast.List | ast.Tuple) and _is_one_star(node.elts):
            node = node.elts[0]
        else:
            node = resolved(node, test)
    return node


def _is_one_star(parts: Sequence[ast.expr]) -> bool:
    return len(parts) == 1 and isinstance(parts[0], ast.Starred)


def _lists(node: Any, test: Any, less: int = 0, depth: int = _MAX_DEPTH) -> float:
    """How many lists the expression multiplies, less those that are accounted for."""
    node = _unwrapped(node, test)
    if _is_product(node):
        if any(isinstance(part, ast.Starred) for part in node.args):
            return math.inf
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if None in keywords and not node.args:
            return math.inf
        if "repeat" in keywords and not less:
            times = getattr(keywords["repeat"], "value", None)
            return len(node.args) * (times if isinstance(times, int) else math.inf)
        return len(node.args) + len(keywords) - less
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and depth:
        loops = node.generators
        # A loop over what an outer loop has picked walks through a nested table.
        for index, outer in enumerate(loops):
            if any(names_in(outer.target) & names_in(inner.iter) for inner in loops[index + 1 :]):
                return 1
        return sum(_lists(loop.iter, test, depth=depth - 1) for loop in loops)
    return 1
