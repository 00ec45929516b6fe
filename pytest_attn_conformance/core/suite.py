"""One implementation's suite: its claims read, its cases planned."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import SetupError
from ..planning.axes import REFUSED, Case, Space
from ..planning.patterns import parse
from ..planning.plan import Plan, plan
from ..registry import BUILT_INS, Registration
from ..targets import TARGETS, fitting_targets
from . import claims, parameters, refusals
from .declaration import Declaration, require_among
from .framework import Framework
from .operator import Operator
from .settings import Settings


@dataclass(frozen=True)
class Suite:
    label: str
    """Such as `attention[cudnn]`."""
    registration: Registration
    operator: Operator
    function: Callable[..., Any]
    declaration: Declaration
    backend: str | None
    target: str | None
    space: Space
    shapes: Mapping[str, Mapping[str, int]]
    """The user's own shapes, by their value on the shape axis."""
    plan: Plan
    options: Mapping[str, list[str]]
    """Those that the function claims, each with the values that pass it."""
    built_in: bool
    kernels_elsewhere: str | None = None
    """How to reach the kernels that `on` promises, if no chip is attached or named."""

    def sizes(self, case: Case) -> dict[str, int]:
        given = self.shapes.get(case["shape"], {})
        return self.operator.derived(
            case.sizes or self.operator.sizes(case, self.declaration, given)
        )

    @property
    def splits_sequences(self) -> bool:
        return "sharded-sequence" in self.declaration.strict

    def promises(self, case: Case) -> bool:
        if case["transform"] == "sharded-sequence" and not self.splits_sequences:
            return False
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

    @property
    def offered(self) -> Space:
        return claims.offered(self.operator, self.declaration)

    @property
    def words(self) -> list[str]:
        """Every value that a pattern may name, claimed or not."""
        spaces = (self.operator.space, self.offered, self.space)
        return [*(value for space in spaces for value in space.axis_of), *self.space.like, REFUSED]

    @property
    def unclaimed(self) -> list[str]:
        """The paired values that are left out, a whole family as one word, and the limits."""
        left_out, stand_ins = [], self.space.stand_ins
        for axis in self.operator.space.axes:
            missing = [v for v in axis.values if stand_ins.get(v, v) not in self.space.axis_of]
            is_size = all(value.rpartition("-")[2].isdigit() for value in axis.values)
            for value in () if is_size else missing:
                family = [v for v in axis.values if v.split("-")[0] == value.split("-")[0]]
                whole = len(family) > 1 and set(family) <= set(missing)
                left_out.append(_common_words(family) if whole else value)
        limits = [text for text in self.declaration.unsupported if {*text.split("|")} - {*left_out}]
        return list(dict.fromkeys([*left_out, *limits]))


def operator_of(registration: Registration) -> Operator:
    return importlib.import_module(registration.module).OPERATOR


def is_built_in(registration: Registration, name: str) -> bool:
    return name in registration.built_ins or name.startswith(f"{BUILT_INS}.")


def build(
    registration: Registration,
    name: str,
    function: Callable[..., Any],
    settings: Settings,
    framework: Framework | None = None,
) -> Suite:
    operator, framework = operator_of(registration), framework or Framework()
    declared = operator.declaration.of(function)
    declaration, backend, target = _promise(declared, settings, framework)
    named = backend or (target if framework.simulates else target == "cpu")
    on_the_cpu = declared.on and not named and framework.attached_platform() == "cpu"
    elsewhere = _kernels_elsewhere(declared, settings, framework) if on_the_cpu else None
    operator = framework.adapt(operator.as_declared(operator, declaration), declaration)
    if settings.forward_only or not framework.differentiates:
        declaration = replace(declaration, gradients=False)
    space = claims.claimed(operator, declaration, function, backend)
    parameters.require_positional(function, operator, declaration)
    space, shapes = claims.with_shapes(operator, declaration, space)
    label = f"{registration.name}[{name}]"
    # Entries with limits do not shape the plan, or its ids would depend on the machine.
    doomed = [known.when for known in declaration.known_failures if known.when and known.always]
    options = claims.options(declaration, function, space)
    planned = plan(space, settings.level, doomed, list(options.values()))
    suite = Suite(
        label,
        registration,
        operator,
        function,
        declaration,
        backend,
        target,
        space,
        shapes,
        planned,
        options,
        is_built_in(registration, name),
        elsewhere,
    )

    patterns = [*declaration.unsupported, *(known.when for known in declaration.known_failures)]
    for pattern in (*patterns, *declaration.refuses, declaration.fused_when):
        if isinstance(pattern, str):
            parse(pattern).require_known(suite.words)
    if backend and declaration.fused_when:
        _require_promises(suite, plan(space).cases)
    for case in (case for case in planned.cases if case["shape"] in shapes):
        _require_memory(operator, case["shape"], suite.sizes(case))
    refused = refusals.cases(declaration.refuses, space, operator.space, suite.offered)
    for case in refused:
        parameters.require_real_call(function, operator, declaration, case)
    parameters.require_none_forgotten(function, operator, declaration, suite.offered)
    return replace(suite, plan=replace(planned, cases=(*planned.cases, *refused)))


def _require_memory(operator: Operator, shape: str, sizes: Mapping[str, int]) -> None:
    """The oracle can take a sample, and a kernel needs no T x S matrix. The arrays must fit."""
    short = dict.fromkeys(operator.sequence_letters, 1)
    needed = max(operator.run_bytes({**sizes, **short, a: sizes[a]}) for a in short) / 1e9
    there = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    if needed > there:
        raise SetupError(
            f"the shape {shape} needs about {needed:,.0f} GB even when it is checked on a sample, "
            f"and this machine has {there:,.0f} GB"
        )


def _promise(
    declared: Declaration, settings: Settings, framework: Framework
) -> tuple[Declaration, str | None, str | None]:
    """The declaration for the platform in question, the promised backend, and the target."""

    def default_target(backend: str | None) -> str | None:
        return fitting_targets(backend)[0] if backend and backend != "none" else None

    target = settings.target
    if not framework.simulates:
        target = target or declared.target
        platform = framework.attached_platform() if declared.on and target != "cpu" else "cpu"
    else:
        if target is None and settings.backend in ("cudnn", "splash"):
            target = default_target(settings.backend)
        platform = framework.attached_platform() if declared.on and target is None else "cpu"
        if platform == "cpu":
            target = target or declared.target or default_target(declared.backend)
            platform = TARGETS[target or "cpu"].platform
    declaration = declared.for_platform(platform)
    if settings.backend:
        declaration = replace(declaration, backend=settings.backend, fused_when=None)
    return declaration, None if declaration.backend == "none" else declaration.backend, target


def _kernels_elsewhere(
    declared: Declaration, settings: Settings, framework: Framework
) -> str | None:
    targets = [
        next(name for name, chip in TARGETS.items() if chip.platform == platform)
        for platform in declared.on
        if declared.for_platform(platform).backend not in (None, "none")
    ]
    if not targets or settings.backend:
        return None
    flags = " or ".join(f"--attn-target={name}" for name in targets)
    if settings.require in ("compiled", "device"):
        raise SetupError(
            f"{settings.require} evidence is required, but no accelerator is attached, and on "
            "the CPU it promises no kernel." + f" Name the chip: {flags}." * framework.simulates
        )
    return f"{flags} checks one" if framework.simulates else "only a GPU can check the one in on="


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
