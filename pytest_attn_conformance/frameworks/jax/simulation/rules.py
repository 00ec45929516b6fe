"""CPU lowering rules that put a model in the place of each cuDNN call.

A cuDNN rule runs JAX's own CUDA rule and redirects the custom call that it emitted. The model thus
sees what cuDNN would see, faults in JAX's lowering included.
"""

import collections
import functools
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir

from ....errors import CannotRun, NotModelled, PluginError, own_work
from .. import host_call
from ..private import moved, private
from . import attention_model, lstm_model, packed_model, paged_model, questions
from .custom_call import CustomCall, Refused, Tensor, not_modelled
from .disguise import CUDNN_ATTENTION, Patch
from .state import simulated

Rule = Callable[..., Any]

# How often this process has run a "forward" or "backward" cuDNN model, or a "pallas" kernel.
executions: collections.Counter[str] = collections.Counter()

_DESCRIPTOR = (
    "input_size",
    "hidden_size",
    "num_layers",
    "batch_size",
    "max_seq_length",
    "dropout",
    "bidirectional",
)


def _rule(primitive: Any, platform: str) -> Rule | None:
    home = "jax._src.interpreters.mlir"
    own = private(home, "_platform_specific_lowerings")[platform].get(primitive)
    entry = own or private(home, "_lowerings").get(primitive)
    return getattr(entry, "rule", entry)


def rule_of(primitive: Any, platform: str) -> Rule:
    if (rule := _rule(primitive, platform)) is None:
        raise moved(f"{primitive}'s lowering rule for {platform}")
    return rule


def _in_partitioner() -> bool:
    """XLA lowers sharded kernels while it compiles, which may be later and on another thread."""
    frames = traceback.walk_stack(None)
    return any(frame.f_code.co_name == "_custom_partitioning_partition" for frame, _ in frames)


def override(primitive: Any, platform: str, rule: Rule, chips: tuple[str, ...]) -> None:
    """Use `rule` while one of `chips` is simulated, and otherwise behave as before."""
    before = _rule(primitive, platform)

    def lower(ctx: Any, *args: Any, **params: Any) -> Any:
        chip = simulated()
        if (chip and chip.platform in chips) or (platform == "cpu" and _in_partitioner()):
            return rule(ctx, *args, **params)
        with questions.naming_remembered_answers():
            if before is None:
                raise NotImplementedError(
                    f"MLIR translation rule for primitive '{primitive}' not found for platform "
                    + (chip.lowering_platform if chip else platform)
                )
            return before(ctx, *args, **params)

    mlir.register_lowering(primitive, lower, platform=platform)


def _tensors(values: Any) -> tuple[Tensor, ...]:
    return tuple(Tensor(str(x.type.element_type), tuple(x.type.shape)) for x in values)


def _read(call: Any) -> CustomCall:
    attributes = call.attributes
    if "called_computations" in attributes and len(attributes["called_computations"]):
        raise not_modelled("score_mod")
    raw = attributes[
        "mhlo.backend_config" if "mhlo.backend_config" in attributes else "backend_config"
    ]
    if isinstance(raw, ir.StringAttr):
        config = json.loads(raw.value)
    elif "opaque" in raw:
        config = json.loads(raw["opaque"].value)
    else:
        config = {entry.name: entry.attr.value for entry in raw}
    name = attributes["call_target_name"].value
    return CustomCall(name, _tensors(call.operands), _tensors(call.results), config)


def _routine(model: ModuleType) -> str:
    return model.__name__.rpartition(".")[2]


def _execute(
    model: ModuleType, spec: dict[str, Any], operands: list[np.ndarray], shapes: Any
) -> Any:
    executions["backward" if spec["backward"] else "forward"] += 1
    with own_work(Refused, NotModelled, CannotRun):
        return model.execute(spec, operands, shapes)


def _attention_model_for(call: CustomCall) -> ModuleType:
    config = call.config["cudnn_fmha_backend_config"]
    if config.get("is_paged_attention"):
        return paged_model
    return packed_model if config.get("max_seg_per_batch", 1) > 1 else attention_model


