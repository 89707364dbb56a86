"""Our ops behave as xDSL's own do, though they are built and read another way."""

import copy

import numpy as np
import pytest
from lowerdeck.dialects import nn
from xdsl.ir import Block, OpOperands


def doubling():
    x, y = Block(arg_types=[nn.TensorType.of(np.float32, [2])] * 2).args
    return x, y, nn.AddOp(x, x)


def test_operands_follow_every_change():
    x, y, op = doubling()
    held = op.operands
    op.operands[1] = y
    assert list(held) == list(OpOperands(op)) == [x, y]
    x.replace_all_uses_with(y)
    assert list(held) == list(OpOperands(op)) == [y, y] and op.lhs is y
    op.operands = [x, y]
    assert list(held) == list(OpOperands(op)) == [x, y]
    assert x.has_one_use() and y.has_one_use()
    assert op.operands[:1].types == (x.type,)


def test_a_change_that_would_lose_track_of_uses_is_refused():
    _, y, op = doubling()
    with pytest.raises(TypeError, match="assign to"):
        op.operands.append(y)


def test_an_op_has_every_field_that_xdsl_gives_one():
    x, _, op = doubling()
    usual = nn.AddOp.create(operands=[x, x], result_types=op.result_types)
    assert op.is_structurally_equivalent(usual)
    assert all(hasattr(op, name) for name in vars(usual))
    assert (op.location, list(op.successors), op.next_op) == (usual.location, [], None)


def test_a_deep_copy_has_its_own_operands():
    x, _, op = doubling()
    twin = copy.deepcopy(op)
    assert list(twin.operands) == list(OpOperands(twin)) and twin.lhs is twin.rhs is not x
