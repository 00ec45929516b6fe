"""How the contract meets the function's signature: what is claimed, and what is never passed."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

from ..errors import SetupError, Unfit
from ..planning.axes import Case, Space
from .calling import Calling
from .declaration import Declaration
from .decorating import signature_of


@dataclass(frozen=True)
class Parameters:
    function: Callable[..., Any]
    declaration: Declaration
    seeds_itself: bool = False
    """Whether the framework needs no keyword for a random key."""

    @cached_property
    def signature(self) -> inspect.Signature | None:
        return signature_of(self.function)

    @property
    def _by_name(self) -> Mapping[str, inspect.Parameter]:
        return self.signature.parameters if self.signature else {}

    @property
    def options(self) -> dict[str, str]:
        """The contract's keywords that a function of this kind may be passed."""
        declared = self.declaration
        absent = (*declared.absent, *declared.contract.seeds * self.seeds_itself)
        return {word: pattern for word, pattern in declared.patterns.items() if word not in absent}

    @cached_property
    def claimed(self) -> set[str]:
        """The contract's keywords that the signature names, under their declared spelling."""
        declared, contract = self.declaration, self.declaration.contract
        parameters, keywords = self._by_name.values(), declared.patterns
        named = {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
        claimed = {word for word in keywords if declared.spelling(word) in named}
        if self.signature is None or any(p.kind is p.VAR_KEYWORD for p in parameters):
            claimed |= {*declared.keywords, *(keywords.keys() - set(contract.explicit))}
        for word in declared.keywords.keys() - claimed:
            raise SetupError(
                f"keywords maps {word!r} to {declared.keywords[word]!r}, which the function lacks"
            )
        for word in declared.added.keys() - claimed:
            raise SetupError(f"options names the keyword {word!r}, which the function lacks")
        patterns = {keywords[word] for word in claimed}
        claimed |= {w for w in contract.seeds * self.seeds_itself if keywords[w] in patterns}
        return claimed - set(declared.absent)

    @property
    def required(self) -> set[str]:
        bare = {p.name for p in self._by_name.values() if p.default is p.empty}
        claimed = self.claimed & {*self.declaration.contract.may_require, *self.declaration.added}
        return {word for word in claimed if self.declaration.spelling(word) in bare}

    @property
    def calling(self) -> Calling:
        declared = self.declaration
        always = (word for word, pattern in declared.patterns.items() if not pattern)
        return Calling(
            declared.positional,
            spellings=dict(declared.keywords),
            omitted=tuple(word for word in always if word not in self.claimed),
            swapped=declared.swapped,
            usual={w: x for w, x in declared.contract.usual.items() if w in self.claimed},
        )

    def left_out(self) -> Iterator[str]:
        """The patterns of the calls that the signature cannot take."""
        keywords = self.declaration.patterns
        patterns = {word: pattern for word, pattern in keywords.items() if pattern}
        yield from (pattern for word, pattern in patterns.items() if word not in self.claimed)
        yield from (f"!{pattern}" for word, pattern in patterns.items() if word in self.required)
        for first, second in self._sharing_a_name(self.claimed):
            if keywords[first] == keywords[second] or not (keywords[first] and keywords[second]):
                raise SetupError(
                    f"keywords gives {first} and {second} the one name "
                    f"{self.declaration.spelling(first)!r}, but they are passed together. Take "
                    "both in a wrapper"
                )
            yield f"{keywords[first]}+{keywords[second]}"

    def never_passed(self) -> list[str]:
        """The parameters that keep their default in every case."""
        declared, keywords = self.declaration, self.declaration.patterns
        # A keyword is settled if some case passes it, or if the declaration leaves its values out.
        halves = {pattern for word, pattern in keywords.items() if word not in self.claimed}
        settled = {
            declared.spelling(word)
            for word, pattern in keywords.items()
            if (pattern not in halves if pattern else word in self.claimed)
        }
        settled |= set(declared.axes)
        bound = inspect.unwrap(self.function)
        settled |= set(bound.keywords) if isinstance(bound, partial) else set()
        return [
            p.name
            for index, p in enumerate(self._by_name.values())
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if p.kind is p.KEYWORD_ONLY or index >= len(declared.positional)
            if p.name not in settled
        ]

    def require_callable(self) -> None:
        declared = self.declaration
        for name in () if declared.gradients is True else declared.with_gradients:
            if name in declared.contract.keywords and name not in self.claimed:
                raise SetupError(f"gradients names {name}, which the function does not take")
        try:
            if self.signature:
                self.signature.bind_partial(**declared.axes)
        except TypeError as error:
            raise SetupError(f"axes names a keyword that the function lacks: {error}") from None
        if refusal := self._binding_error(self.required):
            wanted = f"{declared.contract.name}({', '.join(declared.positional)})"
            raise Unfit(f"it cannot be called as {wanted}: {refusal}. Is it for another operator?")

    def require_real_call(self, refused: Case) -> None:
        """Python's own `TypeError` would pass for the function's refusal."""
        keywords, claimed = self.declaration.patterns, self.claimed
        passed = [w for w, p in keywords.items() if (refused.has(p) if p else w in claimed)]
        doubtful = [word for word in passed if word in self.required or word not in claimed]
        error: object = self._binding_error(doubtful)
        for first, second in self._sharing_a_name(passed):
            error = f"{first} and {second} are both {self.declaration.spelling(first)}"
        if error:
            raise SetupError(
                f"refuses asks for the call {refused.name}, which would never reach the function: "
                f"{error}. Take it out of refuses, or give your name for the option in keywords="
            )

    def require_none_forgotten(self, offered: Space) -> None:
        """A parameter that is plainly one of the contract's options is checked, or declared out."""
        declared, idle = self.declaration, self.never_passed()
        wanted = offered.without([*declared.unsupported, *declared.refuses])
        found: dict[str, str] = {}
        for word, pattern in self.options.items():
            own, others = declared.spelling(word), declared.contract.spellings.get(word, "")
            spellings = (own,) if own in self._by_name else (word, *others.split())
            name = next((name for name in idle if name in spellings), None)
            if name and pattern and wanted.paired(pattern):
                found[word] = name
        if not found:
            return
        patterns = list(dict.fromkeys(self.options[word] for word in found))
        mapping = {word: name for word, name in found.items() if name != declared.spelling(word)}
        for word, pattern in self.options.items():
            if pattern in patterns and word not in (*self.claimed, *found):
                mapping[word] = "<your parameter>"
        keywords = ", ".join(f'"{w}": "{n}"' for w, n in {**declared.keywords, **mapping}.items())
        left_out = ", ".join(f'"{pattern}"' for pattern in patterns)
        remedy = f"declare keywords={{{keywords}}}" if mapping else "let it be passed by keyword"
        raise Unfit(
            f"no case would pass {', '.join(found.values())}, so a fault there could not show. If "
            f"the meaning is the contract's, {remedy}; if not, convert it in a wrapper. To leave "
            f"it unchecked, declare unsupported=[{left_out}]"
        )

    def _binding_error(self, words: Iterable[str]) -> TypeError | None:
        declared = self.declaration
        try:
            if self.signature:
                keywords = dict.fromkeys(map(declared.spelling, (*words, *self.calling.usual)))
                self.signature.bind(*declared.positional, **declared.axes, **keywords)
        except TypeError as error:
            return error
        return None

    def _sharing_a_name(self, words: Iterable[str]) -> list[tuple[str, str]]:
        spelling = self.declaration.spelling
        return [(a, b) for a, b in combinations(sorted(words), 2) if spelling(a) == spelling(b)]
