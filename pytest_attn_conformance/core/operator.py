"""What an operator states. All but its contract, axes, inputs and oracle is optional."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, overload

from ..errors import SetupError, require_among
from ..planning.axes import GROUPS, INPUT, Axis, Case, Space
from ..planning.patterns import parse
from ..targets import AMPERE
from . import decorating
from .call import Arrays, Call, Expected, Rerun, Sizes
from .contract import Contract
from .declaration import DTYPES, PLATFORMS, Declaration
from .draws import Draws
from .findings import Finding, KeysSeen
from .precision import Precision
from .sampling import Sample
from .sequences import Sequences

F = TypeVar("F", bound=Callable[..., Any])
Oracle = Callable[[Call, Precision], dict[str, Expected]]
ReadBack = Callable[[Sequence[Call], Rerun], tuple[list[Call], list[Finding]]]
"""Learns from the function what the oracle cannot know, such as a random mask. It returns the
calls with that in their `reading`, and what is wrong with it."""

_DTYPE = Axis("dtype", "core", DTYPES)
_TRANSFORM = Axis(
    "transform", "transforms", ("jit", "vmap-all", "vmap-grad", "remat"), ("eager", "jvp")
)


@dataclass(frozen=True)
class Sweep:
    """One size, to be varied while the others stay small."""

    label: str
    sizes: Sequence[int]
    """Those that the declaration allows, rising."""
    at: Callable[[Sizes, int], Sizes]
    """From a case's usual sizes and one of these, every size of that point."""


@dataclass(frozen=True)
class Sizing:
    """For users' own shapes, large calls and the search for thresholds. `Any` is a declaration."""

    of_case: Callable[[Case, Any, Sizes], dict[str, int]] = lambda case, declared, given: {}
    """The size of each axis in a case, keeping those that a user's shape gives."""
    derived: Callable[[Sizes, Any], dict[str, int]] = lambda sizes, declared: dict(sizes)
    """The sizes with those that follow from them. One with an option's name is that option."""
    lean: Callable[[Case, Sizes], Sizes] = lambda case, sizes: sizes
    """A case's sizes for an interpreter, whose cost is in the number of a grid's steps."""
    run_bytes: Callable[[Sizes], int] = lambda sizes: 0
    """About the memory that a call takes, apart from the oracle."""
    sample: Callable[[Sizes, float], Sample] = lambda sizes, limit: {}
    """The rows to check, so that the oracle takes about so many bytes. Empty if all fit."""
    sequences: str = ""
    """The letters of the axes that grow with a sequence."""
    shape_letters: str = ""
    """The sizes that a user's shape gives."""
    shape_values: Callable[[Sizes], list[str]] = lambda sizes: []
    """The case values that a user's shape implies."""
    size_values: Callable[[Sizes, Any], dict[str, str]] = lambda sizes, declared: {}
    """For any sizes, the value on each axis that they decide."""
    sweeps: Callable[[str, Any], Sequence[Sweep]] = lambda letter, declared: ()
    """For the letter of a `paths` case."""
    variants: tuple[str, ...] = ("",)
    """Recipes for the programs whose thresholds are sought. The last has the most options."""


@dataclass(frozen=True)
class Symptoms:
    """Of the smallest failing case."""

    declared: Any
    case: Case
    kinds: Sequence[str]
    message: str
    misreading: str | None
    is_slight: bool
    """Whether its results are only a few bounds off."""
    kinds_of: Callable[[str], Sequence[str]]
    """How the function fails in the case of some other recipe."""


