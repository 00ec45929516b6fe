"""Mutants of the two references against each suite.

Every suite meets every mutant with NumPy standing in for JAX, which checks values only. Under
JAX, un-jitted and with gradients, each catch of the standard level is then confirmed, and the
mutants that are left meet the standard level's small edge cases.
"""

import ast
import inspect
import random
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from pytest_attn_conformance.implementations import lstm_reference, reference

from pytest_attn_conformance.core.calling import invoke
from pytest_attn_conformance.core.result_types import WrongResult

from .mutation import mutants
from .trials import (
    COLUMNS,
    Staged,
    Trial,
    checker,
    compare,
    first_catches,
    random_cases,
    suites,
    table,
)

REFERENCES = {"attention": (reference, "attention"), "lstm": (lstm_reference, "lstm")}
RANDOM_CALLS = 300
RANDOM_CALLS_WITH_GRADIENTS = 10
# Cases that share their shapes, and so JAX's compiled operations.
SMALL = {
    "attention": "wide+!wide-decode|wide-odd|wide-under-block|wide-on-block|wide-long"
    "+head-dim-32+mha+batched+jit+no-value-dim",
    "lstm": "float32+short+batched+jit",
}


def _scan(step, state, inputs, reverse, unroll):
    ys = {}
    for t in range(len(inputs[0]))[:: -1 if reverse else 1]:
        state, ys[t] = step(state, [x[t] for x in inputs])
    return state, np.stack([ys[t] for t in sorted(ys)])


NUMPY_AS_JNP = SimpleNamespace(**vars(np) | {"einsum": partial(np.einsum, optimize=True)})
NUMPY_AS_JAX = SimpleNamespace(
    lax=SimpleNamespace(stop_gradient=lambda x: x, scan=_scan),
    random=SimpleNamespace(
        bernoulli=lambda key, p, shape: (
            np.random.default_rng(jax.random.key_data(key).tolist()).random(shape) < p
        )
    ),
)


class _Portable(ast.NodeTransformer):
    """Without imports, and without the in-place operators that NumPy will not broadcast."""

    def visit_Import(self, node):
        return None

    def visit_ImportFrom(self, node):
        return None if node.module == "jax.nn" else node

    def visit_AugAssign(self, node):
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return ast.Assign([node.target], value)


@dataclass(frozen=True)
class Subject:
    suite: object
    entry: str
    tree: ast.Module
    under_jax: bool = False
    two_forwards = False

    @cached_property
    def function(self):
        names = (
            {"jax": jax, "jnp": jnp, "sigmoid": jax.nn.sigmoid}
            if self.under_jax
            else {
                "jax": NUMPY_AS_JAX,
                "jnp": NUMPY_AS_JNP,
                "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
            }
        )
        tree = ast.fix_missing_locations(_Portable().visit(self.tree))
        exec(compile(tree, "mutant", "exec"), names)
        return names[self.entry]

    def applies(self, given):
        return True

    def run(self, given, cotangents=None):
        arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        options = {name: x for name, x in given.items() if name not in arrays}
        try:
            with np.errstate(all="ignore"):
                return (self._jax if self.under_jax else self._numpy)(arrays, options, cotangents)
        except Exception as error:
            raise WrongResult("raised", str(error)) from None

    def _call(self, arrays, options):
        results = ("y", "h_n", "c_n") if "h0" in arrays else ("output",)
        results += ("residual",) * options.get("return_residual", False)
        calling = replace(self.suite.parameters.calling, results=results)
        if "dropout_rng" in arrays:
            arrays = arrays | {"dropout_rng": jax.random.key(arrays["dropout_rng"])}
        return invoke(self.function, arrays, options, calling)

    def _numpy(self, arrays, options, cotangents):
        # NumPy promotes differently, so it gets float32 and dtypes are left to JAX.
        dtype = arrays[self.suite.declaration.positional[0]].dtype
        wide = {n: x if x.dtype.kind in "biu" else x.astype(np.float32) for n, x in arrays.items()}
        results = self._call(wide, options).items()
        return {n: x.astype("float32" if n == "residual" else dtype) for n, x in results}, {}

    def _jax(self, arrays, options, cotangents):
        arrays = jax.tree.map(jnp.asarray, arrays)

        def split(floats):
            results = self._call(arrays | floats, options)
            return {name: results[name] for name in cotangents}, results

        with jax.disable_jit():
            if cotangents is None:
                return jax.tree.map(np.asarray, self._call(arrays, options)), {}
            floats = {name: x for name, x in arrays.items() if x.dtype.kind not in "biu"}
            _, backward, results = jax.vjp(split, floats, has_aux=True)
            return jax.tree.map(np.asarray, (results, *backward(dict(cotangents))))


