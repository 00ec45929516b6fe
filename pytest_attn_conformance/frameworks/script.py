"""A script that shows a failure with only NumPy and the framework, fit for a bug report.

It carries the very code that ran the case, the inputs, and the oracle's answers and bounds.
"""

import base64
import inspect
import io
import pprint
import re
from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np

from .. import __all__ as public
from ..core import calling, result_types
from ..core.call import Expected
from ..core.workload import Workload

_STAND_IN = """\
try:
    import pytest_attn_conformance
except ImportError:  # Declarations mean nothing here, so a stand-in will do.
    stand_in = sys.modules["pytest_attn_conformance"] = types.ModuleType("pytest_attn_conformance")
    stand_in.KnownFailure, stand_in.Unsupported = dict, NotImplementedError
    stand_in.Option = lambda *values, **rules: None
    for name in {decorators}:
        setattr(stand_in, name, lambda f=None, **_: f or (lambda f: f))
"""

_MAIN = """
def main():
    data = np.load(io.BytesIO(base64.b64decode(DATA)))
    arrays, cotangents, decoy = (
        {{name: data[f"{{group}} {{name}}"].astype(dtype) for name, dtype in dtypes.items()}}
        for group, dtypes in DTYPES.items()
    )
{run}
    for name, (shape, dtypes) in TYPES.items():
        got = (plain | gradients).get(name)
        faults += filter(None, [type_fault(name, got, shape, dtypes, CALLING.swapped_in(name))])
    for _, text in faults:
        print(text)
    if failed := bool(faults):
        return failed
    for call, results in (("plain", plain), ("differentiated", differentiated | gradients)):
        for name, got in results.items():
            got = np.asarray(got, np.float64)
            want, bound = data[f"want {{name}}"], data[f"bound {{name}}"]
            with np.errstate(invalid="ignore"):
                close = np.isfinite(got) & (abs(got - want) <= bound)
            close |= np.isinf(want) & ((got == want) | (got <= -bound))
            wrong = ~np.isnan(bound) & ~close
            count = f"{{wrong.sum()}} of {{wrong.size}}"
            print(f"{{name}} of the {{call}} call: {{count}} elements differ")
            if wrong.any():
                failed, at = True, tuple(int(i) for i in np.argwhere(wrong)[0])
                wanted = f"{{want[at]:.6g}} +- {{bound[at]:.2g}}"
                print(f"  first at {{at}}: got {{got[at]:.6g}}, want {{wanted}}")
    return failed
"""


def write(
    workload: Workload,
    expected: Mapping[str, Expected],
    function: str,
    pasted: Sequence[ModuleType],
    run: str,
    opening: str = "",
    finish: str = "    sys.exit(main())\n",
) -> str:
    """`run` is the part of `main` that sets `plain`, `differentiated`, `gradients` and `faults`."""
    call = workload.calls[0]
    groups = {"array": workload.arrays, "cotangent": workload.cotangents, "decoy": workload.decoy}
    constants = {
        "OPTIONS": dict(call.options),
        "DTYPES": {g: {n: x.dtype.name for n, x in arrays.items()} for g, arrays in groups.items()},
        "TYPES": workload.types,
        "CALLING": workload.calling,
        "TRANSFORM": workload.transformation,
    }
    stored = {f"{g} {name}": x for g, arrays in groups.items() for name, x in arrays.items()}
    # NumPy's files cannot hold bfloat16 or float8, and float32 holds all of their values.
    widened = {name: x.astype(np.float32) for name, x in stored.items() if x.dtype.kind == "V"}
    stored |= widened
    for name, wanted in expected.items():
        stored |= {f"want {name}": wanted.want, f"bound {name}": wanted.bound.astype(np.float32)}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **stored)  # type: ignore[arg-type]
    data = base64.encodebytes(buffer.getvalue()).decode()

    modules = (result_types, calling, *pasted)
    parts = [
        "import base64, importlib, io, sys, types\n\n" + "import ml_dtypes\n" * bool(widened),
        opening + _STAND_IN.format(decorators=[name for name in public if name.endswith("_impl")]),
        function,
        *map(source_of, modules),
        *(f"{k} = {pprint.pformat(v, width=90, sort_dicts=False)}" for k, v in constants.items()),
        _MAIN.format(run=run),
        f'DATA = """\n{data}"""\n',
        f'if __name__ == "__main__":\n{finish}',
    ]
    return "\n".join(parts)


def source_of(module: ModuleType) -> str:
    """Without its docstring, and without its imports of the other pasted modules."""
    code = inspect.getsource(module).split('"""', 2)[2]
    return re.sub(r"(?m)^from \.\S* import (\([^)]*\)|.*)\n", "", code)
