"""Runs PDL patterns on our ops: parameters are plain values, and a new `nn` op infers its types.

xDSL's own interpreter lets a pattern with a misspelt name never match, so here each is checked when it loads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, pdl
from xdsl.interpreters.pdl import PDLMatcher
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.utils.exceptions import VerifyException

from ..dialects import nn
from ..dialects.attributes import ArrayData, Param
from ..dialects.base import Op, expect, node_name, show_type
from ..errors import InputError


def _has_one_use(value: SSAValue) -> bool:
    return value.has_one_use()


def _is_filled_with(value: SSAValue, number: Attribute) -> bool:
    array = nn.constant_array(value)
    return array is not None and bool((array.astype(np.float64) == _plain(number)).all())


# Each with the types of its arguments.
_CONSTRAINTS: dict[str, tuple[Callable[..., bool], list[Attribute]]] = {
    "has_one_use": (_has_one_use, [pdl.ValueType()]),
    "is_filled_with": (_is_filled_with, [pdl.ValueType(), pdl.AttributeType()]),
}
_SUPPORTED = (
    *(pdl.PatternOp, pdl.OperandOp, pdl.OperationOp, pdl.ResultOp, pdl.AttributeOp, pdl.TypeOp),
    *(pdl.ApplyNativeConstraintOp, pdl.RewriteOp, pdl.ReplaceOp, pdl.EraseOp),
)


def _plain(attribute: Attribute) -> Any:
    """The value of a parameter, which a pattern may also spell as one of MLIR's own attributes."""
    match attribute:
        case Param() | builtin.StringAttr():
            return attribute.data
        case builtin.IntegerAttr() if attribute.type == builtin.i1:
            return bool(attribute.value.data)
        case builtin.IntegerAttr() | builtin.FloatAttr():
            return attribute.value.data
        case builtin.ArrayAttr():
            return tuple(map(_plain, attribute.data))
        case builtin.DenseArrayBase():
            return tuple(attribute.elt_type.iter_unpack(attribute.data.data))
    raise VerifyException(f"{attribute} is not the value of a parameter")


def _attributes_of(op: pdl.OperationOp) -> dict[str, SSAValue]:
    return {name.data: value for name, value in zip(op.attributeValueNames.data, op.attribute_values)}


class _Matcher(PDLMatcher):
    def match_result(self, ssa_val: SSAValue, pdl_op: pdl.ResultOp, xdsl_operand: SSAValue) -> bool:
        """xDSL takes any result of the op for the one that the pattern names."""
        is_named = isinstance(xdsl_operand, OpResult) and xdsl_operand.index == pdl_op.index.value.data
        return is_named and super().match_result(ssa_val, pdl_op, xdsl_operand)

    def match_attribute(self, ssa_val: SSAValue, pdl_op: pdl.AttributeOp, attr_name: str, xdsl_attr: Attribute) -> bool:
        if pdl_op.value is None or not isinstance(xdsl_attr, Param):
            return super().match_attribute(ssa_val, pdl_op, attr_name, xdsl_attr)
        return _plain(pdl_op.value) == xdsl_attr.data

    def value_of(self, handle: SSAValue) -> Any:
        if handle not in self.matching_context and isinstance(result := handle.owner, pdl.ResultOp):
            return self.value_of(result.parent_).results[result.index.value.data]
        return self.get_constant_or_matched_value(handle)


class PdlPattern(RewritePattern):
    def __init__(self, pattern: pdl.PatternOp, context: Context, label: str) -> None:
        rewrite = pattern.body.block.last_op
        assert isinstance(rewrite, pdl.RewriteOp)
        self.rewrite, self.context, self.label = rewrite, context, label
        self.constraints = [op for op in pattern.body.ops if isinstance(op, pdl.ApplyNativeConstraintOp)]
        try:
            self.root = _checked_root(pattern, rewrite, context)
        except VerifyException as error:
            raise InputError(f"cannot load {label}: {error}") from None

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        matcher = _Matcher()
        if not matcher.match_operation(self.root.op, self.root, op):
            return
        for constraint in self.constraints:
            test, _ = _CONSTRAINTS[constraint.constraint_name.data]
            if test(*map(matcher.value_of, constraint.args)) == bool(constraint.is_negated.value.data):
                return
        at = f" at node '{node_name(op)}'" if node_name(op) else ""
        try:
            for step in self.rewrite.body.ops:
                self._run(step, matcher, rewriter)
        except VerifyException as error:
            way_out = "match only the ops that the rewrite suits, as by using one pdl.type for types that must agree"
            raise InputError(f"{self.label} fails{at}: {error}", way_out) from None

    def _run(self, step: Operation, matcher: _Matcher, rewriter: PatternRewriter) -> None:
        value_of = matcher.value_of
        if isinstance(step, pdl.OperationOp):
            assert step.opName is not None
            named = {name: value_of(value) for name, value in _attributes_of(step).items()}
            operands, types = [*map(value_of, step.operand_values)], [*map(value_of, step.type_values)]
            built = _built(self.context.get_op(step.opName.data), operands, named, types)
            matcher.matching_context[step.op] = rewriter.insert(built)
        elif isinstance(step, pdl.ReplaceOp):
            old = value_of(step.op_value)
            new = value_of(step.repl_operation).results if step.repl_operation else [*map(value_of, step.repl_values)]
            _expect_types([value.type for value in new], old.result_types, f"what replaces {old.name}")
            rewriter.replace(old, [], new)
        elif isinstance(step, pdl.EraseOp):
            old = value_of(step.op_value)
            expect(all(result.first_use is None for result in old.results), f"it erases {old.name}, which is in use")
            rewriter.erase(old)


