"""Writes the `grouped` line that replaces a full product, where that loses nothing."""

import ast
import builtins
import enum
import inspect
import keyword
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from .grouping.grid import ParameterSet
from .grouping.labels import label
from .reading import Function, marked_names, split_names
from .structure import Absent, Axis
from .syntax import argument_of, called, decorators

_RESERVED = frozenset({"strength", "constraints", "include", "indirect"})
_SKIPPING = ("skip", "skipif", "xfail")
_LOSES_PAIRS = "a case that is skipped or expected to fail would take other pairs with it"
_FREEZES = "its rows are computed, and printing them would freeze them"
_PARAMETRIZE = ("argnames", "argvalues", "indirect", "ids", "scope")
_MAX_SPELLED_VALUES = 50


class Unsafe(Exception):
    """A `grouped` line would drop a mark, an id or a fixture. The message says which."""


def replacement(function: Function, axes: Sequence[Axis]) -> str:
    """Values are quoted from the decorators where possible, since `jnp.float16` has no repr."""
    if function.source == "torch":
        raise Unsafe("PyTorch's decorators make its cases")
    names = getattr(getattr(inspect.unwrap(function.code), "__code__", None), "co_names", ())
    if {*_SKIPPING, "skipTest", "importorskip", "SkipTest"} & set(names):
        raise Unsafe(_LOSES_PAIRS)
    calls = [node for node in decorators(function.code) if isinstance(node, ast.Call)]
    if function.source == "absl":
        if line := _from_absl_product(calls):
            return line
        own = [call for call in calls if called(call) == "parameters"]
        if len(own) != 1:
            raise Unsafe("its cases have names, or are made elsewhere")
        if not all(map(_is_constant, own[0].args)):
            raise Unsafe(_FREEZES)
    quoted = _parametrize_values(calls)
    if function.source == "pytest":
        _require_plain_marks(function, calls, {axis.names for axis in axes} & quoted.keys())
    positional, named = [], []
    for axis in axes:
        name = ",".join(axis.names)
        if (values := quoted.get(axis.names) or _spell_axis(function, axis)) is None:
            raise Unsafe(f"the values of {name} have no names to print")
        if name.isidentifier() and not keyword.iskeyword(name) and name not in _RESERVED:
            named.append(f"{name}={values}")
        else:
            positional.append(f"{{{name!r}: {values}}}")
    if indirect := [name for _, names in marked_names(function) for name in names]:
        named.append(f"indirect={indirect!r}")
    return f"@grouped({', '.join(positional + named)})"


def _require_plain_marks(
    function: Function, calls: Sequence[ast.Call], quoted: Collection[tuple[str, ...]]
) -> None:
    """A `pytest.param` keeps its marks and its id only on an axis that is `quoted` as written."""
    marks = list(function.items[0].iter_markers("parametrize"))
    names = [names for names, _ in marked_names(function)]
    if others := [name for name in function.rows[0] if not any(name in some for some in names)]:
        raise Unsafe(f"a fixture or a hook sets {', '.join(others)}")
    written = [call for call in calls if called(call) == "parametrize"]
    if any(mark.name in _SKIPPING for item in function.items for mark in item.callspec.marks):
        raise Unsafe(_LOSES_PAIRS)
    if len(marks) != len(written):
        raise Unsafe("a parametrize mark is set elsewhere, as on its class")
    for mark, own, call in zip(marks, names, reversed(written), strict=True):
        given = dict(zip(_PARAMETRIZE, mark.args, strict=False)) | dict(mark.kwargs)
        if extra := [word for word in ("ids", "scope") if given.get(word) is not None]:
            raise Unsafe(f"it has {extra[0]}=")
        rows = given["argvalues"]
        if isinstance(rows, str | bytes | set | frozenset) and own in quoted:
            raise Unsafe(f"the values of {own[0]} are no list")
        if own in quoted:
            continue
        if any(isinstance(row, ParameterSet) and (row.marks or row.id) for row in rows):
            raise Unsafe("its rows have marks or ids")
        if not _is_constant(argument_of(call, 1, "argvalues")):
            raise Unsafe(_FREEZES)


def _is_constant(values: Any) -> bool:
    """Whether it lists its values, and does not take them from a table that may grow."""
    if called(values) in ("product", "list", "range") and isinstance(values, ast.Call):
        return all(map(_is_constant, values.args))
    if isinstance(values, ast.ListComp | ast.GeneratorExp):
        return all(_is_constant(loop.iter) and not loop.ifs for loop in values.generators)
    if isinstance(values, ast.List | ast.Tuple):
        return all(_is_constant(x.value) for x in values.elts if isinstance(x, ast.Starred))
    return isinstance(values, ast.Constant | ast.Dict)


def _from_absl_product(calls: Iterable[ast.Call]) -> str | None:
    """`grouped` takes the arguments of absl's `product`, and of the `named_product` of Keras."""
    for call in calls:
        product: Any = call
        if called(call) == "named_parameters" and len(call.args) == 1:
            product = call.args[0].value if isinstance(call.args[0], ast.Starred) else call.args[0]
        if called(product) in ("named_product", "product" if product is call else ""):
            if any(argument.arg in _RESERVED for argument in product.keywords):
                return None
            return "@" + ast.unparse(ast.Call(ast.Name("grouped"), product.args, product.keywords))
    return None


def _parametrize_values(calls: Iterable[ast.Call]) -> dict[tuple[str, ...], str]:
    quoted = {}
    for call in calls:
        if called(call) != "parametrize" or not (values := argument_of(call, 1, "argvalues")):
            continue
        try:
            written = ast.literal_eval(argument_of(call, 0, "argnames"))
        except ValueError:
            continue
        names = split_names(written)
        # With one name in a list or before a comma, each value is wrapped in a tuple.
        bare = len(names) > 1 or (isinstance(written, str) and "," not in written)
        if bare and not isinstance(values, ast.Set | ast.Constant):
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
    own = label(value, torch=True)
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
