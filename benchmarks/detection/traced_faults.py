"""Faults that only JAX can show: of transforms, of weak types, and silent fallbacks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.experimental.custom_partitioning import custom_partitioning
from pytest_attn_conformance.implementations import jax_nn, lstm_cudnn, lstm_reference, reference

from .attention_model import FLASH
from .lstm_model import LOOP


@dataclass(frozen=True)
class TracedFault:
    operator: str
    kind: str
    name: str
    needs: str
    """A pattern that holds for every case in which the fault can act; the others are not run."""
    correct: Callable
    function: Callable


FAULTS = {}


def fault(operator, kind, correct, name, needs):
    """Registers `faulty(correct, *operands, **options)` under the claims of `correct`."""

    def register(faulty):
        function = functools.wraps(correct)(lambda *a, **options: faulty(correct, *a, **options))
        FAULTS[name] = TracedFault(operator, kind, name, needs, correct, function)

    return register


def mapped_axis(x):
    return getattr(x, "batch_dim", None)


def when_mapped(change):
    """The identity, whose vmap rule applies `change` to the whole mapped array."""
    hook = custom_vmap(lambda x: x)
    hook.def_vmap(lambda size, batched, x: (change(x), batched[0]))
    return hook


def misfolded(x):
    """[M,B,...] merged into one batch axis, and split again in the other order."""
    return x.reshape(x.shape[1], x.shape[0], *x.shape[2:]).swapaxes(0, 1)


def with_gradient(x, change):
    """x, whose gradient is `change(gradient)`."""
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, gradient: (change(gradient),))
    return identity(x)


def summed_over_the_map(x):
    if mapped_axis(x) is not None or mapped_axis(getattr(x, "primal", None)) is not None:
        return x
    return with_gradient(x, when_mapped(lambda g: jnp.broadcast_to(g.sum(0), g.shape)))


def refuse(condition):
    if condition:
        raise NotImplementedError("no batching rule for this")


def zero_if_weak(x):
    return x * 0 if jax.typeof(x).weak_type else x


@custom_partitioning
def _sum_without_all_reduce(x):
    return x.sum(0)


def _local_sum(mesh, operands, result):
    whole = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
    return mesh, lambda x: x.sum(0), whole, (operands[0].sharding,)


_sum_without_all_reduce.def_partition(_local_sum, sharding_rule="b n t s -> n t s")

flash, loop = FLASH.function(), LOOP.function()
transform = functools.partial(fault, "attention", "transforms", flash)
weak = functools.partial(fault, "attention", "weak types", flash)


@transform("vmap needs every operand mapped", "vmap-query")
def _(correct, query, key, value, **options):
    refuse((mapped_axis(query) is None) != (mapped_axis(key) is None))
    return correct(query, key, value, **options)


@transform("vmap only on axis 0", "vmap-axis-1")
def _(correct, query, *rest, **options):
    refuse(mapped_axis(query))
    return correct(query, *rest, **options)


@transform("vmap only once", "vmap-nested")
def _(correct, query, *rest, **options):
    refuse(mapped_axis(getattr(query, "val", None)) is not None)
    return correct(query, *rest, **options)


@transform("vmap folds the lengths in the wrong order", "vmap+kv-lengths")
def _(correct, *operands, **options):
    if "key_value_seq_lengths" in options:
        options["key_value_seq_lengths"] = when_mapped(misfolded)(options["key_value_seq_lengths"])
    return correct(*operands, **options)


@transform("vmap takes the first mask", "vmap+mask")
def _(correct, *operands, **options):
    if "mask" in options:
        options["mask"] = when_mapped(lambda x: jnp.broadcast_to(x[0], x.shape))(options["mask"])
    return correct(*operands, **options)


@transform("vmap sums the gradient of a shared bias", "vmap-query|vmap-grad+bias")
def _(correct, *operands, **options):
    if "bias" in options:
        options["bias"] = summed_over_the_map(options["bias"])
    return correct(*operands, **options)


@transform("a traced mask is read in Python", "mask")
def _(correct, *operands, **options):
    if "mask" in options and options["mask"].all():
        del options["mask"]
    return correct(*operands, **options)


@transform("the eager path has another default scale", "eager")
def _(correct, query, *rest, **options):
    if not isinstance(query, jax.core.Tracer):
        options.setdefault("scale", 1.0)
    return correct(query, *rest, **options)


@fault(
    "attention",
    "transforms",
    reference.attention,
    "shards keep their own dbias",
    "sharded+bias-shared",
)
def _(correct, query, *rest, **options):
    bias = options.get("bias")
    if bias is not None and bias.ndim == query.ndim == 4 and len(bias) == 1:
        spread = jax.custom_vjp(lambda b: jnp.broadcast_to(b, (len(query), *b.shape[1:])))
        spread.defvjp(lambda b: (spread(b), None), lambda _, g: (_sum_without_all_reduce(g)[None],))
        options["bias"] = spread(bias)
    return correct(query, *rest, **options)


@weak("a weak query gives zeros", "weak")
def _(correct, query, *rest, **options):
    return correct(zero_if_weak(query), *rest, **options)


@weak("a weak value gives zeros", "weak")
def _(correct, query, key, value, **options):
    return correct(query, key, zero_if_weak(value), **options)


@weak("weak and strong operands do not mix", "weak")
def _(correct, query, key, value, **options):
    if jax.typeof(query).weak_type != jax.typeof(key).weak_type:
        raise TypeError("query and key must have the same type")
    return correct(query, key, value, **options)


@weak("a weak bias is taken for a scalar", "weak")
def _(correct, *operands, **options):
    if "bias" in options:
        options["bias"] = zero_if_weak(options["bias"])
    return correct(*operands, **options)


@fault("lstm", "weak types", loop, "a weak state is taken for no state", "weak")
def _(correct, x, h0, c0, *weights, **options):
    return correct(x, zero_if_weak(h0), zero_if_weak(c0), *weights, **options)


@fault("lstm", "transforms", loop, "vmap needs the weights mapped", "vmap-data|vmap-grad")
def _(correct, x, h0, c0, *weights, **options):
    refuse((mapped_axis(x) is None) != (mapped_axis(jax.tree.leaves(weights)[0]) is None))
    return correct(x, h0, c0, *weights, **options)


@fault("lstm", "transforms", loop, "vmap takes the first lengths", "vmap+lengths")
def _(correct, *operands, **options):
    if "seq_lengths" in options:
        same = when_mapped(lambda x: jnp.broadcast_to(x[0], x.shape))
        options["seq_lengths"] = same(options["seq_lengths"])
    return correct(*operands, **options)


@fault(
    "lstm", "transforms", loop, "vmap sums the gradient of shared weights", "vmap-data|vmap-grad"
)
def _(correct, x, h0, c0, *weights, **options):
    return correct(x, h0, c0, *jax.tree.map(summed_over_the_map, weights), **options)


def falls_back(operator, fused, plain, name, needs, condition):
    @fault(operator, "silent fallback", fused, name, needs)
    def _(correct, *operands, **options):
        return (plain if condition(*operands, **options) else correct)(*operands, **options)


def plain_backward(operator, fused, plain, name):
    @fault(operator, "silent fallback", fused, name, "jit")
    def _(correct, *operands, **options):
        function = jax.custom_vjp(lambda *operands: correct(*operands, **options))
        function.defvjp(
            lambda *operands: (function(*operands), operands),
            lambda saved, d: jax.vjp(functools.partial(plain, **options), *saved)[1](d),
        )
        return function(*operands)


from_cudnn = functools.partial(falls_back, "attention", jax_nn.cudnn, reference.attention)
from_cudnn("leaves cuDNN for a mask", "mask", lambda *_, mask=None, **o: mask is not None)
from_cudnn("leaves cuDNN for float16", "float16", lambda q, *_, **o: q.dtype == "float16")
from_cudnn(
    "leaves cuDNN for grouped heads", "gqa|mqa", lambda q, k, _, **o: q.shape[-2] > k.shape[-2]
)
from_cudnn("leaves cuDNN under vmap", "vmap", lambda q, *_, **o: mapped_axis(q) is not None)
from_cudnn(
    "leaves cuDNN for a bias with causal",
    "bias+causal",
    lambda *_, bias=None, is_causal=False, **o: bias is not None and is_causal,
)
plain_backward("attention", jax_nn.cudnn, reference.attention, "leaves cuDNN backward")


@fault("attention", "silent fallback", jax_nn.cudnn, "calls cuDNN and discards the result", "jit")
def _(correct, *operands, **options):
    fused, plain = correct(*operands, **options), reference.attention(*operands, **options)
    return jax.tree.map(lambda a, b: jnp.where(jnp.isnan(b), a, b), fused, plain)


to_scan = functools.partial(falls_back, "lstm", lstm_cudnn.lstm, lstm_reference.lstm)
to_scan("always takes the scan", "jit", lambda *_, **o: True)
to_scan("takes the scan for a mask", "mask", lambda *_, mask=None, **o: mask is not None)
to_scan("takes the scan in reverse", "reverse", lambda *_, reverse=False, **o: reverse)
plain_backward("lstm", lstm_cudnn.lstm, lstm_reference.lstm, "takes the scan backward")
