"""How an operator's functions are called, and which readings of that they may declare."""

from collections.abc import Mapping
from dataclasses import dataclass, field

PROPERTIES = ("repeatable", "batch-invariant", "nan-propagates", "cuda-graph")
"""The strict readings about several calls. The middle two need an operator's `sequences`."""


@dataclass(frozen=True)
class Contract:
    name: str
    """The operator's, as in its entry point and in ids."""
    positional: tuple[str, ...]
    keywords: Mapping[str, str] = field(default_factory=dict)
    """Each keyword, with the pattern of the cases that pass it. "" is all of them."""
    differentiable: tuple[str, ...] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)
    """For a keyword, the names that well-known libraries give it, with spaces between."""
    forms: tuple[str, ...] = ()
    """Options that the arrays' shapes choose, with no keyword."""
    may_require: tuple[str, ...] = ()
    """The keywords that need no default. The cases that do not pass one are then left out."""
    usual: Mapping[str, object] = field(default_factory=dict)
    """What a function that names one of these gets in the other cases, whatever its default."""
    explicit: tuple[str, ...] = ()
    """The keywords that `**kwargs` does not claim."""
    seeds: tuple[str, ...] = ()
    """The integer arrays that a framework turns into its own random keys."""
    strict: tuple[str, ...] = ("jvp", "vmap")
    loose: tuple[str, ...] = ("tf32",)
    either: tuple[str, ...] = ()
    """Those that conventions choose, so that a declaration may name them in both lists."""
