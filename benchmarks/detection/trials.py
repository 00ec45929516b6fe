"""The suites that are compared, and a loop that puts many functions through one of them.

Each input is staged once and its oracle computed once. The functions run in NumPy, so nothing is
compiled, and of a vmap case they meet the first mapped call.
"""

import random
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from pytest_attn_conformance.core import judge
from pytest_attn_conformance.core.call import Expected
from pytest_attn_conformance.core.checker import Checker
from pytest_attn_conformance.core.result_types import WrongResult, type_fault
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for
from pytest_attn_conformance.planning.axes import Case

COLUMNS = ("smoke", "standard", "thorough", "product", "sample")
TOLERANCE = 0.01  # The product's, absolute and relative, whatever the dtype.

# After the tests that JAX had for attention. Its 864 cases ran 216 such calls on two backends,
# once for inference and once for training.
PRODUCTS = {
    "attention": (
        ("float32", "bfloat16", "float16"),
        ("", "bias-shared"),
        ("", "causal", "mask-2d"),
        ("mha", "gqa", "mqa"),
        ("", "vmap-all"),
        ("", "q-lengths+kv-lengths"),
        ("square",),
    ),
    "lstm": (
        ("float32", "bfloat16", "float16"),
        ("short", "one-step"),
        ("", "reverse", "stacked-deep", "stacked-bidi", "stacked-both"),
        ("", "lengths"),
        ("", "batch-of-one"),
        ("", "vmap-all"),
    ),
}


def checker(operator, function, **settings):
    registration = operator_named(operator)
    settings = Settings(**settings)
    return checker_for(suite_for(registration, "subject", function, settings), settings)


def with_function(base, function):
    """A checker for another function with the same claims, without planning again."""
    implementation = replace(base.suite.implementation, original=function)
    return checker_for(replace(base.suite, implementation=implementation), base.settings)


def reseeded(base, seed):
    return Checker(base.suite, base.executor, replace(base.settings, seed=seed))


def runs_of(suite):
    """Each planned case on each of its inputs, and the varied calls. Own inputs come first."""
    runs = [
        run
        for case in suite.plan.cases
        if not case.has("paths")
        for run in suite.space.on_each_input(case)
        if not run.extra or suite.takes(case, run["data"], suite.pace)
    ]
    return sorted([*runs, *suite.varied_calls], key=lambda run: not run.is_own)


def count_cases(trials):
    return sum(trial.case.is_own for trial in trials)


@dataclass(frozen=True)
class Trial:
    case: Case
    sizes: dict = field(default_factory=dict)
    seed: int = 0
    tolerance: float | None = None
    """A fixed one, in place of the derived bounds."""

    def bounded(self, expected):
        if self.tolerance is None:
            return expected
        return {
            name: Expected(
                e.want, np.where(np.isfinite(e.bound), self.tolerance * (1 + abs(e.want)), e.bound)
            )
            for name, e in expected.items()
        }


def suites(operator, function):
    """The trials of each column. The baselines have ordinary inputs only."""
    found = {}
    for level in COLUMNS[:3]:
        suite = checker(operator, function, level=level).suite
        found[level] = [Trial(run) for run in runs_of(suite)]
    space = suite.space
    found["product"] = []
    for parts in product(*PRODUCTS[operator]):
        values = [value for value in "+".join(parts).split("+") if value]
        if not space.axis_of.keys() >= set(values):
            continue
        row = space.defaults | {space.axis_of[value]: value for value in values}
        sizes = {}
        if operator == "attention":
            K = {"mha": 4, "gqa": 2, "mqa": 1}[row["heads"]]
            sizes = {"B": 2, "T": 128, "S": 128, "N": 4, "K": K}
        found["product"].append(Trial(Case("product", space.spell(row), row), sizes, 0, TOLERANCE))
    found["sample"] = [Trial(case) for case in random_cases(space, count_cases(found["standard"]))]
    return found


def random_cases(space, count, choose=lambda stream, axis: stream.choice(axis.values)):
    stream, cases = random.Random(0), []
    while len(cases) < count:
        row = {axis.name: choose(stream, axis) for axis in space.axes}
        if space.allows(row):
            cases.append(Case("random", space.spell(row), row))
    return cases


