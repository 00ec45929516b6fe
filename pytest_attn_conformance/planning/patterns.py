"""Patterns over the values of a case, as constraints, limits and known failures spell them.

`mask+!causal+gqa|mqa` reads: some mask, and not causal, and either gqa or mqa. A word stands for
the value of that name and for its family, so `vmap` is also `vmap-grad` and `vmap-nested`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from ..errors import SetupError, unknown


def in_family(value: str, word: str) -> bool:
    return f"{value.lower()}-".startswith(f"{word}-")


@cache
def _in_any_family(value: str, words: tuple[str, ...]) -> bool:
    return any(in_family(value, word) for word in words)


@dataclass(frozen=True)
class Term:
    words: tuple[str, ...]
    negated: bool

    def names(self, value: str) -> bool:
        return _in_any_family(value, self.words)


@dataclass(frozen=True)
class Pattern:
    terms: tuple[Term, ...]

    def matches(self, values: Collection[str]) -> bool:
        return all(any(map(term.names, values)) != term.negated for term in self.terms)

    def mentions(self, value: str) -> bool:
        return any(term.names(value) for term in self.terms)

    def require_known(self, values: Iterable[str]) -> None:
        """Refuse a misspelt word, which would otherwise match nothing in silence."""
        known = dict.fromkeys(name for value in values for name in (value.split("-")[0], value))
        for word in (word for term in self.terms for word in term.words):
            if not any(in_family(value, word) for value in known):
                raise unknown("case value", word, known)


@cache
def parse(text: str) -> Pattern:
    terms = []
    for part in text.lower().split("+"):
        part = part.strip()
        words = tuple(word.strip() for word in part.removeprefix("!").split("|"))
        if not all(words):
            raise SetupError(f"the pattern {text!r} has an empty term; write it as 'mask+!causal'")
        if any(word.startswith("!") for word in words):
            raise SetupError(
                f"in the pattern {text!r}, '!' negates a whole term, so it must come first in it"
            )
        terms.append(Term(words, negated=part.startswith("!")))
    return Pattern(tuple(terms))
