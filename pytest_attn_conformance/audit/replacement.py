"""Writes the `grouped` line that replaces a full product."""

import ast
import builtins
import enum
import inspect
import keyword
import linecache
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ..grouping.labels import label
from .reading import Function, marked_names, split_names
from .structure import Absent, Axis

_RESERVED = frozenset({"strength", "constraints", "include", "indirect"})
_MAX_DECORATOR_LINES = 500
_MAX_SPELLED_VALUES = 50


@dataclass(frozen=True)
class Replacement:
    """`note` says what is left to do after pasting the line in place of the decorators."""

    line: str
    note: str | None


def replacement(function: Function, axes: Sequence[Axis]) -> Replacement:
    """Values are quoted from the decorators where possible, since `jnp.float16` has no repr."""
    calls = _decorator_calls(function.code)
    if function.source == "absl" and (line := _from_absl_product(calls)):
        return Replacement(line, None)
    quoted = _parametrize_values(calls)
    positional, named, unspelled = [], [], list[str]()
    for axis in axes:
        values = quoted.get(axis.names) or _spell_axis(function, axis)
        if values is None:
            values = "..."
            unspelled += axis.names
        name = ",".join(axis.names)
        if name.isidentifier() and not keyword.iskeyword(name) and name not in _RESERVED:
            named.append(f"{name}={values}")
        else:
            positional.append(f"{{{name!r}: {values}}}")

    notes = [f"fill in the values of {', '.join(unspelled)}"] if unspelled else []
    if function.source == "pytest":
        marks = marked_names(function)
        marked = {name for names, _ in marks for name in names}
        others = [name for axis in axes for name in axis.names if name not in marked]
        fixtures = [name for name in others if _has_params(function, name)]
        if indirect := [name for _, names in marks for name in names] + fixtures:
            named.append(f"indirect={indirect!r}")
        if generated := [name for name in others if name not in fixtures]:
            notes.append(f"stop pytest_generate_tests from setting {', '.join(generated)}")
        if len(marks) > sum(_called(call) == "parametrize" for call in calls):
            notes.append("remove the parametrize marks that are set elsewhere, as on its class")
    return Replacement(f"@grouped({', '.join(positional + named)})", "; ".join(notes) or None)


def _has_params(function: Function, name: str) -> bool:
    # pytest has no public way to tell a parametrized fixture from a hook's parameter.
    info = getattr(function.items[0], "_fixtureinfo", None)
    definitions = getattr(info, "name2fixturedefs", {}).get(name, ())
    return any(definition.params is not None for definition in definitions)


def _decorator_calls(test: Any) -> list[ast.Call]:
    """Parses only the lines above the `def`: whole files would cost as much as collecting them."""
    code = getattr(inspect.unwrap(test), "__code__", None)
    if code is None:
        return []
    first = code.co_firstlineno - 1
    lines = linecache.getlines(code.co_filename)[first : first + _MAX_DECORATOR_LINES]
    for count, line in enumerate(lines):
        if line.lstrip().startswith(("def ", "async def ")):
            indent = line[: len(line) - len(line.lstrip())]
            source = ("if 1:\n" if indent else "") + "".join(lines[:count]) + f"{indent}def f(): 0"
            try:
                node: Any = ast.parse(source).body[0]
            except SyntaxError:
                return []
            decorators = getattr(node.body[0] if indent else node, "decorator_list", [])
            return [call for call in decorators if isinstance(call, ast.Call)]
    return []


def _called(node: ast.expr) -> str | None:
    target = getattr(node, "func", None)
    return getattr(target, "attr", None) or getattr(target, "id", None)


def _from_absl_product(calls: Iterable[ast.Call]) -> str | None:
    """`grouped` takes the arguments of absl's `product`, and of the `named_product` of Keras."""
    for call in calls:
        product: Any = call
        if _called(call) == "named_parameters" and len(call.args) == 1:
            product = call.args[0].value if isinstance(call.args[0], ast.Starred) else call.args[0]
        if _called(product) in ("named_product", "product" if product is call else ""):
            if any(argument.arg in _RESERVED for argument in product.keywords):
                return None
            return "@" + ast.unparse(ast.Call(ast.Name("grouped"), product.args, product.keywords))
    return None


def _parametrize_values(calls: Iterable[ast.Call]) -> dict[tuple[str, ...], str]:
    quoted = {}
    for call in calls:
        if _called(call) != "parametrize":
            continue
        arguments = dict(zip(("argnames", "argvalues"), call.args, strict=False))
        arguments.update({argument.arg or "": argument.value for argument in call.keywords})
        try:
            written, values = ast.literal_eval(arguments["argnames"]), arguments["argvalues"]
        except (KeyError, ValueError):
            continue
        names = split_names(written)
        # With a list of one name, each value is wrapped in a tuple.
        if (isinstance(written, str) or len(names) > 1) and not isinstance(values, ast.Set):
            quoted[names] = ast.unparse(values)
    return quoted


def _spell_axis(function: Function, axis: Axis) -> str | None:
    if axis.size > _MAX_SPELLED_VALUES:
        return None
    rows = [function.rows[axis.codes.index(code)] for code in range(axis.size)]
    values = [tuple(row.get(name, Absent) for name in axis.names) for row in rows]
    namespace = getattr(inspect.unwrap(function.code), "__globals__", {})
    try:
        return _expression(values if len(axis.names) > 1 else [v for (v,) in values], namespace)
    except (LookupError, RecursionError):
        return None


def _expression(value: Any, namespace: Mapping[str, Any]) -> str:
    """Source that evaluates to the value in the test's module, or a LookupError."""
    kind = type(value)
    if value is None or kind in (bool, int, str, bytes, range):
        return repr(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if kind is dict:
        pairs = (f"{_expression(k, namespace)}: {_expression(value[k], namespace)}" for k in value)
        return "{" + ", ".join(pairs) + "}"
    if kind in (list, tuple):
        inner = ", ".join(_expression(part, namespace) for part in value)
        return f"[{inner}]" if kind is list else f"({inner}{',' * (len(value) == 1)})"
    if issubclass(kind, enum.Enum) and value.name in kind.__members__:
        return f"{_expression(kind, namespace)}.{value.name}"
    own = label(value)
    if vars(builtins).get(own) is value and own not in namespace:
        return own
    for name, held in namespace.items():
        # pytest's assertion rewriting adds globals that are not identifiers.
        if name.isidentifier():
            if held is value:
                return name
            if type(held) is ModuleType and vars(held).get(own) is value:
                return f"{name}.{own}"
    raise LookupError(own)
