"""The parts of a standalone script that are JAX's."""

from collections.abc import Mapping

from ...core.call import Expected
from ...core.workload import Workload
from ...targets import Evidence
from .. import script
from . import transforms

_RUN = """\
    devices = jax.devices()[:DEVICES] if TRANSFORM.split else None
    run = transformed(FUNCTION, OPTIONS, CALLING, TRANSFORM)
    placed = [place(group, TRANSFORM, devices) for group in (arrays, cotangents)]
    if TRANSFORM.name != "eager":
        lowered = jax.jit(run).lower(*placed)
        run = lowered.compile(compiler_options(jax.default_backend(), lowered.as_text()))
    (plain, differentiated, gradients), faults = run(*placed), []"""

_ON_TARGET = """\
    if jax.default_backend() == {platform!r}:
        sys.exit(main())
    print("No {label} is attached: simulating one, which takes pytest-attn-conformance.")
    from pytest_attn_conformance import target

    with target({name!r}):
        sys.exit(main())
"""


def write(
    workload: Workload,
    expected: Mapping[str, Expected],
    function: str,
    evidence: Evidence,
    devices: int,
) -> str:
    opening = f"import jax\n\nDEVICES = {devices}\n"
    opening += 'jax.config.update("jax_num_cpu_devices", DEVICES)\n' * (devices > 1)
    finish, target = "    sys.exit(main())\n", evidence.target
    if evidence.level != "device":
        finish = _ON_TARGET.format(platform=target.platform, label=target.label, name=target.name)
    return script.write(workload, expected, function, [transforms], _RUN, opening, finish)