def _built(kind: type[Operation], operands: list[SSAValue], named: dict[str, Any], types: list[Attribute]) -> Operation:
    plain = kind.PARAMETER_NAMES if issubclass(kind, Op) else ()
    named = {name: Param(_plain(value)) if name in plain else value for name, value in named.items()}
    if issubclass(kind, nn.NNOp):
        op = kind(*operands, **{name: value.data for name, value in named.items()})
    elif kind is nn.ConstantOp:
        expect(isinstance(named["data"], ArrayData), "the data of nn.constant is written #nn.array<f32 = [1.0]>")
        op = nn.ConstantOp(named["data"].data)
    else:
        own = kind.get_irdl_definition().properties if issubclass(kind, IRDLOperation) else {}
        properties = {name: named.pop(name) for name in own if name in named}
        return kind.create(operands=operands, result_types=types, properties=properties, attributes=named)
    _expect_types(op.result_types, types or op.result_types, f"the new {op.name}")
    return op


def _expect_types(got: Sequence[Attribute], wanted: Sequence[Attribute], what: str) -> None:
    if tuple(got) != tuple(wanted):
        raise VerifyException(f"{what} is {', '.join(map(show_type, got))}, not {', '.join(map(show_type, wanted))}")


def _checked_root(pattern: pdl.PatternOp, rewrite: pdl.RewriteOp, context: Context) -> pdl.OperationOp:
    for op in pattern.walk():
        expect(isinstance(op, _SUPPORTED), f"{op.name} is not supported; write this pattern in Python")
        if isinstance(op, pdl.OperationOp) and op.opName is not None:
            kind = context.get_optional_op(op.opName.data)
            expect(kind, f"there is no op named '{op.opName.data}'; if it is your own, --load its file first")
            if kind is not None and issubclass(kind, Op):
                _check_signature(op, kind, is_new=op.parent_op() is rewrite)
        elif isinstance(op, pdl.ApplyNativeConstraintOp):
            name = op.constraint_name.data
            expect(name in _CONSTRAINTS, f"there is no constraint '{name}'; there are {' and '.join(_CONSTRAINTS)}")
            types = _CONSTRAINTS[name][1]
            expect(list(op.operand_types) == types and not op.results, f"{name} takes ({', '.join(map(str, types))})")
    root = rewrite.root.owner if rewrite.root is not None and rewrite.name_ is None else None
    expect(isinstance(root, pdl.OperationOp), "write its rewrite as 'pdl.rewrite %root { … }'")
    assert isinstance(root, pdl.OperationOp)
    above = _leading_to(root)
    matched = (op for op in pattern.body.ops if isinstance(op, pdl.OperationOp))
    expect(
        all(op in above for op in matched), "it matches an op that does not feed its root; make the last op the root"
    )
    return root


def _leading_to(op: Operation) -> set[Operation]:
    return {op}.union(*(_leading_to(operand.op) for operand in op.operands if isinstance(operand, OpResult)))


def _check_signature(op: pdl.OperationOp, kind: type[Op], is_new: bool) -> None:
    definition, named = kind.get_irdl_definition(), _attributes_of(op)
    known = [*definition.properties]
    for name, handle in named.items():
        expect(name in known, f"{kind.name} has no parameter '{name}'; it has [{', '.join(known)}]")
        if name in kind.PARAMETER_NAMES and isinstance(source := handle.owner, pdl.AttributeOp):
            expect(source.value_type is None, f"the parameter '{name}' has no type to match")
            if source.value is not None:
                _plain(source.value)
    for name, declared in definition.properties.items() if is_new else ():
        is_needed = declared.default_value is None and not isinstance(declared, OptionalDef)
        expect(name in named or not is_needed, f"a new {kind.name} needs the parameter '{name}'")
    counts: list[tuple[str, Sequence[tuple[str, object]], int]] = [
        ("operands", definition.operands, len(op.operand_values))
    ]
    if op.type_values or not is_new or not issubclass(kind, nn.NNOp | nn.ConstantOp):
        counts.append(("result types", definition.results, len(op.type_values)))
    for what, declared, count in counts:
        is_fixed = not any(isinstance(member, VariadicDef) for _, member in declared)
        expect(count == len(declared) or not is_fixed, f"{kind.name} takes {len(declared)} {what}, not {count}")
