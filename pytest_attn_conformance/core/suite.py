"""One implementation's suite: its claims read, its cases planned."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any

from ..errors import SetupError, require_among
from ..planning import ids
from ..planning.axes import REFUSED, Case, Space
from ..planning.calls import Calls, Pace, plan_calls
from ..planning.patterns import in_family, parse
from ..planning.plan import Plan, from_recipe, plan
from . import claims, effects, promise, refusals
from .call import Sizes
from .declaration import PLATFORMS, Declaration
from .draws import Draws
from .framework import Framework
from .operator import Operator, Sizing
from .parameters import Parameters
from .settings import Settings
from .workload import Workload


@dataclass(frozen=True)
class Implementation:
    """A function, with all that was found out about it before any planning."""

    name: str
    original: Callable[..., Any]
    operator: Operator
    framework: Framework
    declaration: Declaration
    """For all platforms."""
    built_in: bool = False
    adapt: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function
    """From a function with the original's signature to one that follows the contract."""
    recognised: str = ""
    """What was found out that the user did not say."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The original's name for each of the contract's keywords, and for its other arguments."""
    notes: tuple[str, ...] = ()

    @cached_property
    def function(self) -> Callable[..., Any]:
        return self.adapt(self.original)


@dataclass(frozen=True)
class Suite:
    implementation: Implementation
    declaration: Declaration
    """For the platform in question."""
    parameters: Parameters
    backend: str | None
    target: str | None
    offered: Space
    space: Space
    """What is claimed."""
    shapes: Mapping[str, Sizes]
    """The user's own shapes, by their value on the shape axis."""
    plan: Plan
    options: Mapping[str, list[str]]
    """Those that the function claims, each with the values that pass it."""
    calls: Callable[[Pace], Calls]
    """They are planned when first wanted."""
    interpreted: bool
    """Whether the cases are made for an interpreter."""
    asked_for: frozenset[str] = frozenset()
    """The names of the cases that were asked for by id."""
    kernels_elsewhere: str | None = None
    """How to reach the kernels that `on` promises, if no chip is attached or named."""

    @property
    def function(self) -> Callable[..., Any]:
        return self.implementation.function

    @property
    def operator(self) -> Operator:
        return self.implementation.operator

    @property
    def framework(self) -> Framework:
        return self.implementation.framework

    @property
    def label(self) -> str:
        return f"{self.operator.name}[{self.implementation.name}]"

    @property
    def pace(self) -> Pace:
        """As far as it is known before any call."""
        if not self.framework.eager:
            return Pace.COMPILED
        return Pace.INTERPRETED if self.interpreted else Pace.EAGER

    @property
    def varied_calls(self) -> list[Case]:
        return [call for calls in self.calls(self.pace).varied.values() for call in calls]

    def takes(self, case: Case, hard_input: str, pace: Pace) -> bool:
        """Whether a case's test runs that input, which applies to it."""
        kept = None if case.name in self.asked_for else self.calls(pace).inputs.get(case.name)
        return kept is None or hard_input in kept

    def sizes(self, case: Case) -> dict[str, int]:
        sizing, declared, given = self.operator.sizing, self.declaration, self.given_sizes(case)
        sizes = case.sizes or sizing.of_case(case, declared, given)
        if self.interpreted and not (case.sizes or given):
            sizes = sizing.lean(case, sizes)
        return sizing.derived(sizes, declared)

    def given_sizes(self, case: Case) -> Sizes:
        """Those of the user's own shape, if the case has one."""
        return self.shapes.get(case.values.get("shape", ""), {})

    def run_bytes(self, case: Case) -> int:
        return self.operator.sizing.run_bytes(self.sizes(case))

    def case(self, id: str) -> Case:
        """The one that an id spells, planned or not."""
        try:
            return ids.spelt(id, self.space, {case.name: case for case in self.plan.cases})
        except SetupError as error:
            raise SetupError(f"{self.label} has no case {id}: {error}") from None

    def including(self, named: Iterable[Case]) -> "Suite":
        """With these cases in its plan, under the ids that they were named by."""
        new = {case.id: case for case in named}
        rows = [case.values for case in new.values()]
        kept = {c.id: c for c in self.plan.cases if c.id in new or c.values not in rows}
        planned = replace(self.plan, cases=tuple((kept | new).values()))
        return replace(
            self, plan=planned, asked_for=self.asked_for | {c.name for c in new.values()}
        )

    def promises(self, case: Case) -> bool:
        return self.backend is not None and all(map(self.declaration.promises, self._like(case)))

    def _like(self, case: Case) -> Iterator[Case]:
        """The case with each ordinary size of the family of its unusual ones, and the case itself.

        A `fused_when` that leaves out one such size states a limit, which an unusual one may pass.
        """
        for axis in self.space.axes:
            ordinary, value = (*axis.values, *axis.rare), case[axis.name]
            for other in ordinary if value not in ordinary else ():
                if other.split("-")[0] == value.split("-")[0]:
                    yield replace(case, values={**case.values, axis.name: other})
        yield case

    @cached_property
    def whole_space(self) -> Space:
        """Every value that the contract and the framework know."""
        return self.framework.extend(self.operator.space)

    @cached_property
    def words(self) -> list[str]:
        """Every value that a pattern may name, claimed or not."""
        spaces = (self.whole_space, self.offered, self.space)
        return [*(value for space in spaces for value in space.axis_of), *self.space.like, REFUSED]

    @property
    def unclaimed(self) -> list[str]:
        """The paired values that are left out, a whole family as one word, and the limits."""
        left_out, stand_ins = [], self.space.stand_ins
        claimed = {*self.space.axis_of, *self.declaration.implied}
        for axis in self.whole_space.axes:
            missing = [v for v in axis.values if stand_ins.get(v, v) not in claimed]
            is_size = all(value.rpartition("-")[2].isdigit() for value in axis.values)
            for value in () if is_size else missing:
                family = [v for v in axis.values if v.split("-")[0] == value.split("-")[0]]
                whole = len(family) > 1 and set(family) <= set(missing)
                left_out.append(_common_words(family) if whole else value)

        def says_more(text: str) -> bool:
            terms = (term.words for term in parse(text).terms if not term.negated)
            return all(any(map(is_claimed, words)) for words in terms)

        def is_claimed(word: str) -> bool:
            return not any(in_family(word, family) for family in left_out)

        return list(dict.fromkeys([*left_out, *filter(says_more, self.declaration.unsupported)]))


