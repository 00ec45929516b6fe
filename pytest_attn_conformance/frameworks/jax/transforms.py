"""A workload's transform of the function. It is pasted into scripts, so it stands alone."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.calling import Calling, Transformation, invoke
from ...core.result_types import require_usable

Tree = dict[str, Any]


def compiler_options(platform: str, text: str) -> dict[str, Any]:
    """For the program with this lowered text."""
    if platform != "cpu":
        return {}
    # The CPU computes half precision in float32, and would skip roundings that a chip makes.
    options: dict[str, Any] = {"xla_allow_excess_precision": False}
    # A program runs only a few times, so outside a loop quick code is not worth its compiling.
    if "stablehlo.while" not in text:
        options["xla_backend_optimization_level"] = 0
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def transformed(
    kernel: Callable[..., Any], options: Mapping[str, Any], calling: Calling, how: Transformation
) -> Callable[[Tree, Tree], Any]:
    """A function of arrays and cotangents that gives the three parts of an observation.

    It makes both calls, since a custom_vjp runs other forward code when differentiated.
    """
    transform, in_axes = how.name, how.in_axes

    def checked(arrays: Tree) -> Tree:
        keys = {name: jax.random.key(arrays[name]) for name in how.seeds}
        results = invoke(kernel, calling.swap(arrays | keys), options, calling)
        for name, (shape, dtypes) in how.results.items():
            flows, swapped = name in how.flowing, calling.swapped_in(name)
            require_usable(name, results[name], tuple(shape), dtypes, flows, swapped)
        return results

    function = checked
    if transform == "remat":
        function = jax.checkpoint(function)
    elif transform != "vmap-grad":
        for _ in how.mapped_shape:
            function = jax.vmap(function, in_axes=(in_axes,))

    def both_ways(arrays: Tree, cotangents: Tree) -> tuple[Tree, Tree, Tree]:
        def split(floats: Tree) -> tuple[Tree, Tree]:
            results = function({**arrays, **floats})
            return {name: results[name] for name in cotangents}, results

        floats = {name: arrays[name] for name in how.differentiable}
        # Without jit, a function that donates its inputs really consumes them.
        plain = function(jax.tree.map(jnp.copy, arrays) if transform == "eager" else arrays)
        if not floats:
            return plain, {}, {}
        _, backward, differentiated = jax.vjp(split, floats, has_aux=True)
        (gradients,) = backward({n: _like(differentiated[n], x) for n, x in cotangents.items()})
        derivatives = {f"d{name}": gradient for name, gradient in gradients.items()}
        if transform == "jvp":
            # Along the gradient, the tangent's product with the cotangent is the squared norm.
            along = {name: gradients[name].astype(x.dtype) for name, x in floats.items()}
            _, tangents, _ = jax.jvp(split, (floats,), (along,), has_aux=True)
            products = (
                t.astype("float32") * cotangents[n].astype("float32") for n, t in tangents.items()
            )
            derivatives["jvp"] = sum(product.sum() for product in products)
        return plain, differentiated, derivatives

    return jax.vmap(both_ways, in_axes=(in_axes, 0)) if transform == "vmap-grad" else both_ways


def _like(result: Any, cotangent: Any) -> Any:
    """On a mesh with explicit axes, how a result is split is part of its type."""
    sharding, cotangent = jax.typeof(result).sharding, cotangent.astype(result.dtype)
    return jax.sharding.reshard(cotangent, sharding) if sharding.mesh.explicit_axes else cotangent


def place(arrays: Mapping[str, np.ndarray], how: Transformation, devices: Any = None) -> Tree:
    """Fresh device arrays, so that an implementation may donate them."""
    placed = {}
    for name, array in arrays.items():
        sharding = None
        if devices is not None:
            axes: list[str | None] = [None] * array.ndim
            if name in how.split:
                axes[how.split[name]] = "devices"
            grid = np.array(devices).reshape(how.parts, -1).squeeze()
            mesh = jax.sharding.Mesh(grid, ("devices", "copies")[: grid.ndim])
            sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        placed[name] = jax.device_put(array.copy(), sharding)
        if name in how.weak:
            # A Python scalar is weakly typed, and filling its broadcast keeps it so.
            placed[name] = jnp.full(array.shape, 0.0).at[:].set(placed[name])
    return placed
