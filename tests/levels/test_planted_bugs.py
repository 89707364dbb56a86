"""Slips planted in the passes below `nn` are caught without running any native code, and blamed on their pass."""

from unittest import mock

import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import device, host, loop, nn, simd
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.symbolic import indices, sizes
from lowerdeck.symbolic.indices import Ranges
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing import assert_equivalent, checks
from lowering import AVX2, GPU, random_array


def during(*patch):
    """Something that the pass relies on is wrong while it runs."""

    def bugged(apply, *arguments):
        with mock.patch.object(*patch):
            apply(*arguments)

    return bugged


def afterwards(kind, slip):
    """The pass gets every op of a kind wrong."""

    def bugged(apply, step, context, module):
        apply(step, context, module)
        for op in [op for op in module.walk() if isinstance(op, kind)]:
            slip(op)

    return bugged


def erase(op):
    op.parent.erase_op(op)


def free_at_once(free):
    free.detach()
    free.buffer.owner.parent.insert_op_after(free, free.buffer.owner)


def forget_fill(write):
    if loop.map_of(write).strategy == "border" and isinstance(write.parent_op().prev_op, loop.EachOp):
        erase(write)


def skip_a_lane(load):
    load.index = (sizes.substitute(load.offset, {"lane": sizes.maximum(simd.LANE, 1)}),)


def dense(g, x, width=40):
    return x @ g.constant(random_array(F32, x.shape[-1], width))


def padded_conv(g, x):
    weights = g.constant(random_array(F32, 3, 2, 2))
    return x.apply(nn.ConvOp, weights, strides=[1], dilations=[1], pads=[(1, 1)])


def scattered(g, x, updates):
    y = -x
    return y.apply(nn.ScatterOp, updates, g.constant(np.array([1])), axis=0, combine="add"), y.reduce("max", [0])


def off_by_one(ranges, size, extent, within=Ranges.within):
    return within(ranges, size, extent + 1)


DENSE = module_of(dense, tensor(F32, 37, 9))
LAYERS = module_of(lambda g, x: dense(g, dense(g, dense(g, x).flip(0)).flip(0)), tensor(F32, 7, 9))
OPEN_SUM = module_of(lambda g, x: x.reduce("add", [0]), tensor(F32, "n"))
ROW_SUMS = module_of(lambda g, x: x.reduce("add", [1]), tensor(F32, 2, 4000))
CONV = module_of(padded_conv, tensor(F32, 1, 5, 2))
SCATTER = module_of(scattered, tensor(F32, 2, 21), tensor(F32, 1, 21))
WRAPPED = module_of(lambda g, x: x.pad([(0, 1)], mode="wrap"), tensor(F32, 5))
RESHAPED = module_of(lambda g, x: -x.flip(1).reshape([3, 4]).flip(1), tensor(F32, 4, 3))
RESIDUAL = module_of(lambda g, x: dense(g, x, 9) + x, tensor(F32, 4, 9))
TWO_SUMS = module_of(lambda g, x, y: [x + 1, y + 2], tensor(F32, 8), tensor(F32, 8))
NO_BARRIER = afterwards(device.BarrierOp, erase)

# The pass to blame, the bug, a module that shows it, and what the message says.
BUGS = {
    "one side of a pad is not filled": (
        "lower-to-loops",
        afterwards(loop.WriteOp, forget_fill),
        CONV,
        "before anything",
    ),
    "a sum stops one term short": (
        "lower-to-loops",
        afterwards(loop.ContractOp, lambda op: setattr(op, "axes", [(v, extent - 1) for v, extent in op.axes])),
        DENSE,
        "changes output",
    ),
    "a reshape is taken in column-major order": (
        "fuse-producers",
        during(Ranges, "unflatten", lambda _, offset, shape: [offset % shape[0], offset // shape[0]][: len(shape)]),
        RESHAPED,
        "changes output",
    ),
    "a residual reads the product": (
        "fuse-epilogues",
        afterwards(simd.COMPUTE["add"], lambda op: setattr(op, "operands", [op.operands[0]] * 2)),
        RESIDUAL,
        "changes output",
    ),
    "a range that is off by one": ("normalize-loops", during(Ranges, "within", off_by_one), WRAPPED, "out of bounds"),
    "a dropped tile remainder": ("tile", during(sizes, "ceildiv", sizes.floordiv), DENSE, "nothing has written"),
    "a load without its mask": (
        "vectorize",
        afterwards(simd.LoadOp, lambda op: setattr(op, "count", None)),
        OPEN_SUM,
        "out of bounds",
    ),
    "masked lanes join a sum": (
        "vectorize",
        afterwards(simd.COMPUTE["select"], lambda op: op.result.replace_all_uses_with(op.operands[1])),
        OPEN_SUM,
        "changes output",
    ),
    "a lane reads its neighbour": ("vectorize", afterwards(simd.LoadOp, skip_a_lane), DENSE, "changes output"),
    "a panel is read from its second term on": (
        "pack-weights",
        afterwards(loop.ContractOp, lambda op: setattr(op.reads[1], "index", (sizes.maximum(op.reads[1].offset, 8),))),
        DENSE,
        "changes output",
    ),
    "a buffer is freed before its last use": ("assign-buffers", afterwards(host.FreeOp, free_at_once), LAYERS, "freed"),
    "a buffer is never freed": ("assign-buffers", afterwards(host.FreeOp, erase), LAYERS, "nothing frees"),
    "an update in place of a tensor that is not copied": (
        "assign-buffers",
        afterwards(host.CopyOp, erase),
        SCATTER,
        "before anything",
    ),
    "kernels that differ in a constant are shared": (
        "outline-kernels",
        afterwards(host.LaunchOp, lambda op: setattr(op, "kernel", op.parent_op().prev_op.symbol)),
        TWO_SUMS,
        "changes output",
    ),
    "live buffers overlap": (
        "plan-arena",
        afterwards(host.AllocOp, lambda op: setattr(op, "offset", op.offset // 2)),
        LAYERS,
        "overlaps",
    ),
    "a missing barrier in a sum": ("distribute", NO_BARRIER, ROW_SUMS, "no barrier between"),
    "a missing barrier in a product": (
        "distribute",
        NO_BARRIER,
        module_of(lambda g, x: dense(g, x, 128), tensor(F32, 128, 64)),
        "no barrier between",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_bug_is_caught_and_blamed(bug, monkeypatch):
    culprit, bugged, module, symptom = BUGS[bug]
    passes = pipeline(GPU if culprit == "distribute" else AVX2)
    kind = next(type(step) for step in passes if step.name == culprit)
    monkeypatch.setattr(checks, "TRIALS", 2)
    # Its cache would hide a bug in ranges, and then hand that on to later tests.
    monkeypatch.setattr(indices, "_fixed_simplification", indices._fixed_simplification.__wrapped__)
    monkeypatch.setattr(checks, "shrink", lambda subject, example: example)
    assert_equivalent(passes, module)
    monkeypatch.setattr(indices, "_are_numbers", lambda extents: False)  # so that no answer is remembered or reused
    monkeypatch.setattr(kind, "apply", lambda *arguments, apply=kind.apply: bugged(apply, *arguments))
    with pytest.raises(AssertionError, match=f"^(after )?the pass '{culprit}'.*{symptom}"):
        assert_equivalent(passes, module)