@dataclass(frozen=True)
class Explaining:
    """What a failure can say in the operator's own terms."""

    nouns: Mapping[str, str] = field(default_factory=dict)
    """What an index along each axis is called, by the axis's letter."""
    misreadings: Callable[[Call], Iterable[tuple[str, Call]]] | None = None
    """Each as the call that the code really answers. By default, that a keyword is ignored."""
    factors: Callable[[Call], Mapping[str, float]] = lambda call: {}
    """The options, with their values in this call, that may be wrong by any factor."""
    pictured: str = ""
    """The letters that a picture of the error may run along. The first is not enough alone."""
    describe: Callable[[Call, Arrays, Arrays], list[str]] = lambda call, results, wrong: []
    """Lines about a failed call, given its results and, for each, which elements are wrong."""
    keys_seen: Callable[[Sequence[Call], Rerun, Arrays, Precision], KeysSeen | None] | None = None
    """Reads a pattern back from the function, given the first call's wrong arrays."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """For a regular expression in what the function raised, what the user can declare."""
    hint: Callable[[Symptoms], str | None] = lambda symptoms: None
    """The same for any other failure."""
    fault: Callable[[Call, Arrays, Arrays], str | None] = lambda call, results, wrong: None
    """A name for what no misreading explains, given what `describe` is."""


@dataclass(frozen=True)
class Operator:
    """What is computed, and how to check it. docs/extending.md walks through the parts."""

    contract: Contract
    space: Space
    """Every value that the contract knows. It gets the axes `dtype`, `transform` and `data`, the
    one of its hard inputs, unless it has them."""
    inputs: Callable[[Case, Any, Draws], Call]
    """The call of a case, for a function of some declaration."""
    oracle: Oracle
    """The results by name, and if the call has cotangents, the gradients as `d` and a name."""
    explaining: Explaining = field(default_factory=Explaining)
    sizing: Sizing = field(default_factory=Sizing)
    quick_oracle: Oracle | None = None
    """A cheaper one, whose bounds are nowhere wider. It may hold only a call's sample."""
    declaration: type[Declaration] = Declaration
    narrow: Callable[[Any], Space] | None = None
    """The space within the limits that only this operator's declaration has."""
    mapped: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The arrays that a form of vmap maps, for the forms that do not map them all."""
    split: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """For a sharded transform, the letters of the axes that it splits, and into how many parts."""
    read_back: Callable[[Call], ReadBack | None] = lambda call: None
    next_call: Callable[[Call, Arrays], Call | None] = lambda call, results: None
    """For a case of several calls, the one that follows from these results."""
    sequences: Sequences | None = None
    """How a call's arrays divide into sequences that must not affect each other."""
    repeats: bool = False
    """Whether a `strides-expanded` case has arrays that repeat along an axis."""
    least_capability: float = AMPERE
    """Of an NVIDIA GPU that has this operator's fused kernels."""

    def __post_init__(self) -> None:
        contract, space = self.contract, self.space
        lists = {"positional": contract.positional, "differentiable": contract.differentiable}
        lists |= {
            "forbidden": space.forbidden,
            **space.named,
            **{a.name: a.values for a in space.axes},
        }
        for name, texts in lists.items():
            if not isinstance(texts, tuple) or not all(isinstance(text, str) for text in texts):
                raise SetupError(f'{name} takes a tuple of strings, such as ("a",), not {texts!r}')
        require_among(
            "argument", contract.differentiable, [*contract.positional, *contract.keywords]
        )
        space = _with_shared_axes(space)
        object.__setattr__(self, "space", space)
        require_among("group", [*(axis.group for axis in space.axes), *space.named], GROUPS)
        for value, count in Counter(v for axis in space.axes for v in axis.every).items():
            if count > 1:
                raise SetupError(f"an id could not tell which axis the value {value!r} is on")
        # A slip here would leave a keyword or a case out in silence.
        recipes = (r.replace("?", "") for recipes in space.named.values() for r in recipes)
        for text in filter(
            None, (*contract.keywords.values(), *space.forbidden, *space.inputs.values(), *recipes)
        ):
            parse(text).require_known(space.axis_of)

    @property
    def name(self) -> str:
        return self.contract.name

    @overload
    def declare(self, function: F, /, **declared: Any) -> F: ...
    @overload
    def declare(self, /, **declared: Any) -> Callable[[F], F]: ...
    def declare(self, function: Any = None, /, **declared: Any) -> Any:
        """Declare what a function promises and what it cannot take. It stays callable.

        Use it as a decorator with keywords, or give it the function first. The signature claims
        the options; docs/declaring.md has the keywords.
        """
        checked = self.declaring(declared)
        changes = {name: getattr(checked, name) for name in declared}

        def decorate(function: F) -> F:
            if not callable(function):
                raise SetupError(f"declarations go by keyword; {function!r} is not a function")
            fields = self.declared_on(function) | changes
            everywhere = list(map(self.declaring(fields).for_platform, PLATFORMS))
            if any(d.fused_when for d in everywhere) and not any(d.backend for d in everywhere):
                raise SetupError("fused_when says when a backend is promised, but none is declared")
            return decorating.attach(function, decorating.Declared(self, fields))

        return decorate if function is None else decorate(function)

    def declaring(self, fields: Mapping[str, Any]) -> Declaration:
        self.declaration.require_fields(fields)
        return self.declaration(contract=self.contract, **fields)

    def declared_on(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The keywords that were declared for a function, or for what it wraps."""
        found = decorating.find(function)
        if found and found.operator.name != self.name:
            raise SetupError(f"it is declared as {found.operator.name}, not as {self.name}")
        return dict(found.fields) if found else {}


def _with_shared_axes(space: Space) -> Space:
    if _DTYPE.name not in space.defaults:
        space = replace(space, axes=(_DTYPE, *space.axes))
    if _TRANSFORM.name not in space.defaults:
        space = space.adding(_TRANSFORM, transforms=_TRANSFORM.rare)
    if INPUT not in space.defaults:
        space = space.adding(Axis(INPUT, "edges", ("ordinary",), tuple(space.inputs)))
    return space