def build(implementation: Implementation, settings: Settings) -> Suite:
    declared, framework = implementation.declaration, implementation.framework
    declaration, backend, target = promise.of(declared, settings, framework)
    suite = _planned(implementation, declaration, backend, settings.level, settings.forward_only)
    elsewhere = None if backend else promise.elsewhere(declared, target, settings, framework)
    suite = replace(suite, target=target, kernels_elsewhere=elsewhere)

    patterns = [*declaration.unsupported, *(known.when for known in declaration.known_failures)]
    for pattern in (*patterns, *declaration.refuses, declaration.fused_when):
        if isinstance(pattern, str):
            parse(pattern).require_known(suite.words)
    standard = cache(lambda: plan(suite.space).cases)
    if backend and declaration.fused_when:
        _require_promises(suite, standard())
    for case in filter(suite.given_sizes, suite.plan.cases):
        _require_memory(suite.operator.sizing, case["shape"], suite.sizes(case))
    for word in filter(suite.options.__contains__, declaration.added):
        cases = (case for case in standard() if case.has(declaration.patterns[word]))
        sized = ((case, suite.sizes(case)) for case in sorted(cases, key=suite.run_bytes))
        effects.require_some(suite.operator, suite.parameters, word, sized)
    refused = _refused(suite)
    for case in refused:
        suite.parameters.require_real_call(case)
    suite.parameters.require_none_forgotten(suite.offered)
    return suite.including(refused)


