"""Read the custom calls of a lowered or compiled program. Names and comments do not count."""

import re
from typing import Any

import jax
from jaxlib.mlir import ir

from ....errors import own_work

PARTITIONED = "CustomSPMDPartitioning"

_PALLAS = re.compile(r"tpu_custom_call|__gpu\$xla\.gpu\.triton|triton_kernel_call|mosaic_gpu")
_CUDNN = {
    "cuDNN attention": re.compile(r"__cudnn\$fmha[A-Za-z]*?(Backward)?(F8)?"),
    "cuDNN LSTM": re.compile(r"cudnn_rnn(_bwd)?(_ffi)?(_v\d+)?"),
}
# An instruction up to its target. No quote comes before that, so metadata cannot match.
_INSTRUCTION = re.compile(
    r'^[^"\n]* custom-call\([^"\n]*custom_call_target="([^"\n]+)"', re.MULTILINE
)


@own_work()
def lowered_calls(lowered: Any) -> list[str]:
    targets = []

    def visit(operation: Any) -> Any:
        if operation.name == "stablehlo.custom_call":
            targets.append(operation.attributes["call_target_name"].value)
        return ir.WalkResult.ADVANCE

    lowered.compiler_ir("stablehlo").operation.walk(visit)
    return targets


@own_work()
def compiled_calls(text: str) -> list[str]:
    return _INSTRUCTION.findall(text)


def is_named(target: str, backend: str) -> bool:
    """By its start, so that `mha` names both `mha_fwd` and `mha_bwd`."""
    return target.startswith(tuple(backend.split("|")))


def is_pallas(target: str) -> bool:
    return bool(_PALLAS.match(target))


def matches(target: str, call: Any) -> bool:
    """Whether this is the kind of custom call that the `FusedCall` lowers to."""
    if call.backend in ("splash", "pallas"):
        return is_pallas(target)
    if call.backend != "cudnn":
        return is_named(target, call.backend)
    found = _CUDNN[call.kernel].fullmatch(target)
    return found is not None and bool(found[1]) == (call.direction == "backward")


def hoisted_constants(lowered: jax.stages.Lowered, text: str) -> list[Any]:
    """The closed-over arrays that JAX passes as arguments, so that the text lacks their values."""
    lowering: Any = lowered._lowering
    return list(lowering.const_args) if "jax.const = true" in text else []
