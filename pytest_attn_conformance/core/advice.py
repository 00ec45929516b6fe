"""What a user can declare or pass, for a failure or a run that suggests they meant to."""

import re
from collections.abc import Collection, Iterator

from ..planning.axes import Case
from . import parameters
from .checker import IN_THE_BACKWARD_PASS
from .suite import Suite

_OWN_MESH = (
    "only sharded cases give it several devices, and only while it is called. For a mesh that is "
    "built on import, or has a fixed size, pass --attn-devices=4"
)
_FOR_A_CHIP = 'if it is made for a chip, declare its name as backend="...", or target="h100"'
# A pattern in what was raised, and the remedy.
_REFUSALS = {
    "must be fp16/bf16": 'if it takes only these, declare dtypes=["bfloat16", "float16"]',
    "Unsupported sequence length": "if it takes only even lengths, declare seq_multiple=2",
    r"seq_len\S* (should|must) be (divisible|a multiple)|block_\w+=\d+ should": (
        "if it takes only whole blocks, declare their size, as in seq_multiple=128"
    ),
    r"\d+ does not evenly divide": "if it splits sequences N ways, declare seq_multiple=N",
    "head dim must be": "declare the ones that it takes, as in head_dims=[64, 128]",
    "cuDNN is not detected": "--attn-backend=cudnn simulates cuDNN where there is no GPU",
    "(?i)incompatible devices|number of devices": _OWN_MESH,
    "No FFI handler|No registered implementation|not found for platform cpu": _FOR_A_CHIP,
    "not compiled with CUDA|with arguments from the 'CPU' backend|is_cuda": (
        'if it takes only CUDA tensors, it needs a GPU; target="h100" says so in the reports'
    ),
    "Only interpret mode is supported": 'backend="pallas" runs it in an interpreter',
}
_NO_BACKWARD_PASS = (
    r"no backward \S+ kernel computes|cannot be differentiated|Differentiation rule for"
    r"|Reverse-mode differentiation does not|do(es)? not support JVP|Linearization failed"
    f"|does not require grad and does not have a grad_fn|{IN_THE_BACKWARD_PASS}"
)
_FORWARD_ONLY = (
    'if it has no backward pass, declare gradients=False; if it has only some, gradients=["{}"]'
)
_ROUNDED_LOGITS = (
    "logits that are rounded to the input dtype fail here. If yours are, keep them in float32 "
    'or declare loose=["logits"]'
)
_STRIDES = 'if it is meant for contiguous inputs only, declare unsupported=["strides"]'
_FINITE_PADDING = (
    "slots that no sequence uses hold NaN here, and zero times NaN is NaN. Leave them out with a "
    'select, or if your engine keeps them finite, declare loose=["finite-padding"]'
)
_ARRAYS = {"jax": "JAX arrays", "torch": "torch tensors", "numpy": "NumPy arrays"}


def hint(
    suite: Suite, case: Case, kinds: list[str], message: str, inputs: Collection[str] = ()
) -> str | None:
    """For the smallest failing case, once no misreading has explained it. `inputs` fail too."""
    if "raised" in kinds or "fell-back" in kinds:
        remedies = {**_REFUSALS}
        if case.has("strides"):
            remedies["(?i)contiguous|stride"] = _STRIDES
        if suite.declaration.gradients and "no forward" not in message:
            remedies[_NO_BACKWARD_PASS] = _FORWARD_ONLY.format(suite.operator.positional[0])
        return next((remedy for text, remedy in remedies.items() if re.search(text, message)), None)
    in_values = set(kinds) <= {"values", "gradient", "not-finite"}
    if "not-finite" in kinds and case.has("nan-padding"):
        return _FINITE_PADDING if "finite-padding" in suite.declaration.LOOSE else None
    # If it takes hidden keys to fail, the number that hides them is the likelier cause.
    unmasked = "!mask|causal|window|segments|kv-lengths"
    large = "high-logits|overflow" + "|low-logits" * ("high-logits" in inputs)
    rounded = in_values and case.has(f"!float32+!autocast+{large}+{unmasked}")
    return _ROUNDED_LOGITS if rounded and "logits" not in suite.declaration.loose else None


def wrong_arrays(suite: Suite, fitting: str) -> str:
    given = _ARRAYS[suite.declaration.framework or "jax"]
    return (
        f"it was given {given}, but it runs on {_ARRAYS[fitting]}. Declare "
        f'framework="{fitting}"' + f", or pass --attn-framework={fitting}" * (given == "JAX arrays")
    )


def notes(suite: Suite) -> Iterator[str]:
    """What a green run left unchecked, though the function seems to offer it."""
    if suite.kernels_elsewhere:
        yield f"no kernel is promised on this target; {suite.kernels_elsewhere}"
    if idle := parameters.never_passed(suite.function, suite.operator, suite.declaration):
        yield f"never passed: {', '.join(idle)}; keywords= maps the contract's names to yours"
