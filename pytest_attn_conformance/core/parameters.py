"""How the plan meets the function's signature: what is never passed, and what cannot be."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

from ..errors import SetupError
from ..planning.axes import Case, Space
from .declaration import Declaration, signature_of
from .operator import Operator

Function = Callable[..., Any]


def _binding_error(
    function: Function, operator: Operator, declaration: Declaration, words: Iterable[str]
) -> TypeError | None:
    try:
        if signature := signature_of(function):
            keywords = dict.fromkeys(map(declaration.spelling, words))
            signature.bind(*operator.positional, **declaration.axes, **keywords)
    except TypeError as error:
        return error
    return None


def require_positional(function: Function, operator: Operator, declaration: Declaration) -> None:
    required = declaration.required_keywords(function)
    if error := _binding_error(function, operator, declaration, required):
        wanted = f"{declaration.OPERATOR}({', '.join(operator.positional)})"
        raise SetupError(f"it cannot be called as {wanted}: {error}")


def require_real_call(
    function: Function, operator: Operator, declaration: Declaration, refused: Case
) -> None:
    """Python's own `TypeError` would pass for the function's refusal."""
    claimed = declaration.claimed_keywords(function)
    required = declaration.required_keywords(function)
    passed = [w for w, p in declaration.KEYWORDS.items() if (refused.has(p) if p else w in claimed)]
    doubtful = [word for word in passed if word in required or word not in claimed]
    error: object = _binding_error(function, operator, declaration, doubtful)
    for first, second in _sharing_a_name(declaration, passed):
        error = f"{first} and {second} are both {declaration.spelling(first)}"
    if error:
        raise SetupError(
            f"refuses asks for the call {refused.name}, which would never reach the function: "
            f"{error}. Take it out of refuses, or give your name for the option in keywords="
        )


def _sharing_a_name(declaration: Declaration, words: Iterable[str]) -> list[tuple[str, str]]:
    pairs = combinations(sorted(words), 2)
    return [(a, b) for a, b in pairs if declaration.spelling(a) == declaration.spelling(b)]


def clashes(function: Function, declaration: Declaration) -> Iterator[str]:
    """The patterns of the calls that would pass two options under one name."""
    for first, second in _sharing_a_name(declaration, declaration.claimed_keywords(function)):
        patterns = declaration.KEYWORDS[first], declaration.KEYWORDS[second]
        if patterns[0] == patterns[1] or not all(patterns):
            raise SetupError(
                f"keywords gives {first} and {second} the one name "
                f"{declaration.spelling(first)!r}, but they are passed together. Take both in a "
                "wrapper"
            )
        yield "+".join(patterns)


def never_passed(function: Function, operator: Operator, declaration: Declaration) -> list[str]:
    """The parameters that keep their default in every case."""
    # A keyword is settled if some case passes it, or if the declaration leaves its values out.
    claimed = declaration.claimed_keywords(function)
    halves = {pattern for word, pattern in declaration.KEYWORDS.items() if word not in claimed}
    settled = {
        declaration.spelling(word)
        for word, pattern in declaration.KEYWORDS.items()
        if (pattern not in halves if pattern else word in claimed)
    }
    settled |= set(declaration.axes)
    bound = inspect.unwrap(function)
    settled |= set(bound.keywords) if isinstance(bound, partial) else set()
    signature = signature_of(function) or inspect.Signature()
    return [
        p.name
        for index, p in enumerate(signature.parameters.values())
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if p.kind is p.KEYWORD_ONLY or index >= len(operator.positional)
        if p.name not in settled
    ]


def require_none_forgotten(
    function: Function, operator: Operator, declaration: Declaration, offered: Space
) -> None:
    """A parameter that is plainly one of the contract's options is checked, or declared out."""
    idle = never_passed(function, operator, declaration)
    claimed = declaration.claimed_keywords(function)
    names = (signature_of(function) or inspect.Signature()).parameters
    wanted = offered.without([*declaration.unsupported, *declaration.refuses])
    found: dict[str, str] = {}
    for word, pattern in declaration.options.items():
        own = declaration.spelling(word)
        spellings = (own,) if own in names else (word, *declaration.SPELLINGS.get(word, "").split())
        name = next((name for name in idle if name in spellings), None)
        if name and pattern and wanted.paired(pattern):
            found[word] = name
    if not found:
        return
    patterns = list(dict.fromkeys(declaration.KEYWORDS[word] for word in found))
    mapping = {word: name for word, name in found.items() if name != declaration.spelling(word)}
    for word, pattern in declaration.options.items():
        if pattern in patterns and word not in (*claimed, *found):
            mapping[word] = "<your parameter>"
    keywords = ", ".join(f'"{w}": "{n}"' for w, n in {**declaration.keywords, **mapping}.items())
    left_out = ", ".join(f'"{pattern}"' for pattern in patterns)
    remedy = f"declare keywords={{{keywords}}}" if mapping else "let it be passed by keyword"
    raise SetupError(
        f"no case would pass {', '.join(found.values())}, so a fault there could not show. If the "
        f"meaning is the contract's, {remedy}; if not, convert it in a wrapper. To leave it "
        f"unchecked, declare unsupported=[{left_out}]"
    )
