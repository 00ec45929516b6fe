"""JAX as a framework. The operators' own spaces are written for it."""

from ...core.executor import Executor
from ...core.framework import Framework, Request
from .devices import require_count
from .evidence import resolve
from .executor import JaxExecutor
from .machine import attached_platform

FRAMEWORK = Framework(attached_platform)


def start(request: Request) -> Executor:
    settings = request.settings
    evidence = resolve(
        request.backend, request.target, settings.require, request.operator.least_capability
    )
    if settings.devices:
        require_count(settings.devices)
    return JaxExecutor(request.function, evidence, request.cache_folder, bool(settings.devices))
