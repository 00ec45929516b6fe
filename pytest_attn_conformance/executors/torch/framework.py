"""PyTorch as a framework."""

from ...backends.torch.machine import attached_platform, resolve
from ...contract.executor import Executor
from ...contract.framework import Framework, Request
from .axes import adapt
from .executor import TorchExecutor

FRAMEWORK = Framework(attached_platform, simulates=False, adapt=adapt)


def start(request: Request) -> Executor:
    require = request.settings.require
    operator = request.operator.declaration.OPERATOR
    evidence = resolve(request.backend, request.target, require, operator)
    return TorchExecutor(request.function, evidence, require not in ("compiled", "device"))
