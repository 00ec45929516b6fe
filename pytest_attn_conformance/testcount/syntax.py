"""A test's decorators as they are written in its source."""

import ast
import inspect
import linecache
from functools import lru_cache
from typing import Any

_MAX_DECORATOR_LINES = 500


def decorators(test: Any) -> list[ast.expr]:
    """Parses only the lines above the `def`: whole files would cost as much as collecting them."""
    file, first = _place(test)
    lines = linecache.getlines(file)[first - 1 : first - 1 + _MAX_DECORATOR_LINES]
    for count, line in enumerate(lines):
        if line.lstrip().startswith(("def ", "async def ")):
            indent = line[: len(line) - len(line.lstrip())]
            source = ("if 1:\n" if indent else "") + "".join(lines[:count]) + f"{indent}def f(): 0"
            try:
                node: Any = ast.parse(source).body[0]
            except SyntaxError:
                return []
            return getattr(node.body[0] if indent else node, "decorator_list", [])
    return []


def class_decorators(test: Any) -> list[ast.expr]:
    file, line = _place(test)
    classes, _ = _outline("".join(linecache.getlines(file)))
    around = (node for node in classes if node.lineno <= line <= (node.end_lineno or 0))
    return [decorator for node in around for decorator in node.decorator_list]


def resolved(node: ast.expr, test: Any) -> ast.expr:
    """What a name stands for, if the test's file assigns it once and never alters it."""
    if not isinstance(node, ast.Name):
        return node
    _, values = _outline("".join(linecache.getlines(_place(test)[0])))
    return values.get(node.id, node)


def called(node: ast.expr) -> str | None:
    target = getattr(node, "func", None)
    return getattr(target, "attr", None) or getattr(target, "id", None)


def argument_of(call: ast.Call, position: int, name: str) -> Any:
    named = (argument.value for argument in call.keywords if argument.arg == name)
    return call.args[position] if position < len(call.args) else next(named, None)


def _place(test: Any) -> tuple[str, int]:
    code = getattr(inspect.unwrap(test), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("", 1)


@lru_cache(maxsize=2)
def _outline(source: str) -> tuple[list[ast.ClassDef], dict[str, ast.expr]]:
    """A file's classes, and the values of the names that it assigns once and never alters."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return [], {}
    values, stored, altered = {}, set[str](), set[str]()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value is not None:
                    values[name] = value
            case ast.Name(name, ast.Store()):
                (altered if name in stored else stored).add(name)
            case ast.Attribute(ast.Name(name)) | ast.Subscript(ast.Name(name), _, ast.Store()):
                altered.add(name)
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    return classes, {name: value for name, value in values.items() if name not in altered}


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
