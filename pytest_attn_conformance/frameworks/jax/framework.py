"""JAX as a framework. The operators' own spaces are written for it."""

from ...core.declaration import Declaration
from ...core.executor import Executor
from ...core.framework import Framework, Request
from ...core.operator import Operator
from ...errors import SetupError
from .devices import require_count
from .evidence import resolve
from .executor import JaxExecutor
from .machine import attached_platform

_PALLAS = ("splash", "pallas")


def _left_out(operator: Operator, declaration: Declaration) -> list[str]:
    if "cuda-graph" in declaration.strict:
        raise SetupError('only a PyTorch function can be checked for strict=["cuda-graph"]')
    return []


def _start(request: Request) -> Executor:
    settings = request.settings
    evidence = resolve(
        request.backend, request.target, settings.require, request.operator.least_capability
    )
    if settings.devices:
        require_count(settings.devices)
    return JaxExecutor(request.function, evidence, settings.cache, bool(settings.devices))


FRAMEWORK = Framework(
    "JAX arrays",
    _start,
    attached_platform,
    simulates=True,
    interprets=lambda _, backend, __: backend in _PALLAS and attached_platform() == "cpu",
    left_out=_left_out,
    remedies={
        "cuDNN is not detected": "--attn-backend=cudnn simulates cuDNN where there is no GPU",
        "(?i)incompatible devices|number of devices": (
            "only sharded cases give it several devices, and only while it is called. For a mesh "
            "that is built on import, or has a fixed size, pass --attn-devices=4"
        ),
        "No FFI handler|No registered implementation|not found for platform cpu": (
            'if it is made for a chip, declare its name as backend="...", or target="h100"'
        ),
        "Only interpret mode is supported": 'backend="pallas" runs it in an interpreter',
    },
    no_backward_pass=(
        *("cannot be differentiated", "Differentiation rule for", "Linearization failed"),
        *("Reverse-mode differentiation does not", "do(es)? not support JVP"),
    ),
)
