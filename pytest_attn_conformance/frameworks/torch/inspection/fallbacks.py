"""Notice the layers that ask PyTorch for attention or an LSTM, and get no fused kernel."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from ....errors import own_work
from ....targets import FUSED
from ...calls import MATH, few
from .probes import KERNELS, Execution, execution, has_values, intercepting

# SDPA's math path is a composite, which no probe can sit behind. Only it calls the first of these.
# The second is what nn.MultiheadAttention and nn.TransformerEncoder call for inference.
_ATTENTION = ("_safe_softmax", "_native_multi_head_attention")


@contextmanager
def noting(executions: list[Execution]) -> Iterator[None]:
    """Adds each such call to what the probes list, with the backend `MATH`."""

    def noted(operator: str, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*args, **kwargs)
        before, results = len(executions), op(*args, **kwargs)
        if len(executions) == before and has_values(args):
            with own_work():
                executions.append(execution(MATH, operator, False, args))
        return results

    with ExitStack() as stack:
        for name in _ATTENTION:
            stack.enter_context(intercepting(name, partial(noted, "attention")))
        stack.enter_context(patch.object(torch._VF, "lstm", partial(noted, "LSTM", torch.lstm)))
        yield


def layers(executions: list[Execution], backend: str) -> list[Execution]:
    """The first forward calls of all that this backend has kernels for."""
    served = {operator for own, operator in KERNELS.values() if backend in (own, FUSED)}
    wanted = (e for e in executions if e.operator in served)
    return [e for e in wanted if e.call.direction == "forward" and not e.call.recomputed]


def described(layers: list[Execution], backend: str) -> list[str]:
    def line(number: int, layer: Execution) -> str:
        name = f" ({layer.module})" * bool(layer.module)
        way = "the math path" if layer.call.backend == MATH else layer.call.kernel
        return f"layer {number} of {len(layers)}{name}, at {layer.call.source}, takes {way}"

    fallen = ((n, e) for n, e in enumerate(layers, 1) if not e.call.belongs_to(backend))
    return few((line(*layer) for layer in fallen), "layers")
