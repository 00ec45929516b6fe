"""A script that shows a failure with only jax and numpy, fit for a bug report.

It carries the very code that ran the case, the inputs, and the oracle's answers and bounds.
"""

import ast
import base64
import inspect
import io
import os
import pprint
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from ..operators import BUILT_INS, Registration
from ..planning.axes import Case
from . import loading, transforms
from .runner import Runner

_STAND_IN = """\
try:
    import pytest_attn_conformance
except ImportError:  # Declarations mean nothing here, so a stand-in will do.
    stand_in = sys.modules["pytest_attn_conformance"] = types.ModuleType("pytest_attn_conformance")
    stand_in.attention_impl = stand_in.lstm_impl = lambda f=None, **_: f or (lambda f: f)
    stand_in.KnownFailure, stand_in.Unsupported = dict, NotImplementedError
"""

_MAIN = """
def main():
    data = np.load(io.BytesIO(base64.b64decode(DATA)))
    arrays = {name: data[name].astype(jnp.dtype(dtype)) for name, dtype in DTYPES.items()}
    cotangents = {n: data[f"cotangent {n}"].astype(jnp.dtype(t)) for n, t in COTANGENTS.items()}
    devices = jax.devices()[:2] if FORM["sharded"] else None
    run = program(lambda arrays: invoke(FUNCTION, arrays, OPTIONS, CONVENTION), FORM)
    run = run if FORM["transform"] == "eager" else jax.jit(run)
    placed = [place(group, FORM, devices) for group in (arrays, cotangents)]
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


def can_reproduce(kinds: Sequence[str], case: Case) -> bool:
    """The kernel check, the memory case and reading back a dropout mask all take the plugin."""
    return bool(set(kinds) - {"fell-back", "memory", "now-passes"}) and not case.has("dropout")


def write(
    registration: Registration, spec: str, folders: Sequence[Path], runner: Runner, case: Case
) -> tuple[str, str]:
    """The script's file name and text."""
    suite, target = runner.suite, runner.evidence.target
    problem = runner.pose(case)
    form = problem.form
    constants = {
        "OPTIONS": dict(problem.calls[0].options),
        "DTYPES": {name: array.dtype.name for name, array in problem.arrays.items()},
        "COTANGENTS": {name: array.dtype.name for name, array in problem.cotangents.items()},
        "CONVENTION": suite.operator.convention(suite.declaration),
        "FORM": form,
    }
    stored = {**problem.arrays, **{f"cotangent {n}": x for n, x in problem.cotangents.items()}}
    stored = {name: array.astype(np.float32) for name, array in stored.items()}
    for name, expected in problem.expected(runner.precision(case)).items():
        stored |= {
            f"want {name}": expected.want,
            f"bound {name}": expected.bound.astype(np.float32),
        }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **stored)  # type: ignore[arg-type]
    data = base64.encodebytes(buffer.getvalue()).decode()

    finish = "    sys.exit(main())\n"
    if runner.evidence.level != "device":
        finish = _ON_TARGET.format(platform=target.platform, label=target.label, name=target.name)
    about = (
        f"{suite.label}, case {case.name}. Seen on: {runner.evidence.description}. "
        "Compares with a float64 oracle, and exits 1 while the fault is there."
    )
    parts = [
        textwrap.fill(about, 100, initial_indent="# ", subsequent_indent="# "),
        "import base64, importlib, io, sys, types\n\nimport jax\n",
        'jax.config.update("jax_num_cpu_devices", 2)\n' * bool(form["sharded"]) + _STAND_IN,
        _function(registration, spec, folders),
        "\n".join(
            f"{k} = {pprint.pformat(v, width=90, sort_dicts=False)}" for k, v in constants.items()
        ),
        _source(sys.modules[suite.operator.invoke.__module__]),
        _source(transforms),
        _MAIN,
        f'DATA = """\n{data}"""\n',
        f'if __name__ == "__main__":\n{finish}',
    ]
    name = re.sub(r"[^A-Za-z0-9]+", "_", f"{suite.label} {case.name}").strip("_")
    return f"repro_{name[-200:]}.py", "\n".join(parts)


def _function(registration: Registration, spec: str, folders: Sequence[Path]) -> str:
    source, attribute = loading.locate(registration, spec)
    if source.startswith(BUILT_INS) and "\nfrom ." not in _source(sys.modules[source]):
        return f"{_source(sys.modules[source])}\nFUNCTION = {attribute}\n"
    root = folders[0]
    if source.endswith(".py"):
        root, source = loading.import_name(loading.find_file(source, folders))
    return (
        f"sys.path.insert(0, {os.path.relpath(root, folders[0])!r})  # From where pytest ran.\n"
        f"FUNCTION = importlib.import_module({source!r}).{attribute}\n"
    )


def _source(module: ModuleType) -> str:
    text = inspect.getsource(module)
    docstring = ast.parse(text).body[0]
    return "".join(text.splitlines(keepends=True)[docstring.end_lineno :])
