"""What a user can declare or pass, for a failure or a run that suggests they meant to."""

import re
from collections.abc import Iterator

from ..planning.axes import Case
from ..planning.plan import from_recipe
from .checker import IN_THE_BACKWARD_PASS, Checker
from .operator import Symptoms
from .statements import DECISIVE
from .suite import Suite
from .verdict import Verdict

_FORWARD_ONLY = (
    'if it has no backward pass, declare gradients=False; if it has only some, gradients=["{}"]'
)
_NO_BACKWARD_KERNEL = r"no backward \S+ kernel computes"
_STRIDES = 'if it is meant for contiguous inputs only, declare unsupported=["strides"]'


def hint(checker: Checker, case: Case, verdict: Verdict, message: str) -> str | None:
    """For the smallest failing case."""
    suite, kinds, ratio = checker.suite, verdict.kinds, verdict.ratio
    explaining, framework = suite.operator.explaining, suite.framework

    def kinds_of(recipe: str) -> list[str]:
        row = from_recipe(suite.space, recipe)
        return checker.known(Case(case.group, suite.space.spell(row), row)).kinds if row else []

    is_slight = ratio is not None and ratio < DECISIVE and "not-finite" not in kinds
    declared, misreading = suite.declaration, verdict.misreading
    symptoms = Symptoms(declared, case, kinds, message, misreading, is_slight, kinds_of)
    if not {"raised", "fell-back"} & set(kinds):
        return explaining.hint(symptoms)
    remedies = {**explaining.remedies, **framework.remedies}
    if case.has("strides"):
        remedies["(?i)contiguous|stride"] = _STRIDES
    if suite.declaration.gradients and "no forward" not in message:
        signs = (_NO_BACKWARD_KERNEL, IN_THE_BACKWARD_PASS, *framework.no_backward_pass)
        remedies["|".join(signs)] = _FORWARD_ONLY.format(suite.declaration.with_gradients[0])
    fitting = (remedy for text, remedy in remedies.items() if re.search(text, message))
    return next(fitting, None) or explaining.hint(symptoms)


def recognised(suite: Suite) -> list[str]:
    """For the header: how the function is taken to be called, and what it will be passed."""
    implementation, declared = suite.implementation, suite.declaration
    if not implementation.recognised:
        return []
    keywords, names, options = declared.patterns, implementation.names, suite.options
    passed = [name for role, name in names.items() if role in options or not keywords.get(role)]
    passed += [declared.spelling(word) for word in options if word in keywords.keys() - names]
    listed = ", ".join(dict.fromkeys([*passed, *declared.axes])) or "no keyword"
    return [implementation.recognised, f"passed: {listed}"]


def notes(suite: Suite) -> Iterator[str]:
    """What a green run left unchecked, though the function seems to offer it."""
    if suite.kernels_elsewhere:
        yield f"no kernel is promised on this target; {suite.kernels_elsewhere}"
    lacking, planned = suite.framework.interpreter_lacks, suite.plan.varied.get("dtype", ())
    if suite.interpreted and lacking in suite.space.axis_of and lacking not in planned:
        yield f"{lacking} is not checked: the interpreter lacks it, so only a GPU can"
    yield from suite.implementation.notes
    if idle := suite.parameters.never_passed():
        yield f"never passed: {', '.join(idle)}; keywords= maps the contract's names to yours"
