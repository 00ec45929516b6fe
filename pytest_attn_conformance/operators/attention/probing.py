"""Tries a user's options before any case runs, and plans each value where it shows."""

from dataclasses import replace
from math import inf

import numpy as np

from ...errors import SetupError
from ...planning.axes import Space
from .declaration import HeadsDeclaration
from .options import Applied, effect
from .sizes import MOST_HEADS, PAST_16_BITS

LONGEST = 1152
"""Of the sequences in the larger of a space's `large` cases."""
HEADS = 6


def with_options(space: Space, declared: HeadsDeclaration, small: int, large: str) -> Space:
    """A value that changes nothing among `small` positions meets the others in `large` shapes."""
    hiding, recipes, always = list[str](), list[str](), list[str]()
    heads = max(N for N, _ in declared.heads or [(MOST_HEADS, 1)])
    for name, values in declared.added.items():
        option = declared.options[name]
        reach = {word: _reach(Applied(name, option, x), heads) for word, x in values.items()}
        first = min(reach, key=reach.__getitem__)
        if reach[first] == inf:
            raise SetupError(
                f"the option {name} changes no logit among the first {LONGEST:,} positions, so a "
                "function that ignores it would pass. Add a value that does"
            )
        hiding += [f"{word}+!{large}" for word in values if reach[word] > small]
        recipes += [f"{word}+{recipe}" for word in values for recipe in space.large]
        always.append(f"{first}+{space.large[reach[first] > 128]}")
    hiding += [f"{word}+wide-decode" for values in declared.added.values() for word in values]
    # A bias may bring other keys up to the peaks, and then a rounded scaled query would move them.
    biases = [declared.patterns[name] for name, option in declared.options.items() if option.bias]
    peaks = f"peaked-logits-few+!float32+{'|'.join(['alibi_slopes', *biases])}"
    space = space.adding(edges=tuple(recipes)).without([peaks])
    return replace(space, hiding=(*space.hiding, *hiding), always=(*space.always, *always))


def _reach(one: Applied, heads: int) -> float:
    """The length of the shortest sequence in which it changes something."""

    def changed(count: int, positions: np.ndarray) -> np.ndarray:
        head, query, key = np.arange(count)[:, None, None], positions[:, None], positions
        # A bias need not be defined on later keys, if every call is causal.
        seen, bias = effect([one], key <= query, head, query, key)
        hidden = (key <= query) & ~seen
        if one.option.sees:
            hidden = hidden | ~one.evaluate("sees", head, query, key)
        return np.asarray(hidden | (bias != 0 if bias is not None else False))

    changed(heads, np.array([0, 1, 2, LONGEST, PAST_16_BITS]))
    found = changed(min(heads, HEADS), np.arange(LONGEST)).reshape(-1, LONGEST, LONGEST).any(0)
    return float(np.maximum(*np.nonzero(found)).min() + 1) if found.any() else inf
