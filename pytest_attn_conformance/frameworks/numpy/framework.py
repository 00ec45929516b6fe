"""NumPy as a framework: any forward-only callable, such as an ONNX Runtime session."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...core.call import Expected
from ...core.declaration import Declaration
from ...core.executor import Executor, Observation
from ...core.framework import Framework, Request
from ...core.operator import Operator
from ...core.workload import STATEFUL, Workload
from ...errors import SetupError
from ...planning.axes import Space
from ...targets import TARGETS, Evidence
from .. import script
from ..eager import axes, bands, seen
from ..eager.executor import CALLER, UNPACKED, EagerExecutor, caller, observed, other_options
from . import calls

_RUN = f"""\
    function = FUNCTION
    {CALLER}
    observe(call, TRANSFORM, CALLING, OTHER_OPTIONS, arrays, decoy, seen := Seen())
    {UNPACKED}"""


@dataclass(frozen=True)
class NumpyProgram:
    function: Callable[..., Any]
    matmul_roundoff = 0.0
    slow = False

    def run(self, workload: Workload) -> Observation:
        call = caller(self.function, workload)
        # The hard inputs overflow on purpose, and the results say whether that matters.
        with np.errstate(all="ignore"):
            how = workload.transformation, workload.calling, other_options(workload)
            return observed(partial(calls.observe, call, *how, workload.arrays, workload.decoy))

    def kernel_use(self, workload: Workload) -> NoReturn:
        raise AssertionError("no kernel is promised")


class NumpyExecutor(EagerExecutor):
    plumbing = ("onnx", "onnxruntime", "google", "scipy")

    def prepare(self, workload: Workload, check_kernel: bool, keep: bool) -> NumpyProgram:
        return NumpyProgram(self.function)

    def rehearse(self, workload: Workload) -> None:
        NumpyProgram(self.function).run(workload).whole()

    def script(self, workload: Workload, expected: Mapping[str, Expected], function: str) -> str:
        opening = f"OTHER_OPTIONS = {other_options(workload)}\n"
        return script.write(workload, expected, function, [seen, bands, calls], _RUN, opening)


def _extend(space: Space) -> Space:
    return space.with_axis("transform", values=("eager", *STATEFUL), rare=(), sized=())


def _left_out(operator: Operator, declaration: Declaration) -> list[str]:
    if declaration.gradients not in (True, False):
        raise SetupError('framework="numpy" is checked forward only, so it takes no gradients=')
    for reading in {"jvp", "vmap", "cuda-graph"} & set(declaration.strict):
        raise SetupError(f'framework="numpy" has no {reading}, so strict cannot name it')
    return axes.left_out(declaration)


def _start(request: Request) -> Executor:
    if request.backend:
        raise SetupError(
            f'no kernel can be seen inside a function of framework="numpy", so {request.backend} '
            "cannot be checked"
        )
    evidence = Evidence("device", None, TARGETS["cpu"], f"CPU, numpy {np.__version__}")
    return NumpyExecutor(request.function, evidence)


FRAMEWORK = Framework(
    "NumPy arrays", _start, differentiates=False, eager=True, extend=_extend, left_out=_left_out
)