class Staged:
    """A trial's call, with an oracle that is computed when first needed."""

    def __init__(self, base, trial):
        suite = base.suite
        self._operator, self._trial = suite.operator, trial
        self._precision = base.precision(trial.case)
        self._expected = {}
        case = replace(trial.case, sizes=trial.sizes and suite.sizes(trial.case) | trial.sizes)
        self.call = reseeded(base, trial.seed).workload(case).calls[0]
        self.given = {**self.call.arrays, **self.call.options}
        if "strides" in case.values:
            self.given["strides"] = _strides(case, self.call)

    def worst(self, subject):
        """The largest error, as a multiple of its bound.

        `subject.run(given, cotangents)` returns the results and the gradients by name.
        """

        def plain(calls):
            return [_checked(c, subject.run({**c.arrays, **c.options})[0]) for c in calls]

        call = self.call
        if read_back := self._operator.read_back(call):
            (call,), findings = read_back([call], plain)
            if findings:
                return np.inf
        results, gradients = subject.run(self.given, call.cotangents)
        found = [*_checked(call, results).items(), *((f"d{n}", g) for n, g in gradients.items())]
        if subject.two_forwards:
            found += plain([call])[0].items()
        expected = self._expected_of(call)
        return max(float(judge.ratios(got, expected[name]).max()) for name, got in found)

    def fails(self, subject):
        try:
            return self.worst(subject) > 1
        except WrongResult:
            return True

    def _expected_of(self, call):
        key = call.reading.keep.tobytes() if call.options.get("dropout_rate") else b""
        if key not in self._expected:
            self._expected[key] = self._trial.bounded(self._operator.oracle(call, self._precision))
        return self._expected[key]


def _strides(case, call):
    """Those that a PyTorch function would get, in elements."""
    from pytest_attn_conformance.frameworks.torch.tensors import Given, to_tensor

    operands = {
        name: call.arrays[name] for name in ("query", "key", "value") if name in call.arrays
    }
    flowing = {"cotangent": call.cotangents["output"]} if "output" in call.cotangents else {}
    found = {}
    for axis, arrays in (("strides", operands), ("cotangent", flowing)):
        layout = case[axis].removeprefix(f"{axis}-")
        layout = "expanded-last" if case[axis] == "cotangent-expanded" else layout
        given = Given({name: to_tensor(x) for name, x in arrays.items()}, layout, ())
        found |= {name: x.stride() for name, x in given.tensors.items()}
    return found


def _checked(call, results):
    for name, (shape, dtypes) in call.results.items():
        if fault := type_fault(name, results[name], shape, dtypes):
            raise WrongResult(*fault)
    return results


def first_catches(base, trials, subjects, control, wanted=1):
    """For each subject, the indices of the first `wanted` trials that it fails.

    Hard inputs and large cases are tried only until there is one. `control` is the subjects'
    correct original, whose failure would make a catch meaningless.
    """
    caught = {name: [] for name in subjects}
    for index, trial in enumerate(trials):
        costly = not trial.case.is_own or base.suite.space.is_about_sizes(trial.case)
        open_ = [name for name in subjects if len(caught[name]) < (1 if costly else wanted)]
        if not open_:
            continue
        staged = Staged(base, trial)
        failed = [
            n for n in open_ if subjects[n].applies(staged.given) and staged.fails(subjects[n])
        ]
        if failed and staged.fails(control):
            raise AssertionError(f"the correct function fails {trial.case.id}")
        for name in failed:
            caught[name].append(index)
    return caught


def compare(base, trials, subjects, control, wanted=1):
    """For each column the names that it catches, and the standard cases that catch each name."""
    standard = trials["standard"]
    indices = first_catches(base, standard, subjects, control, wanted)
    caught = {"standard": {name for name, found in indices.items() if found}}

    def catches(chosen, names):
        found = first_catches(base, chosen, {name: subjects[name] for name in names}, control)
        return {name for name in found if found[name]}

    caught["smoke"] = catches(trials["smoke"], caught["standard"])
    tried = {trial.case.name for trial in standard}
    rest = [trial for trial in trials["thorough"] if trial.case.name not in tried]
    caught["thorough"] = caught["standard"] | catches(rest, subjects.keys() - caught["standard"])
    # What the thorough level passes is not put to the smaller suites.
    caught["sample"] = catches(trials["sample"], caught["thorough"])
    # The product's vmap cases begin with the calls of its other cases.
    unmapped = [trial for trial in trials["product"] if not trial.case.has("vmap")]
    caught["product"] = catches(unmapped, caught["thorough"])
    return caught, {name: [standard[i].case for i in found] for name, found in indices.items()}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(*("| " + " | ".join(map(str, line)) + " |" for line in lines), "", sep="\n", flush=True)
