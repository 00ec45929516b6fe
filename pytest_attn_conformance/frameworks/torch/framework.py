"""PyTorch as a framework."""

from collections.abc import Callable
from typing import Any

from ...core.executor import Executor
from ...core.framework import Framework, Request
from ...core.workload import Workload
from . import axes, interpreter
from .executor import TorchExecutor
from .machine import attached_platform, resolve


def _start(request: Request) -> Executor:
    require, operator = request.settings.require, request.operator.name
    evidence = resolve(request.backend, request.target, require, operator)
    may_interpret = require not in ("compiled", "device")
    return TorchExecutor(request.function, evidence, may_interpret, operator, request.wrapping)


def _interprets(
    function: Callable[..., Any], backend: str | None, workload: Callable[[], Workload]
) -> bool:
    if not interpreter.has_kernels() or attached_platform() != "cpu":
        return False
    evidence = resolve(None, None, None, "")
    return TorchExecutor(function, evidence, may_interpret=True).launches_triton(workload())


FRAMEWORK = Framework(
    "torch tensors",
    _start,
    attached_platform,
    eager=True,
    interprets=_interprets,
    interpreter_lacks="bfloat16",
    seeds_itself=True,
    extend=axes.extend,
    left_out=axes.left_out,
    alter=axes.alter,
    remedies={
        "not compiled with CUDA|with arguments from the 'CPU' backend|is_cuda": (
            'if it takes only CUDA tensors, it needs a GPU; target="h100" says so in the reports'
        ),
    },
    no_backward_pass=("does not require grad and does not have a grad_fn",),
)
