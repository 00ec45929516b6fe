"""Which platform a run is about, and which fused kernel the function promises there."""

from dataclasses import replace

from ..errors import SetupError
from ..targets import FUSED, TARGETS, fitting_targets
from .declaration import Declaration
from .framework import Framework
from .settings import Settings


def of(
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
        # The fallbacks that one kernel is allowed say nothing about another.
        named = {settings.backend, declaration.backend}
        when = declaration.fused_when if len(named) == 1 or FUSED in named else None
        declaration = replace(declaration, backend=settings.backend, fused_when=when)
    return declaration, None if declaration.backend == "none" else declaration.backend, target


def elsewhere(
    declared: Declaration, target: str | None, settings: Settings, framework: Framework
) -> str | None:
    """For a run with no promise: how to reach the kernels that `on` has for other platforms."""
    named = target if framework.simulates else target == "cpu"
    targets = [
        next(name for name, chip in TARGETS.items() if chip.platform == platform)
        for platform in declared.on
        if declared.for_platform(platform).backend not in (None, "none")
    ]
    if not targets or named or settings.backend or framework.attached_platform() != "cpu":
        return None
    flags = " or ".join(f"--attn-target={name}" for name in targets)
    if settings.require in ("compiled", "device"):
        raise SetupError(
            f"{settings.require} evidence is required, but no accelerator is attached, and on "
            "the CPU it promises no kernel." + f" Name the chip: {flags}." * framework.simulates
        )
    return f"{flags} checks one" if framework.simulates else "only a GPU can check the one in on="
