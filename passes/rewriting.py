"""What passes share: running patterns, and removing what is dead."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from inspect import getclosurevars
from itertools import groupby
from typing import Any, ClassVar, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.traits import Pure
from xdsl.transforms.dead_code_elimination import is_trivially_dead
from xdsl.utils.arg_spec import ArgSpec
from xdsl.utils.worklist import Worklist

from ..dialects import loop, nn
from ..dialects.base import Op, mentioned_symbols, node_name
from ..dialects.nn.constants import release_weights
from ..dialects.quick_operation import ops_in, walk
from ..errors import InputError, LowerdeckError
from .remarks import Remark, listener, subject_of

OpT = TypeVar("OpT", bound=Operation)
_DEAD_IF_UNUSED = (nn.NNOp, nn.ControlOp, nn.BindSizeOp, loop.MapOp)


def producer(value: SSAValue, kind: type[OpT]) -> OpT | None:
    """The op that gives the value, if it is of this kind."""
    return value.owner if isinstance(value.owner, kind) else None


def sole_user(value: SSAValue, kind: type[OpT]) -> OpT | None:
    """The only op that uses the value, if it is of this kind."""
    users = {use.operation for use in value.uses}
    return user if len(users) == 1 and isinstance(user := users.pop(), kind) else None


def replace(op: Operation, rewriter: PatternRewriter, *values: nn.Value) -> None:
    """Replaces the op's results. Where the new sizes are spelled differently, a reshape keeps the old types."""
    fitted = [
        value.reshape(old.type.shape) if isinstance(old.type, nn.TensorType) else value
        for old, value in zip(op.results, values, strict=True)
    ]
    rewriter.replace(op, [], [value.ssa for value in fitted])


def matched_types(pattern: RewritePattern) -> Any:
    """Its `op_types`, or the annotation that `op_type_rewrite_pattern` keeps in a closure, or else any op."""
    method = pattern.match_and_rewrite
    if getattr(method, "__qualname__", "").startswith("op_type_rewrite_pattern."):
        return getclosurevars(method).nonlocals["expected_type"]
    return getattr(pattern, "op_types", Operation)


def _is_unused(op: Operation) -> bool:
    for result in op.results:  # noqa: SIM110  a generator would take most of a pass's time
        if result.first_use is not None:
            return False
    return True


class _Driver:
    """A greedy worklist driver, like xDSL's `PatternRewriteWalker`, but faster: it tries only the patterns for an op's
    type, and skips ops that have none. It also gives new ops the location of the matched op, and detects cycles.

    An op's generation is the number of rewrites that led to it. It grows without bound only if the patterns cycle.
    """

    def __init__(self, patterns: Sequence[RewritePattern]) -> None:
        typed = [(pattern, matched_types(pattern)) for pattern in patterns]
        self.patterns_for = cache(lambda kind: [pattern for pattern, types in typed if issubclass(kind, types)])
        self.worklist = Worklist[Operation]()
        self.limit = 0
        self.generations: dict[int, int] = {}  # by id, so as not to keep erased weights alive
        self.recent: deque[RewritePattern] = deque(maxlen=100)
        self.matched: Operation | None = None
        self.subject = ""  # what remarks call it, which may be gone once it is rewritten
        self.rewrites = 0

    def run(self, module: ModuleOp) -> bool:
        """Whether it leaves an op that may be dead, though not trivially so."""
        rewriter = PatternRewriter(InsertPoint.at_end(module.body.block))
        rewriter.operation_insertion_handler.append(self.on_insertion)
        rewriter.operation_removal_handler.append(self.on_removal)
        rewriter.operation_modification_handler.append(self.worklist.push)
        rewriter.operation_replacement_handler.append(self.on_replacement)
        changed, unused = True, list[Operation]()
        while changed:
            ops, changed, unused = list(walk(module))[1:], False, []
            self.limit = self.limit or 500 + 4 * len(ops)
            for op in reversed(ops):  # the worklist is a stack
                if _is_unused(op) and (op.results or (isinstance(op, Op) and op.defined_symbols())):
                    unused.append(op)
                    self.worklist.push(op)
                elif self.patterns_for(type(op)):
                    self.worklist.push(op)
            while self.worklist:
                changed |= self.rewrite(self.worklist.pop(), rewriter)
        return bool(unused)

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> bool:
        """Erases the op if it is dead, or applies the first pattern that matches. False if nothing changed."""
        if op.results and _is_unused(op) and is_trivially_dead(op):
            rewriter.erase(op)
            release_weights(op)
            return True
        if not (patterns := self.patterns_for(type(op))):
            return False
        self.matched = rewriter.current_operation = op
        self.subject = subject_of(op) if listener() else ""
        rewriter.has_done_action, rewriter.insertion_point, rewriter.name_hint = False, InsertPoint.before(op), None
        for pattern in patterns:
            pattern.match_and_rewrite(op, rewriter)
            if rewriter.has_done_action:
                self.count(op, pattern)
                return True
        return False

    def on_removal(self, op: Operation) -> None:
        for operand in op.operands:
            if operand.has_one_use() and isinstance(operand, OpResult):  # about to become dead
                self.worklist.push(operand.op)
        for inner in op.walk():
            self.worklist.remove(inner)

    def on_replacement(self, op: Operation, new_results: Sequence[SSAValue | None]) -> None:
        for result in op.results:
            for use in result.uses:
                self.worklist.push(use.operation)

    def on_insertion(self, new: Operation) -> None:
        assert self.matched is not None
        self.worklist.push(new)
        self.generations[id(new)] = self.generations.get(id(self.matched), 0) + 1
        if isinstance(new.location, UnknownLoc):
            new.location = self.matched.location

    def count(self, op: Operation, pattern: RewritePattern) -> None:
        self.recent.append(pattern)
        if (heard := listener()) is not None:
            heard.firings[heard.running, pattern_name(type(pattern))] += 1
            heard.hear(Remark(heard.running, self.subject, f"applied {pattern_name(type(pattern))}"))
        self.rewrites += 1  # catches cycles through ops that were inserted without the rewriter
        generation = self.generations[id(op)] = self.generations.get(id(op), 0) + 1
        if generation > self.limit or self.rewrites > 100 * self.limit:
            names = sorted({f"'{pattern_name(type(pattern))}'" for pattern in self.recent})
            what = f"patterns {' and '.join(names)} undo each other" if names[1:] else f"pattern {names[0]} never stops"
            raise LowerdeckError(
                f"the {what}" + (f" at node '{node_name(op)}'" if node_name(op) else ""),
                "a pattern must not match its own result, or a result that another turns back",
            )


