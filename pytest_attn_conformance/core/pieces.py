"""Judges a user's call in pieces where it is too large for the oracle, and says what it covered."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from math import prod

from ..errors import SetupError
from .call import Call, Sizes
from .closeness import Answered, Comparison, compare
from .diagnosis import Diagnosis
from .sampling import Sample

# For the oracle, in bytes. Its time goes with them too.
WHOLE_UP_TO = 1e9
BUDGET = 4e9
"""What the pieces for one array aim at together, and the most that one piece may take."""
MOST_BYTES = 40e9


@dataclass(frozen=True)
class Cutting:
    """How an operator's call is cut."""

    oracle_bytes: Callable[[Sizes], int]
    pieces: Callable[[Call, Sizes, float, str], list[Sample]]
    """Within a budget, for an array of these letters. It is a sum over any axis that it lacks."""
    independent: str = ""
    """The letters of the axes whose entries do not meet, so that a piece is a call of its own."""


@dataclass
class Judgement:
    faults: list[str] = field(default_factory=list)
    explain: Callable[[], Diagnosis] = Diagnosis
    told: set[str] = field(default_factory=set)
    """The results and gradients that a pass says something of."""
    sampled: dict[str, float] = field(default_factory=dict)
    """For each that was not judged whole, the share that was."""


def judge(answered: Answered, cutting: Cutting) -> Judgement:
    found = Judgement()
    for group, pieces in list(_groups(answered, cutting)):
        names = [f"d{name}" for name in group.gradients] or list(group.results)
        letters = group.call.axes[next(iter(group.gradients or group.results))]
        share = sum(prod(len(p[a]) / group.sizes[a] for a in letters if a in p) for p in pieces)
        found.sampled |= dict.fromkeys(names, share) if share < 0.999 else {}
        for piece in pieces:
            apart = {a: x for a, x in piece.items() if a in cutting.independent}
            comparison = compare(group.cut(apart).on({a: piece[a] for a in piece.keys() - apart}))
            found.told |= set(filter(comparison.tells, comparison.expected))
            if comparison.findings:
                return _failed(found, comparison, compare(group.on(piece)) if apart else None)
    return found


def _failed(found: Judgement, piece: Comparison, in_place: Comparison | None) -> Judgement:
    """A piece of its own counts from zero, so places are told from the whole call's arrays."""
    found.faults = [finding.text for finding in (in_place or piece).findings]
    found.explain = piece.explanation
    if in_place:
        found.explain = lambda: Diagnosis(piece.explanation().misreading)
    return found


def _groups(answered: Answered, cutting: Cutting) -> Iterator[tuple[Answered, list[Sample]]]:
    """The results by themselves, and then the gradients that can be cut alike."""
    call, sizes = answered.call, answered.sizes
    if cutting.oracle_bytes(sizes) <= WHOLE_UP_TO:
        yield answered, [{}]
        return

    def pieces(name: str, label: str) -> list[Sample]:
        found = cutting.pieces(call, sizes, BUDGET, call.axes[name])
        each = [cutting.oracle_bytes({**sizes, **{a: len(p[a]) for a in p}}) for p in found]
        if max(each) > BUDGET or sum(each) > MOST_BYTES:
            raise SetupError(
                f"even for a sample of {label}, the oracle would need {max(each) / 1e9:,.1f} GB at "
                f"once and {sum(each) / 1e9:,.1f} GB in all. Its limits are {BUDGET / 1e9:g} and "
                f"{MOST_BYTES / 1e9:g} GB, so make the call smaller"
            )
        return found

    first = next(iter(answered.results))
    yield replace(answered, gradients={}), pieces(first, first)
    alike: dict[str, tuple[list[str], list[Sample]]] = {}
    for name in answered.gradients:
        own = pieces(name, f"d{name}")
        key = repr([{a: x.tolist() for a, x in piece.items()} for piece in own])
        alike.setdefault(key, ([], own))[0].append(name)
    for names, own in alike.values():
        yield replace(answered, gradients={name: answered.gradients[name] for name in names}), own
