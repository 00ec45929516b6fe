"""Several programs as the branches of one, which XLA compiles in a fraction of the time.

On a CPU most of a compile goes into the machine code of each fused loop. Cases of one size have
most of their loops in common, and within a program XLA generates equal loops once. A call runs
only its own branch, so a crash or a hang still belongs to one case.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..planning.axes import Case
from .problem import SHARDED_LETTERS, mapped_shape
from .suite import Suite

MOST = 20
"""Programs in a bundle. More would save little, and one case waits for all of them."""

Slot = tuple[tuple[int, ...], Any, bool, int]
"""A shape, a dtype, whether it is weak, and how many such arrays came before."""


def likeness(suite: Suite, case: Case) -> tuple[Hashable, Hashable]:
    """A case's size and options. Where both are equal, the programs probably are."""
    size = (*suite.sizes(case).values(), case["dtype"], mapped_shape(case))
    return size, tuple(v for axis, v in case.values.items() if axis not in ("data", "shape"))


def arrange(suite: Suite, selected: Sequence[Case]) -> list[list[Case]]:
    """The cases to compile together. The order of the run has no say, so the cache finds them."""
    names = {case.name for case in selected}
    alike: dict[Any, dict[Any, list[Case]]] = defaultdict(lambda: defaultdict(list))
    for case in suite.plan.cases:
        apart = case.has("eager") or case["transform"] in SHARDED_LETTERS or suite.promises(case)
        if case.name in names and not apart and not case.has("memory"):
            size, options = likeness(suite, case)
            alike[size][options].append(case)
    bundles = []
    for by_options in alike.values():
        programs = list(by_options.values())
        for start in range(0, len(programs), MOST):
            bundles.append([case for cases in programs[start : start + MOST] for case in cases])
    return [cases for cases in bundles if len(cases) > 1]


class Bundle:
    """A switch needs one signature, so its branches share slots for arguments and results."""

    def __init__(self) -> None:
        self._members: list[tuple[Any, Any, Any]] = []
        self._spares: dict[Slot, jax.Array] = {}
        self._results: dict[Slot, Any] = {}

    def __len__(self) -> int:
        return len(self._members)

    def add(self, function: Callable[..., Any], args: tuple[Any, ...]) -> int:
        """Trace a program, and give its index. One that raises is left out."""
        jitted = jax.jit(function)
        results = jitted.eval_shape(*args)
        self._spares = _slots(args) | self._spares
        self._results |= _slots(results)
        self._members.append((jitted, jax.tree.map(jax.typeof, args), results))
        return len(self._members) - 1

    def lower(self) -> jax.stages.Lowered:
        def branch(index: int, operands: list[jax.Array]) -> list[jax.Array]:
            jitted, args, results = self._members[index]
            values = jax.tree.leaves(jitted(*_filled(args, self._spares, operands)))
            own = dict(zip(_slots(results), values, strict=True))
            return [own[slot] if slot in own else jnp.zeros(*slot[:2]) for slot in self._results]

        def bundle(index: jax.Array, operands: list[jax.Array]) -> list[jax.Array]:
            return jax.lax.switch(index, [partial(branch, i) for i in range(len(self))], operands)

        return jax.jit(bundle, keep_unused=True).lower(np.int32(0), list(self._spares.values()))

    def call(self, executable: Callable[..., Any], index: int, *args: Any) -> Any:
        values = executable(np.int32(index), list((self._spares | _slots(args)).values()))
        return _filled(self._members[index][2], self._results, values)


def _slots(tree: Any) -> dict[Slot, Any]:
    slots, seen = {}, Counter[Any]()
    for leaf in jax.tree.leaves(tree):
        kind = (leaf.shape, leaf.dtype, leaf.weak_type)
        slots[(*kind, seen[kind])] = leaf
        seen[kind] += 1
    return slots


def _filled(tree: Any, slots: dict[Slot, Any], values: Sequence[Any]) -> Any:
    """The tree, with each leaf taken from its slot among the values."""
    by_slot = dict(zip(slots, values, strict=True))
    return jax.tree.unflatten(jax.tree.structure(tree), [by_slot[slot] for slot in _slots(tree)])