def random_trials(operator, space, count, small):
    """Evidence that owes nothing to the plan: any values, rare ones too, at any size and seed."""

    def choose(stream, axis):
        fixed = ("dtype", "head_dim", "heads", "batch", "value_dim") if small else ()
        if axis.name in ("shape", "transform", *fixed) or stream.random() < 0.4:
            return axis.values[0]
        return stream.choice([v for v in axis.values + axis.rare if not v.startswith("paths")])

    stream, letters = random.Random(1), "" if small else "TS" if operator == "attention" else "TIH"
    return [
        Trial(case, {letter: stream.randint(3, 24) for letter in letters}, seed)
        for seed, case in enumerate(random_cases(space, count, choose), 1)
    ]


def measure(operator):
    module, entry = REFERENCES[operator]
    source = inspect.getsource(module)
    base = checker(operator, getattr(module, entry))
    trials = suites(operator, getattr(module, entry))
    control = Subject(base.suite, entry, ast.parse(source))
    subjects = {m.name: replace(control, tree=m.tree) for m in mutants(source)}
    caught, cases = compare(base, trials, subjects, control)

    def under_jax(names):
        return {name: replace(subjects[name], under_jax=True) for name in names}

    def catches(chosen, among):
        original = replace(control, under_jax=any(s.under_jax for s in among.values()))
        return {n for n, found in first_catches(base, chosen, among, original).items() if found}

    standard, crashes = set(), set()
    for name, subject in under_jax(caught["standard"]).items():
        try:
            if Staged(base, Trial(cases[name][0])).worst(subject) > 1:
                standard.add(name)
        except WrongResult:
            crashes.add(name)
    standard |= crashes
    unconfirmed = caught["standard"] - standard
    own = [t for t in trials["standard"] if not t.case.extra]
    usual = [t for t in own if not base.suite.space.is_about_sizes(t.case)]
    small = [t for t in usual if t.case.has(SMALL[operator]) and t.case.group == "edges"]
    small += [t for t in trials["standard"] if t.case.name in ("default", "bfloat16", "float16")]
    standard |= catches(small, under_jax(subjects.keys() - standard))

    left = [name for name in subjects if name not in standard]
    space = base.suite.space
    changing = standard | (set().union(*caught.values()) - unconfirmed)
    changing |= catches(
        random_trials(operator, space, RANDOM_CALLS, small=False),
        {name: subjects[name] for name in left if name not in unconfirmed},
    )
    changing |= catches(
        random_trials(operator, space, RANDOM_CALLS_WITH_GRADIENTS, small=True), under_jax(left)
    )

    columns = (changing, standard, *map(caught.get, COLUMNS))
    table(
        [operator, "mutants", "change behaviour", "standard, with gradients", *COLUMNS],
        [
            [label, len(among), *(len(column & among) for column in columns)]
            for label, among in (("all", set(subjects)), ("that run", set(subjects) - crashes))
        ],
    )
    for name in left:
        print("SURVIVES" if name in changing else "no change seen", name, sep=": ")
    return len(standard) >= 0.98 * len(changing)
