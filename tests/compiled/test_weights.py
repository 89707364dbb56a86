"""A compiled model holds each weight once."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.machines.cpus import NAMED_CPUS
from lowerdeck.machines.gpus import PROFILES
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32, I16, I32, I64, U8
from lowering import RUNNABLE_CPUS, after, compiled_for, random_array


def held_bytes(cpu, module):
    scheduled = after(pipeline(SetTarget("cpu", cpu, 2)), module)
    return sum({op.data.data: op.array.nbytes for op in scheduled.walk() if isinstance(op, nn.ConstantOp)}.values())


def tied_embedding(table, length, axis):
    def build(g, tokens):
        rows = g.constant(table.T.copy() if axis else table).gather(tokens, axis=axis)
        return [(rows.transpose([1, 0]) if axis else rows).maximum(0) @ g.constant(table.T.copy())]

    return module_of(build, tensor(I64, length))


@pytest.mark.parametrize("cpu", RUNNABLE_CPUS)
@pytest.mark.parametrize(("words", "length", "axis"), [(1031, "n", 0), (1024, 9, 0), (1031, 1, 1)])
def test_a_tied_embedding(cpu, words, length, axis):
    table = random_array(F32, words, 40)
    module = tied_embedding(table, length, axis)
    assert held_bytes(cpu, module) < 1.1 * table.nbytes
    model, count = compiled_for(cpu, 2, module), words if length == "n" else length
    for first in (0, words // 2, words - count):
        tokens = (first + np.arange(count)) % words
        np.testing.assert_allclose(model(tokens), np.maximum(table[tokens], 0) @ table.T, atol=1e-4)


@pytest.mark.parametrize("profile", sorted(PROFILES))
@pytest.mark.parametrize(("length", "axis"), [("n", 0), (9, 1)])
def test_a_tied_embedding_on_a_device(profile, length, axis):
    table = random_array(F32, 1031, 40)
    model = lowerdeck.compile(tied_embedding(table, length, axis), "opencl", device_profile=profile)
    assert model.executable.program.weights.nbytes < 1.1 * table.nbytes
    tokens = 1030 - np.arange(1031 if length == "n" else length)
    np.testing.assert_allclose(model(tokens), np.maximum(table[tokens], 0) @ table.T, atol=1e-4)


def test_a_table_that_only_starts_like_the_weights_is_kept():
    table = random_array(F32, 1024, 40)
    weights = table.T.copy()
    weights[-1, -1] += 1
    module = module_of(lambda g, x: [g.constant(table).gather(x, axis=0) @ g.constant(weights)], tensor(I64, 2))
    tokens = np.array([0, 1023])
    np.testing.assert_allclose(compiled_for("host", 1, module)(tokens), table[tokens] @ weights, atol=1e-4)


@pytest.mark.parametrize("cpu", [name for name, cpu in NAMED_CPUS.items() if cpu.byte_dot is not None])
def test_uint8_weights_take_a_byte_each(cpu):
    weights = random_array(U8, 128, 256).astype(I16) - 31
    build = lambda g, x: [(x.cast(I16) - 7).apply(nn.MatmulOp, g.constant(weights), accumulator=I32)]
    assert held_bytes(cpu, module_of(build, tensor(U8, 12, 128))) < 1.1 * weights.size


@pytest.mark.parametrize("cpu", RUNNABLE_CPUS)
def test_products_of_different_sizes_share_their_weights(cpu):
    weights, counts = random_array(F32, 96, 384), (1, 7, 30, 128)
    module = module_of(lambda g, *xs: [x @ g.constant(weights) for x in xs], *(tensor(F32, n, 96) for n in counts))
    assert held_bytes(cpu, module) == weights.nbytes
    inputs = [random_array(F32, n, 96) for n in counts]
    for x, got in zip(inputs, compiled_for(cpu, 2, module)(*inputs), strict=True):
        np.testing.assert_allclose(got, x @ weights, atol=1e-4)
