"""Mechanical mutants of a module: one operator, comparison, constant, axis or name changed."""

import ast
import copy
from dataclasses import dataclass

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mult],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.And: [ast.Or],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.Eq: [ast.NotEq, ast.LtE],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
}
CONFUSED = (
    ("T", "S"),
    ("N", "K", "H"),
    ("row", "position"),
    ("left", "right"),
    ("q_len", "kv_len"),
    ("query_seq_lengths", "key_value_seq_lengths"),
    ("query_segment_ids", "key_value_segment_ids"),
    ("k", "v"),
    ("h", "c"),
    ("h0", "c0"),
    ("new_h", "new_c"),
    ("i", "f", "g", "o"),
    ("W", "U"),
    ("activation", "recurrent_activation"),
    ("max", "min", "sum"),
    ("maximum", "minimum"),
    ("exp", "log", "tanh"),
    ("float32", "float16"),
)
SYMMETRIC = ("maximum", "swapaxes")
UNTOUCHED = ("annotation", "returns", "decorator_list", "exc")


@dataclass(frozen=True)
class Mutant:
    name: str
    tree: ast.Module


def mutants(source):
    tree = ast.parse(source)
    seen = {ast.unparse(tree)}
    methods = [x for node in tree.body if isinstance(node, ast.ClassDef) for x in node.body]
    for function in (node for node in (*tree.body, *methods) if isinstance(node, ast.FunctionDef)):
        for node, put in _places(function):
            for changed in _changes(node):
                put(changed)
                text = ast.unparse(ast.fix_missing_locations(tree))
                put(node)
                if text not in seen:
                    seen.add(text)
                    where = f"{node.lineno}:{node.col_offset}"
                    name = f"{where} {ast.unparse(node)} -> {ast.unparse(changed)}"
                    yield Mutant(name, ast.parse(text))


def _places(parent):
    """Each node below this one, and a function that puts another in its place."""
    for name, value in ast.iter_fields(parent):
        if name in UNTOUCHED:
            continue
        for index, node in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(node, ast.AST) and not isinstance(node, ast.Expr):
                if isinstance(value, list):
                    yield node, lambda new, value=value, index=index: value.__setitem__(index, new)
                else:
                    yield node, lambda new, name=name: setattr(parent, name, new)
                yield from _places(node)


def _changes(node):
    def but(**fields):
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    def others(word):
        return [other for group in CONFUSED if word in group for other in group if other != word]

    def neighbours_swapped(items):
        for i in range(len(items) - 1):
            yield items[:i] + items[i + 1 : i + 2] + items[i : i + 1] + items[i + 2 :]

    match node:
        case ast.BinOp(op=op, left=left, right=right):
            yield from (but(op=other()) for other in OPERATORS.get(type(op), ()))
            yield from (left, right)
        case ast.AugAssign(op=op):
            yield from (but(op=other()) for other in OPERATORS.get(type(op), ()))
            yield ast.Pass()
        case ast.BoolOp(op=op):
            yield from (but(op=other()) for other in OPERATORS.get(type(op), ()))
        case ast.Compare(ops=[op]):
            yield from (but(ops=[other()]) for other in OPERATORS.get(type(op), ()))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.IfExp(body=body, orelse=orelse):
            yield from (body, orelse)
        case ast.Constant(value=bool(value)):
            yield but(value=not value)
        case ast.Constant(value=int(value) | float(value)):
            yield from (ast.parse(f"({value + step})", mode="eval").body for step in (1, -1))
        case ast.Constant(value=str(value)) if "->" in value:
            swapped = neighbours_swapped(value)
            yield from (but(value=v) for v in swapped if _symbols(v) == _symbols(value))
        case ast.Name(id=word, ctx=ast.Load()):
            yield from (but(id=other) for other in others(word))
        case ast.Attribute(attr=word):
            yield from (but(attr=other) for other in others(word))
        case ast.Tuple(elts=items):
            yield from (but(elts=swapped) for swapped in neighbours_swapped(items))
        case ast.Call(func=function, args=arguments):
            if getattr(function, "attr", None) not in SYMMETRIC:
                yield from (but(args=swapped) for swapped in neighbours_swapped(arguments))
            if len(arguments) == 1:
                yield arguments[0]
            if getattr(function, "attr", None) in ("astype", "swapaxes"):
                yield function.value


def _symbols(subscripts):
    return ["A" if character.isalpha() else character for character in subscripts]
