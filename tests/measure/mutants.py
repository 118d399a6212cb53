"""Changes one operator at a time in a module that is already imported."""

import ast
import contextlib
import copy
import gc
import re
import types
from dataclasses import dataclass
from pathlib import Path

SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Pow: ast.Mult,
    ast.USub: ast.UAdd,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}


@dataclass
class Mutant:
    path: str
    index: int
    text: str

    @contextlib.contextmanager
    def applied(self):
        """Every live function of the module takes its code from the changed source."""
        tree = ast.parse(Path(self.path).read_text())
        _swap(list(ast.walk(tree))[self.index])
        codes = {_key(code): code for code in _nested(compile(tree, self.path, "exec"))}
        live = [
            f
            for f in gc.get_objects()
            if type(f) is types.FunctionType and f.__code__.co_filename == self.path
        ]
        before = [f.__code__ for f in live]
        for function in live:
            function.__code__ = codes[_key(function.__code__)]
        try:
            yield
        finally:
            for function, code in zip(live, before, strict=True):
                function.__code__ = code


def _key(code):
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _nested(code):
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield each
            yield from _nested(each)


def _swap(node):
    """False if the node has no operator to change."""
    if isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        node.ops = [SWAPS[type(node.ops[0])](), *node.ops[1:]]
    elif type(getattr(node, "op", None)) in SWAPS:
        node.op = SWAPS[type(node.op)]()
    else:
        return False
    return True


def mutants_of(module, functions=None):
    """Of the whole module, or of the functions whose names match a pattern."""
    path = module.__file__
    tree = ast.parse(Path(path).read_text())
    chosen = [
        x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) and re.search(functions or "", x.name)
    ]
    inside = {node for function in chosen for node in ast.walk(function)}
    for index, node in enumerate(ast.walk(tree)):
        if (functions is None or node in inside) and _swap(changed := copy.copy(node)):
            where = f"{Path(path).name}:{node.lineno}"
            yield Mutant(path, index, f"{where}: {ast.unparse(node)}  ->  {ast.unparse(changed)}")
