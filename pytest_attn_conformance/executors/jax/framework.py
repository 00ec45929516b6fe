"""JAX as a framework. The operators' own spaces are written for it."""

from ...backends.devices import require_count
from ...backends.evidence import resolve
from ...backends.machine import attached_platform
from ...contract.executor import Executor
from ...contract.framework import Framework, Request
from .executor import JaxExecutor

FRAMEWORK = Framework(attached_platform)


def start(request: Request) -> Executor:
    settings = request.settings
    evidence = resolve(
        request.backend, request.target, settings.require, request.operator.least_capability
    )
    if settings.devices:
        require_count(settings.devices)
    return JaxExecutor(request.function, evidence, request.cache_folder, bool(settings.devices))
