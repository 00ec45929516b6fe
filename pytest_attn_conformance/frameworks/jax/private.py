"""Access to JAX's private names, with one message for a name that has moved."""

from importlib import import_module
from os.path import dirname, sep
from typing import Any

import jax

from ...errors import PluginError
from ...versions import NEWEST_JAX, OLDEST_JAX


def moved(name: str) -> PluginError:
    return PluginError(
        f"jax {jax.__version__} has moved or changed its private name {name}, which the simulation "
        f"and the kernel check rely on. The supported versions are {OLDEST_JAX} to {NEWEST_JAX}."
    )


def private(module: str, name: str | None = None) -> Any:
    """That attribute of the module, or the module itself when no name is given."""
    try:
        home = import_module(module)
    except ImportError as error:
        raise moved(module) from error
    if name and not hasattr(home, name):
        raise moved(f"{module}.{name}")
    return getattr(home, name) if name else home


def is_plumbing(module: str) -> bool:
    """Whether the module is JAX's machinery, and not one of its attention or LSTM kernels."""
    kernels = ("jax._src.nn.", "jax._src.cudnn.", "jax.experimental.pallas.ops.")
    is_kernel = module.startswith(kernels) or module == "jax.experimental.rnn"
    return module.partition(".")[0] in ("jax", "jaxlib") and not is_kernel


def has_own_rule(eqn: Any) -> bool:
    """Whether differentiating the equation may run code that is not JAX's machinery."""
    if eqn.primitive.name.startswith("custom_jvp"):  # JAX's own softmax is one.
        source = eqn.params["call_jaxpr"].jaxpr.debug_info.func_src_info
        return dirname(jax.__file__) + sep not in source
    return eqn.primitive.name.startswith(("custom_vjp", "call_hi_primitive"))
