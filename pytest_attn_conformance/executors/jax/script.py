"""A script that shows a failure with only jax and numpy, fit for a bug report.

It carries the very code that ran the case, the inputs, and the oracle's answers and bounds.
"""

import base64
import inspect
import io
import pprint
import re
import sys
from collections.abc import Mapping
from types import ModuleType

import numpy as np

from ...contract import result_types
from ...contract.operator import Expected
from ...contract.workload import Workload
from ...registry import REGISTRATIONS
from ...targets import Evidence
from . import transforms

_STAND_IN = """\
try:
    import pytest_attn_conformance
except ImportError:  # Declarations mean nothing here, so a stand-in will do.
    stand_in = sys.modules["pytest_attn_conformance"] = types.ModuleType("pytest_attn_conformance")
    stand_in.KnownFailure, stand_in.Unsupported = dict, NotImplementedError
    for name in {decorators}:
        setattr(stand_in, name, lambda f=None, **_: f or (lambda f: f))
"""

_MAIN = """
def main():
    data = np.load(io.BytesIO(base64.b64decode(DATA)))
    arrays = {name: data[name].astype(jnp.dtype(dtype)) for name, dtype in DTYPES.items()}
    cotangents = {n: data[f"cotangent {n}"].astype(jnp.dtype(t)) for n, t in COTANGENTS.items()}
    devices = jax.devices()[:DEVICES] if SPEC["sharded"] else None
    run = transformed(lambda arrays: invoke(FUNCTION, arrays, OPTIONS, CONVENTION), SPEC)
    run = run if SPEC["transform"] == "eager" else jax.jit(run)
    placed = [place(group, SPEC, devices) for group in (arrays, cotangents)]
    plain, differentiated, gradients = run(*placed)
    failed = False
    for call, results in (("plain", plain), ("differentiated", differentiated | gradients)):
        for name, got in results.items():
            got = np.asarray(got, np.float64)
            want, bound = data[f"want {name}"], data[f"bound {name}"]
            wrong = ~np.isnan(bound) & ~(np.isfinite(got) & (abs(got - want) <= bound))
            print(f"{name} of the {call} call: {wrong.sum()} of {wrong.size} elements differ")
            if wrong.any():
                failed, at = True, tuple(int(i) for i in np.argwhere(wrong)[0])
                print(f"  first at {at}: got {got[at]:.6g}, want {want[at]:.6g} +- {bound[at]:.2g}")
    return failed
"""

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
    constants = {
        "DEVICES": devices,
        "OPTIONS": dict(workload.calls[0].options),
        "DTYPES": {name: array.dtype.name for name, array in workload.arrays.items()},
        "COTANGENTS": {name: array.dtype.name for name, array in workload.cotangents.items()},
        "CONVENTION": workload.convention,
        "SPEC": workload.transform_spec,
    }
    stored = {**workload.arrays, **{f"cotangent {n}": x for n, x in workload.cotangents.items()}}
    # NumPy's files cannot hold bfloat16 or float8, and float32 holds all of their values.
    stored = {n: x.astype(np.float32) if x.dtype.kind == "V" else x for n, x in stored.items()}
    for name, wanted in expected.items():
        stored |= {f"want {name}": wanted.want, f"bound {name}": wanted.bound.astype(np.float32)}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **stored)  # type: ignore[arg-type]
    data = base64.encodebytes(buffer.getvalue()).decode()

    finish, target = "    sys.exit(main())\n", evidence.target
    if evidence.level != "device":
        finish = _ON_TARGET.format(platform=target.platform, label=target.label, name=target.name)
    pasted = (sys.modules[workload.operator.invoke.__module__], result_types, transforms)
    parts = [
        "import base64, importlib, io, sys, types\n\nimport jax\n",
        f'jax.config.update("jax_num_cpu_devices", {devices})\n' * (devices > 1)
        + _STAND_IN.format(decorators=[r.decorator for r in REGISTRATIONS]),
        function,
        *(f"{k} = {pprint.pformat(v, width=90, sort_dicts=False)}" for k, v in constants.items()),
        *map(_source, pasted),
        _MAIN,
        f'DATA = """\n{data}"""\n',
        f'if __name__ == "__main__":\n{finish}',
    ]
    return "\n".join(parts)


def _source(module: ModuleType) -> str:
    """Without its docstring, and without its imports of the other pasted modules."""
    return re.sub(r"(?m)^from \..*\n", "", inspect.getsource(module).split('"""', 2)[2])