def _model(primitive: Any, model_for: Callable[[CustomCall], ModuleType]) -> None:
    cuda_rule = rule_of(primitive, "cuda")

    def lower(ctx: Any, *args: Any, **params: Any) -> Any:
        results = cuda_rule(ctx, *args, **params)
        emitted = [op.operation for op in ir.InsertionPoint.current.block.operations]
        call = [op for op in emitted if op.name == "stablehlo.custom_call"][-1]
        with own_work(Refused, NotModelled, CannotRun):
            model = model_for(read := _read(call))
            description = model.describe(read)
        host_call.redirect(call, _routine(model), description)
        return results

    override(primitive, "cpu", lower, ("gpu",))


def _lstm_rules() -> None:
    # Without the CUDA plugin, older versions cannot pack the descriptor; JSON serves as well.
    library = SimpleNamespace(
        build_rnn_descriptor=lambda *args: json.dumps(dict(zip(_DESCRIPTOR, args, strict=False)))
    )
    rnn = private("jax.experimental.rnn")
    for way in ("fwd", "bwd"):
        primitive = private(rnn.__name__, f"rnn_{way}_p")
        if not hasattr(rnn, f"_rnn_{way}_gpu_lowering"):
            rule = private("jaxlib.gpu_rnn", f"_rnn_{way}_lowering")
            override(primitive, "cuda", functools.partial(rule, library, "cu"), ("gpu",))
        _model(primitive, lambda call: lstm_model)


def lstm_patches() -> Iterator[Patch]:
    """Register the LSTM's rules, and replace the query for its scratch space, which needs a device.

    JAX's LSTM is experimental. If it has moved, only its own callers are to hear of that.
    """
    obstacle = None
    try:
        _lstm_rules()
    except PluginError as error:
        obstacle = error
    module, name = sys.modules.get("jaxlib.gpu_rnn"), "compute_rnn_workspace_reserve_space_sizes"
    real = getattr(module, name, None)

    def sizes(*args: Any) -> tuple[int, int]:
        chip = simulated()
        if chip is None or chip.platform != "gpu":
            with questions.naming_remembered_answers():
                if real is None:
                    raise AttributeError(f"module 'jaxlib.gpu_rnn' has no attribute {name!r}")
                return real(*args)
        if obstacle:
            raise obstacle
        _, H, layers, B, T, _, bidirectional, _ = args
        return 1, lstm_model.reserve_size(layers * (2 if bidirectional else 1), B, T, H)

    if module:
        yield module, name, sizes


def callback_patch() -> Patch:
    """A callback to Python lowers only for an attached device. Lowering for the target is only to
    read its HLO, so there it becomes something plain that depends on the same operands."""
    real = private("jax._src.callback", "emit_python_callback")

    def emit(
        ctx: Any, callback: Any, token: Any, operands: Any, *avals: Any, **options: Any
    ) -> Any:
        if simulated() is None or tuple(ctx.module_context.platforms) == ("cpu",):
            return real(ctx, callback, token, operands, *avals, **options)
        given, wanted = avals

        def stand_in(*arrays: Any) -> list[Any]:
            anchor = jnp.array([(x != 0).any() for x in arrays], bool).any()
            return [jnp.full(aval.shape, anchor, aval.dtype) for aval in wanted]

        ctx = ctx.replace(avals_in=given, avals_out=wanted, primitive=None)
        return mlir.lower_fun(stand_in)(ctx, *operands) if wanted else [], token, None

    return private("jax._src.callback"), "emit_python_callback", emit


def register() -> None:
    host_call.register()
    for model in (attention_model, paged_model, packed_model, lstm_model):
        host_call.ROUTINES[_routine(model)] = functools.partial(_execute, model)
    for way in ("fwd", "bwd", "fp8_fwd", "fp8_bwd"):
        _model(private(CUDNN_ATTENTION, f"_dot_product_attention_{way}_p"), _attention_model_for)
