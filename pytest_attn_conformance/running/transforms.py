"""The program of one case: the plain call, the differentiated call and its gradients."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Tree = dict[str, Any]


class WrongResult(Exception):
    """A result of the wrong shape or dtype, which cannot be differentiated or compared."""


def program(call: Callable[[Tree], Tree], form: Mapping[str, Any]) -> Callable[[Tree, Tree], Any]:
    """Both calls are made, since a custom_vjp runs other forward code when differentiated."""
    transform, in_axes = form["transform"], form["in_axes"]

    def checked(arrays: Tree) -> Tree:
        results = call(arrays)
        for name, (shape, dtypes) in form["results"].items():
            _require(name, results[name], tuple(shape), dtypes)
        return results

    function = checked
    if transform == "remat":
        function = jax.checkpoint(function)
    elif transform != "vmap-grad":
        for _ in form["mapped_shape"]:
            function = jax.vmap(function, in_axes=(in_axes,))

    def both_ways(arrays: Tree, cotangents: Tree) -> tuple[Tree, Tree, Tree]:
        def split(floats: Tree) -> tuple[Tree, Tree]:
            results = function({**arrays, **floats})
            return {name: results[name] for name in cotangents}, results

        floats = {name: arrays[name] for name in form["differentiable"]}
        # Without jit, a function that donates its inputs really consumes them.
        plain = function(jax.tree.map(jnp.copy, arrays) if transform == "eager" else arrays)
        _, backward, differentiated = jax.vjp(split, floats, has_aux=True)
        (gradients,) = backward(cotangents)
        derivatives = {f"d{name}": gradient for name, gradient in gradients.items()}
        for name, x in floats.items():
            _require(f"d{name}", gradients[name], x.shape, (x.dtype.name,))
        if transform == "jvp":
            # Along the gradient, the tangent's product with the cotangent is the squared norm.
            _, tangents, _ = jax.jvp(split, (floats,), (gradients,), has_aux=True)
            products = (
                t.astype("float32") * cotangents[n].astype("float32") for n, t in tangents.items()
            )
            derivatives["jvp"] = sum(product.sum() for product in products)
        return plain, differentiated, derivatives

    return jax.vmap(both_ways, in_axes=(in_axes, 0)) if transform == "vmap-grad" else both_ways


def place(arrays: Mapping[str, np.ndarray], form: Mapping[str, Any], devices: Any = None) -> Tree:
    """Fresh device arrays, so that an implementation may donate them."""
    placed = {}
    for name, array in arrays.items():
        sharding = None
        if devices is not None:
            spec: list[str | None] = [None] * array.ndim
            if name in form["sharded"]:
                spec[form["sharded"][name]] = "devices"
            mesh = jax.sharding.Mesh(np.array(devices), ("devices",))
            sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
        placed[name] = jax.device_put(array.copy(), sharding)
        if name in form["weak"]:
            # A Python scalar is weakly typed, and filling its broadcast keeps it so.
            placed[name] = jnp.full(array.shape, 0.0).at[:].set(placed[name])
    return placed


def _require(name: str, result: Any, shape: tuple[int, ...], dtypes: tuple[str, ...]) -> None:
    want = " or ".join(f"{dtype}{list(shape)}" for dtype in dtypes)
    if not hasattr(result, "shape"):
        got = "missing" if result is None else f"a {type(result).__name__}"
        raise WrongResult("shape", f"{name} is {got}, want an array {want}")
    if result.shape != shape or result.dtype.name not in dtypes:
        kind = "shape" if result.shape != shape else "dtype"
        raise WrongResult(kind, f"{name} is {result.dtype.name}{list(result.shape)}, want {want}")
