"""PyTorch as a framework."""

from ...core.executor import Executor
from ...core.framework import Framework, Request
from .axes import adapt
from .executor import TorchExecutor
from .machine import attached_platform, resolve

FRAMEWORK = Framework(attached_platform, simulates=False, adapt=adapt)


def start(request: Request) -> Executor:
    require = request.settings.require
    operator = request.operator.declaration.OPERATOR
    evidence = resolve(request.backend, request.target, require, operator)
    return TorchExecutor(request.function, evidence, require not in ("compiled", "device"))
