"""The space that a function claims: the operator's, less its limits, plus what it adds itself."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..errors import SetupError
from ..planning.axes import INPUT, REFUSED, Axis, Space, Tier
from ..planning.plan import from_recipe
from . import parameters
from .declaration import DTYPES, Declaration, require_among, require_positive
from .operator import Operator


def claimed(
    operator: Operator, declaration: Declaration, function: Callable[..., Any], backend: str | None
) -> Space:
    keywords = declaration.claimed_keywords(function)
    patterns = {word: pattern for word, pattern in declaration.KEYWORDS.items() if pattern}
    required = declaration.required_keywords(function)
    unclaimed = [pattern for word, pattern in patterns.items() if word not in keywords]
    unclaimed += [f"!{pattern}" for word, pattern in patterns.items() if word in required]
    unclaimed += [dtype for dtype in DTYPES if dtype not in declaration.dtypes]
    unclaimed += ["jvp"] * ("jvp" not in declaration.strict or not declaration.gradients)
    unclaimed += ["memory"] * (backend is None)
    unclaimed += parameters.clashes(function, declaration)
    for name in () if declaration.gradients is True else declaration.with_gradients:
        if name in declaration.KEYWORDS and name not in keywords:
            raise SetupError(f"gradients names {name}, which the function does not take")
    space = offered(operator, declaration)
    _require_own_keywords(declaration, function)
    return space.without([*unclaimed, *declaration.unsupported, *declaration.refuses])


def options(
    declaration: Declaration, function: Callable[..., Any], space: Space
) -> dict[str, list[str]]:
    """What every level has to pass at least once, each with the paired values that do."""
    claimed = declaration.claimed_keywords(function)
    patterns = {
        w: pattern for w, pattern in declaration.options.items() if w in claimed and pattern
    }
    patterns |= {form: form for form in declaration.FORMS}
    return {name: values for name, pattern in patterns.items() if (values := space.paired(pattern))}


def offered(operator: Operator, declaration: Declaration) -> Space:
    """Before any pattern narrows it. The function's own axes meet every other, and the sizes."""
    space = operator.narrow(declaration)
    if not declaration.axes:
        return space
    # A pattern with one of these words would take the keyword's values for the suite's own.
    options = [value for value, axis in operator.space.axis_of.items() if axis != INPUT]
    taken = {*space.defaults, *operator.space.axis_of, *(value.split("-")[0] for value in options)}
    taken |= {"paths", "weak", REFUSED}
    taken |= {*declaration.KEYWORDS, *declaration.keywords.values(), *operator.positional}
    for keyword in declaration.axes:
        if {keyword, keyword.lower()} & taken:
            raise SetupError(
                f"axes is for the function's own keywords, and the suite already uses the word "
                f"{keyword!r}. If yours means something else, rename it in a wrapper"
            )
    own = {keyword: tuple(names) for keyword, names in declaration.tunings.items()}
    recipes = [f"{v}+{recipe}" for vs in own.values() for v in vs for recipe in operator.tuned]
    axes = tuple(Axis(keyword, "core", values) for keyword, values in own.items())
    grid = replace(space.grid, values={**space.grid.values, **own})
    tiers = (*space.tiers, Tier(axes, {"edges": tuple(recipes)}))
    always = (*space.always, *recipes[:: len(operator.tuned)])
    return replace(space, tiers=tiers, grid=grid, always=always)


def _require_own_keywords(declaration: Declaration, function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind_partial(**declaration.axes)
    except ValueError:
        pass  # It has no signature.
    except TypeError as error:
        raise SetupError(f"axes names a keyword that the function lacks: {error}") from None


def with_shapes(
    operator: Operator, declaration: Declaration, space: Space
) -> tuple[Space, dict[str, dict[str, int]]]:
    """Each of the user's shapes becomes a rare value, with a case in a last tier of its own."""
    shapes, recipes = {}, []
    for given in declaration.shapes:
        letters = operator.shape_letters
        try:
            require_among("key", given, [*letters, "options"])
            for letter in letters:
                require_positive(letter, given.get(letter))
            sizes = {letter: given[letter] for letter in letters}
            family, *implied = operator.shape_values(sizes)
            name = "-".join([family, *(f"{letter.lower()}{n}" for letter, n in sizes.items())])
            options = [o.strip() for o in str(given.get("options", "")).split("+") if o.strip()]
            values = [*space.axis_of, *space.stand_ins]
            for value in (value for value in implied if value not in values and value[0] != "?"):
                raise SetupError(f"these sizes are {value}, which the declaration leaves out")
            require_among("claimed value", options, values)
            if name not in shapes:
                rare = next(axis.rare for axis in space.axes if axis.name == "shape")
                space = space.with_axis("shape", rare=(*rare, name))
            recipes.append("+".join([name, *implied, *options]))
            if from_recipe(space, recipes[-1]) is None:
                raise SetupError("that combination is not claimed")
        except SetupError as error:
            raise SetupError(f"in the shape {dict(given)}: {error}") from None
        shapes[name] = sizes
    if recipes:
        space = replace(space, tiers=(*space.tiers, Tier(named={"core": tuple(recipes)})))
    return space, shapes
