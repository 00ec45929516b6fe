"""Tries a user's options before any case runs, and plans each value where it shows."""

from dataclasses import replace

import numpy as np

from ...errors import SetupError
from ...planning.axes import Space
from .declaration import HeadsDeclaration
from .options import Applied, effect
from .sizes import MOST_HEADS, PAST_16_BITS

BLOCKS = 128
"""A space's first `large` case has more positions, and its second many more."""
USUAL_HEADS = 6


def with_options(space: Space, declared: HeadsDeclaration, small: int, large: str) -> Space:
    """A value that changes nothing among `small` positions meets the others in `large` shapes."""
    hiding, recipes, always = list[str](), list[str](), list[str]()
    for name, values in declared.added.items():
        option = declared.options[name]
        reach = {word: _reach(Applied(name, option, x), declared) for word, x in values.items()}
        hiding += [f"{word}+!{large}" for word in values if reach[word] > small]
        hiding += [f"{word}+wide-decode" for word in values]
        first = min(reach, key=reach.__getitem__)
        shown = f"{first}+{space.large[reach[first] > BLOCKS + 1]}"
        always += [shown, f"{shown}+?causal+?gqa"]
        recipes += [f"{word}+{recipe}" for word in values for recipe in space.large]
    # A bias may bring other keys up to the peaks, and then a rounded scaled query would move them.
    biases = [declared.patterns[name] for name, option in declared.options.items() if option.bias]
    peaks = f"peaked-logits-few+!float32+{'|'.join(['alibi_slopes', *biases])}"
    space = space.adding(edges=(*recipes, *always)).without([peaks])
    return replace(space, hiding=(*space.hiding, *hiding), always=(*space.always, *always))


def _reach(one: Applied, declared: HeadsDeclaration) -> int:
    """The length of the shortest sequence in which it changes something, if that is a short one."""

    def changed(heads: int, positions: np.ndarray) -> np.ndarray:
        head, query, key = np.arange(heads)[:, None, None], positions[:, None], positions
        # A bias need not be defined on later keys, if every call is causal.
        seen, bias = effect([one], key <= query, head, query, key)
        found = (key <= query) & (~seen | (bias is not None and bias != 0))
        if one.option.sees:
            found = found | ~one.evaluate("sees", head, query, key)
        return np.asarray(found.reshape(-1, len(key), len(key)).any(0))

    heads = max(N for N, _ in declared.heads or [(USUAL_HEADS, 1)])
    found, far = changed(heads, np.arange(BLOCKS + 1)), np.array([0, 1, PAST_16_BITS])
    changed(heads, far)
    try:
        changed(heads if declared.heads else MOST_HEADS, far)
    except SetupError as error:
        raise SetupError(f"{error}. If it is for some heads only, declare heads=") from None
    return int(np.maximum(*np.nonzero(found)).min(initial=PAST_16_BITS)) + 1
