"""The space that a function claims: the operator's, less its limits, plus what it adds itself."""

from dataclasses import replace

from ..errors import SetupError, require_among
from ..planning.axes import INPUT, REFUSED, Axis, Space
from ..planning.plan import from_recipe
from .declaration import DTYPES, Declaration, require_positive
from .framework import Framework
from .operator import Operator
from .parameters import Parameters


def offered(operator: Operator, framework: Framework, declaration: Declaration) -> Space:
    """Before any pattern narrows it. The function's own axes meet every other, and the sizes."""
    space = framework.extend(operator.narrow(declaration) if operator.narrow else operator.space)
    space = space.without(framework.left_out(operator, declaration))
    if not (declaration.axes or declaration.added):
        return space
    # A pattern with one of these words would take the keyword's values for the suite's own.
    every, contract = framework.extend(operator.space).axis_of, operator.contract
    options = [value for value, axis in every.items() if axis != INPUT]
    taken = {*space.defaults, *every, *(value.split("-")[0] for value in options)}
    taken |= {"paths", "weak", REFUSED}
    taken |= {*contract.keywords, *declaration.keywords.values(), *declaration.positional}
    for what, keywords in (("axes", declaration.axes), ("options", declaration.added)):
        for keyword in keywords:
            if {keyword, keyword.lower()} & taken:
                raise SetupError(
                    f"{what} is for the function's own keywords, and the suite already uses the "
                    f"word {keyword!r}. If yours means something else, rename it in a wrapper"
                )
            taken.add(keyword.lower())
    own = {keyword: tuple(names) for keyword, names in declaration.tunings.items()}
    recipes = tuple(f"{v}+{recipe}" for vs in own.values() for v in vs for recipe in space.large)
    own |= {word: (f"no-{word.lower()}", *names) for word, names in declaration.added.items()}
    space = space.adding(*(Axis(name, "core", vs) for name, vs in own.items()), edges=recipes)
    grid = replace(space.grid, values={**space.grid.values, **own} if space.grid.values else {})
    return replace(space, grid=grid, always=(*space.always, *recipes[:: len(space.large)]))


def claimed(offered: Space, parameters: Parameters, backend: str | None) -> Space:
    declaration = parameters.declaration
    unclaimed = [*parameters.left_out(), *(d for d in DTYPES if d not in declaration.dtypes)]
    unclaimed += ["jvp"] * ("jvp" not in declaration.strict or not declaration.gradients)
    unclaimed += ["memory"] * (backend is None)
    return offered.without([*unclaimed, *declaration.unsupported, *declaration.refuses])


def options(parameters: Parameters, space: Space) -> dict[str, list[str]]:
    """What every level has to pass at least once, each with the paired values that do."""
    patterns = {w: p for w, p in parameters.options.items() if w in parameters.claimed and p}
    patterns |= {form: form for form in parameters.declaration.contract.forms}
    return {name: values for name, pattern in patterns.items() if (values := space.paired(pattern))}


def with_shapes(
    operator: Operator, declaration: Declaration, space: Space
) -> tuple[Space, dict[str, dict[str, int]]]:
    """Each of the user's shapes becomes a rare value, with a case of its own."""
    shapes, recipes = {}, []
    for given in declaration.shapes:
        if not (letters := operator.sizing.shape_letters):
            raise SetupError(f"the operator {operator.name} takes no shapes")
        try:
            require_among("key", given, [*letters, "options"])
            for letter in letters:
                require_positive(letter, given.get(letter))
            sizes = {letter: given[letter] for letter in letters}
            family, *implied = operator.sizing.shape_values(sizes)
            name = "-".join([family, *(f"{letter.lower()}{n}" for letter, n in sizes.items())])
            options = [o.strip() for o in str(given.get("options", "")).split("+") if o.strip()]
            values = [*space.axis_of, *space.stand_ins]
            for value in (value for value in implied if value not in values and value[0] != "?"):
                raise SetupError(f"these sizes are {value}, which the declaration leaves out")
            require_among("claimed value", options, values)
            if name not in shapes:
                space = space.with_axis("shape", rare=(*space.axis("shape").rare, name))
            recipes.append("+".join([name, *implied, *options]))
            if from_recipe(space, recipes[-1]) is None:
                raise SetupError("that combination is not claimed")
        except SetupError as error:
            raise SetupError(f"in the shape {dict(given)}: {error}") from None
        shapes[name] = sizes
    return space.adding(core=tuple(recipes)), shapes
