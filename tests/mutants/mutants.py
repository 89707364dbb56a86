"""Every small change that a few fixed rules can make to the functions of the passes, and how one is put to work."""

import ast
import copy
import gc
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType

import lowerdeck

PASSES = Path(lowerdeck.__file__).parent / "passes"
# The files directly in `passes/` run pipelines, and are no passes themselves.
FILES = sorted([*PASSES.glob("*/*.py"), PASSES / "value_ranges.py"])
OPERATORS = {
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq},
    **{ast.In: ast.NotIn, ast.NotIn: ast.In, ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add},
    **{ast.FloorDiv: ast.Mult, ast.Div: ast.Mult, ast.Mod: ast.FloorDiv},
}
PAIRS = [("min", "max"), ("minimum", "maximum"), ("any", "all")]
OPPOSITES = dict(PAIRS) | {second: first for first, second in PAIRS}
MESSAGES = ("remark", "Lack")  # calls that only say something


def variants(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Compare(left, [op], others) if type(op) in OPERATORS:
            yield ast.Compare(left, [OPERATORS[type(op)]()], others)
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            yield ast.BinOp(left, OPERATORS[type(op)](), right)
        case ast.BoolOp(op, clauses):
            for position in range(len(clauses)):
                rest = clauses[:position] + clauses[position + 1 :]
                yield ast.BoolOp(op, rest) if rest[1:] else rest[0]
        case ast.UnaryOp(ast.Not() | ast.USub(), operand):
            yield operand
        case ast.IfExp(_, first, second):
            yield from (first, second)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield ast.Constant(value + 1)
        case ast.Call(ast.Name(name), arguments, keywords) if name in OPPOSITES:
            yield ast.Call(ast.Name(OPPOSITES[name], ast.Load()), arguments, keywords)
        case ast.Call(ast.Attribute(owner, name), arguments, keywords) if name in OPPOSITES:
            yield ast.Call(ast.Attribute(owner, OPPOSITES[name], ast.Load()), arguments, keywords)


def _functions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    for node in scope.body:
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")


def _computing(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those within it, but for messages, assertions, annotations and `case` patterns."""
    is_message = isinstance(node, ast.Call) and ast.unparse(node.func) in MESSAGES
    if not is_message and not isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr | ast.arguments | ast.pattern):
        yield node
        for child in ast.iter_child_nodes(node):
            if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
                yield from _computing(child)


def _names_bound(node: ast.AST) -> set[str]:
    return {inner.target.id for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr)}


@dataclass(frozen=True)
class Mutant:
    name: str  # has no line number, so that it outlives edits elsewhere in the file
    path: Path
    tree: ast.Module
    function: str
    old: ast.expr
    new: ast.expr

    def apply(self, on_reach: Callable[[], None]) -> None:
        """Changes the loaded function for good."""
        import_module(".".join(["lowerdeck.passes", *self.path.relative_to(PASSES).with_suffix("").parts]))
        call = ast.Call(ast.Name("on_reach", ast.Load()), [], [])
        changed = ast.copy_location(ast.BoolOp(ast.Or(), [call, self.new]), self.old)
        tree = ast.fix_missing_locations(copy.deepcopy(self.tree, {id(self.old): changed}))
        codes = {(code.co_qualname, code.co_firstlineno): code for code in _codes(compile(tree, self.path, "exec"))}
        functions = [item for item in gc.get_objects() if type(item) is FunctionType]
        named = re.compile(re.escape(self.function) + r"(\.<locals>\.\w+)*")  # a closure may date from the import
        own = [
            f for f in functions if f.__code__.co_filename == str(self.path) and named.fullmatch(f.__code__.co_qualname)
        ]
        assert own, f"{self.function} is not loaded"
        for function in own:
            code = codes[function.__code__.co_qualname, function.__code__.co_firstlineno]
            if code.co_freevars == function.__code__.co_freevars or code.co_qualname == self.function:
                function.__code__ = code
            function.__globals__["on_reach"] = on_reach


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def all_mutants() -> Iterator[Mutant]:
    for path in FILES:
        tree, seen = ast.parse(path.read_text(encoding="utf-8")), Counter[str]()
        for function, definition in _functions(tree):
            for old in (node for statement in definition.body for node in _computing(statement)):
                for new in (new for new in variants(old) if _names_bound(new) == _names_bound(old)):
                    name = f"{path.relative_to(PASSES).as_posix()} {function}: {ast.unparse(old)} → {ast.unparse(new)}"
                    seen[name] += 1
                    yield Mutant(name + f" #{seen[name]}" * (seen[name] > 1), path, tree, function, old, new)


def sample(count: int, seed: int) -> list[Mutant]:
    """By a hash of their names, so that an edit to one pass leaves the rest of the sample as it is."""
    return sorted(all_mutants(), key=lambda mutant: hashlib.sha256(f"{seed} {mutant.name}".encode()).digest())[:count]