def ever_planned(implementation: Implementation) -> set[str]:
    """The `name_in` each case that some platform, level or flag gives a function."""
    names: set[str] = set()
    declared = implementation.declaration
    platforms, either = PLATFORMS if declared.on else ["cpu"], (False, True)
    interpreters = either if implementation.framework.interpreter_lacks else [False]
    for platform, forward_only, interpreted in product(platforms, either, interpreters):
        with suppress(SetupError):  # It gives no case there.
            there = declared.for_platform(platform)
            suite = _planned(implementation, there, "any", "thorough", forward_only, interpreted)
            names |= {ids.name_in(case.id) for case in (*suite.plan.cases, *_refused(suite))}
    return names


def _planned(
    implementation: Implementation,
    declaration: Declaration,
    backend: str | None,
    level: str,
    forward_only: bool,
    interpreted: bool | None = None,
) -> Suite:
    """Unless `interpreted` says, the framework is asked."""
    operator, framework = implementation.operator, implementation.framework
    offered = claims.offered(operator, framework, declaration)
    if forward_only or not (framework.differentiates and operator.contract.differentiable):
        declaration = replace(declaration, gradients=False)
    parameters = Parameters(implementation.function, declaration, framework.seeds_itself)
    space = claims.claimed(offered, parameters, backend)
    parameters.require_callable()
    space, shapes = claims.with_shapes(operator, declaration, space)
    # Entries with limits do not shape the plan, or its ids would depend on the machine.
    doomed = [known.when for known in declaration.known_failures if known.when and known.always]
    options = claims.options(parameters, space)
    lacking = framework.interpreter_lacks
    if interpreted is None:
        workload = partial(_plainest, operator, parameters, space, lacking)
        interpreted = framework.interprets(implementation.function, backend, workload)
    # The space keeps that dtype, so that an id with it is still understood.
    runnable = space
    if interpreted and lacking in space.axis_of and len(space.axis("dtype").values) > 1:
        runnable = space.without([lacking])
    planned = plan(runnable, level, doomed, list(options.values()), not framework.eager)
    return Suite(
        implementation,
        declaration,
        parameters,
        backend,
        None,
        offered,
        space,
        shapes,
        planned,
        options,
        cache(partial(plan_calls, runnable, planned)),
        interpreted,
    )


def _plainest(
    operator: Operator, parameters: Parameters, space: Space, dtype: str | None
) -> Workload:
    """In that dtype, if it is claimed."""
    declared, row = parameters.declaration, from_recipe(space, f"?{dtype}") or space.defaults
    case = Case("core", space.spell(row), row)
    sizes = operator.sizing.derived(operator.sizing.of_case(case, declared, {}), declared)
    return Workload.of(operator, declared, parameters.calling, case, Draws(0, sizes=sizes))


def _refused(suite: Suite) -> list[Case]:
    return refusals.cases(suite.declaration.refuses, suite.space, suite.whole_space, suite.offered)


def _require_memory(sizing: Sizing, shape: str, sizes: Sizes) -> None:
    """The oracle can take a sample, and a kernel need not keep all logits. The arrays must fit."""
    short = dict.fromkeys(sizing.sequences, 1)
    each = [sizing.run_bytes({**sizes, **short, a: sizes[a]}) for a in short]
    needed = max(each, default=sizing.run_bytes(sizes)) / 1e9
    there = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    if needed > there:
        raise SetupError(
            f"the shape {shape} needs about {needed:,.0f} GB even when it is checked on a sample, "
            f"and this machine has {there:,.0f} GB"
        )


def _require_promises(suite: Suite, cases: Sequence[Case]) -> None:
    """Ask `fused_when` about each case now, since a mistake in it would turn the check off."""

    class Checked(Case):
        def has(self, pattern: str) -> bool:
            parse(pattern).require_known(suite.words)
            return super().has(pattern)

        def __getitem__(self, axis: str) -> str:
            require_among("axis", [axis], self.values)
            return super().__getitem__(axis)

    promised = [suite.promises(Checked(**vars(case))) for case in cases]
    if not any(promised):
        raise SetupError(f"fused_when holds for no case, so {suite.backend} would never be checked")


def _common_words(values: list[str]) -> str:
    columns = zip(*(value.split("-") for value in values), strict=False)
    return "-".join(column[0] for column in columns if len(set(column)) == 1)
