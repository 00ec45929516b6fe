"""Patterns over the values of a case, as constraints, limits and known failures spell them.

`mask+!causal+gqa|mqa` reads: some mask, and not causal, and either gqa or mqa. A word stands for
the value of that name and for its family, so `vmap` is also `vmap-grad` and `vmap-nested`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate

from ..errors import SetupError, unknown


@cache
def _families(value: str) -> frozenset[str]:
    """The words that stand for a value: `a`, `a-b` and `a-b-c` for `a-b-c`."""
    return frozenset(accumulate(value.lower().split("-"), "{}-{}".format))


@lru_cache(maxsize=4096)  # A row meets many patterns in turn.
def _words_for(values: tuple[str, ...]) -> frozenset[str]:
    return frozenset().union(*map(_families, values))


def in_family(value: str, word: str) -> bool:
    return word in _families(value)


@dataclass(frozen=True)
class Term:
    words: tuple[str, ...]
    negated: bool

    def names(self, value: str) -> bool:
        return not _families(value).isdisjoint(self.words)


@dataclass(frozen=True)
class Pattern:
    terms: tuple[Term, ...]

    def matches(self, values: Collection[str]) -> bool:
        return self.holds(_words_for(tuple(values)))

    def holds(self, words: frozenset[str]) -> bool:
        return all(words.isdisjoint(term.words) == term.negated for term in self.terms)

    def mentions(self, value: str) -> bool:
        return any(term.names(value) for term in self.terms)

    def require_known(self, values: Iterable[str]) -> None:
        """Refuse a misspelt word, which would otherwise match nothing in silence."""
        known = dict.fromkeys(name for value in values for name in (value.split("-")[0], value))
        for word in (word for term in self.terms for word in term.words):
            if word not in _words_for(tuple(known)):
                raise unknown("case value", word, known)


@lru_cache(maxsize=4096)
def any_matches(patterns: tuple[str, ...], values: tuple[str, ...]) -> bool:
    words = _words_for(values)
    return any(parse(text).holds(words) for text in patterns)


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