def apply_patterns(module: ModuleOp, patterns: Sequence[RewritePattern]) -> None:
    """Applies the patterns until none matches, and then removes dead ops."""
    if (heard := listener()) is not None:  # so that a pattern that never fires is counted too
        heard.firings.update({(heard.running, pattern_name(type(pattern))): 0 for pattern in patterns})
    if _Driver(patterns).run(module):
        remove_dead_ops(module)


class PatternPass(ModulePass):
    """A pass that applies its patterns until none matches."""

    patterns: ClassVar[Sequence[RewritePattern]] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, self.patterns)


def pattern_name(kind: type) -> str:
    """`FoldScale` is `fold-scale`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", "-", kind.__name__.strip("_")).lower()


def pattern_pass(patterns: Sequence[RewritePattern]) -> PatternPass:
    """One pass that applies the patterns together, and has their names."""
    name = ",".join(pattern_name(type(pattern)) for pattern in patterns)
    text = ",".join(map(_with_options, patterns))
    members = {"name": name, "patterns": tuple(patterns), "__str__": lambda self: text, "__module__": "patterns"}
    return type("Patterns", (PatternPass,), members)()


def _with_options(pattern: Any) -> str:
    options = {item.name: getattr(pattern, item.name) for item in fields(pattern)} if is_dataclass(pattern) else {}
    plain = {name: (value,) for name, value in options.items() if isinstance(value, str | int | float)}
    return str(ArgSpec(pattern_name(type(pattern)), plain))


def as_passes(rewrites: Any) -> list[ModulePass]:
    """Patterns that stand next to each other run together, as each may make work for the other."""
    if not isinstance(rewrites, list | tuple):
        raise InputError(f"passes must be a list, or a dict from phases to lists, not {type(rewrites).__name__}")
    for item in rewrites:
        if not isinstance(item, ModulePass | RewritePattern):
            way_out = f"pass an instance: {item.__name__}()" if isinstance(item, type) else None
            raise InputError(f"{item!r} is neither a ModulePass nor a RewritePattern", way_out)
    passes: list[Any] = []
    for are_patterns, group in groupby(rewrites, lambda item: isinstance(item, RewritePattern)):
        items = list(group)
        passes += [pattern_pass(items)] if are_patterns else items
    return passes


def remove_dead_ops(root: Operation) -> None:
    """Like `dce`, but it also drops an op that defines symbols once nothing mentions them. It stays out of maps."""
    for region in root.regions:
        for block in region.blocks:
            kernels = [op for op in ops_in(block) if op.name == "host.kernel"]  # a launch does not repeat their sizes
            _sweep(block, {name for kernel in kernels for name in mentioned_symbols(kernel)}, [])


def _sweep(block: Block, needed: set[str], unread: list[Operation]) -> None:
    """`needed` has the symbols of the ops that stay, but for those in `unread`: few ops define one, and so ask."""
    for op in reversed(ops_in(block)):
        defined = op.defined_symbols() if isinstance(op, Op) else ()
        is_idle = _is_unused(op) and (op.results or defined) and (op.has_trait(Pure) or isinstance(op, _DEAD_IF_UNUSED))
        while is_idle and defined and unread and needed.isdisjoint(defined):
            last = unread.pop()
            needed.update(*map(mentioned_symbols, last.walk() if isinstance(last, loop.MapOp) else [last]))
        if is_idle and needed.isdisjoint(defined):
            block.erase_op(op)
            release_weights(op)
            continue
        unread.append(op)
        for region in () if isinstance(op, loop.MapOp) else op.regions:
            for inner in region.blocks:
                _sweep(inner, needed, unread)
