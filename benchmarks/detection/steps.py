"""NumPy models whose every step has a name, so that a fault is a line that overrides a step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from pytest_attn_conformance.planning.patterns import parse


class Steps:
    """A namespace in which `s.name = x` stores `overrides[name](x, s)`, if there is one."""

    def __init__(self, overrides, **values):
        vars(self).update(values, overrides=overrides)

    def __setattr__(self, name, value):
        override = self.overrides.get(name)
        vars(self)[name] = value if override is None else override(value, self)

    def rounded(self, x):
        """As the input dtype would store it."""
        return x.astype(self.dtype).astype(np.float32)


@dataclass(frozen=True)
class Model:
    """`forward(s)` gives the results of the arguments `s.given`; `backward(s)` their gradients."""

    forward: Callable
    backward: Callable
    facts: Callable
    """Words that describe a call's arguments."""
    declare: Callable
    """Turns `function(arrays, options) -> results` into a function of the contract."""
    when: str = ""
    """The overrides hold for calls whose facts match this pattern, as a kernel's branch would."""
    overrides: dict = field(default_factory=dict)

    def but(self, when="", **overrides):
        return replace(self, when=when, overrides=overrides)

    @property
    def two_forwards(self):
        """Whether the plain call differs from the differentiated one."""
        return "training" in self.when

    def applies(self, given, modes=("training", "inference")):
        facts = self.facts(given)
        return not self.when or any(parse(self.when).matches([*facts, mode]) for mode in modes)

    def run(self, given, cotangents=None):
        """The results, and the gradients if there are cotangents."""
        applies = self.applies(given, ["inference" if cotangents is None else "training"])
        s = Steps(self.overrides if applies else {}, given=given, cotangents=cotangents)
        with np.errstate(all="ignore"):
            results = self.forward(s)
            if cotangents is None:
                return results, {}
            gradients = self.backward(s)
            return results, {n: g.astype(given[n].dtype) for n, g in gradients.items()}

    def function(self, unsupported=(), **declared):
        """The model as a JAX function, which takes almost no time to compile.

        It stands for a compiled library, so no `paths` case can see where it branches.
        """
        unsupported = ["paths", *unsupported]
        return self.declare(self._through_callbacks, unsupported=unsupported, **declared)

    def _through_callbacks(self, arrays, options):
        def on_host(work, *trees):
            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype),
                work(*jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), trees)),
            )
            return jax.pure_callback(
                lambda *trees: work(*jax.tree.map(np.asarray, trees)),
                shapes,
                *trees,
                vmap_method="sequential",
            )

        @jax.custom_vjp
        def call(arrays):
            return on_host(lambda a: self.run(a | options)[0], arrays)

        def forward(arrays):
            def training(a):
                zeros = jax.tree.map(np.zeros_like, self.run(a | options)[0])
                return self.run(a | options, zeros)[0]

            return on_host(training, arrays), arrays

        def backward(arrays, cotangents):
            gradients = on_host(lambda a, c: self.run(a | options, c)[1], arrays, cotangents)
            return ({name: gradients.get(name) for name in arrays},)

        call.defvjp(forward, backward)
        return call(arrays)


@dataclass(frozen=True)
class Fault:
    kind: str
    name: str
    model: Model
    named: str | None = None
    """A regular expression for what the diagnosis may say of it. Anything else is a wrong name."""


def faults_of(model, kind, found):
    """A function that adds a fault of this kind to `found`."""

    def fault(name, when="", named=None, **overrides):
        found[name] = Fault(kind, name, model.but(when, **overrides), named)

    return fault


def to(value):
    """An override that ignores what the step computed."""
    return lambda x, s: value


def zero(x, s):
    return np.zeros_like(x)


def rounded(x, s):
    return s.rounded(x)


def first(axis):
    """An override that gives every index along an axis the values of the first."""
    return lambda x, s: np.broadcast_to(x.take([0], axis), x.shape)
