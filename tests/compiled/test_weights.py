"""A compiled model holds each weight once."""

import random

import lowerdeck
import numpy as np
import onnx
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.machines.cpus import NAMED_CPUS
from lowerdeck.machines.gpus import PROFILES
from lowerdeck.passes.kernels.packing import Packed
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F32, I16, I32, I64, U8
from lowering import RUNNABLE_CPUS, after, compiled_for, random_array

from targets import TARGETS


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


@pytest.mark.parametrize(("width", "is_tied"), [(96, True), (1601, True), (97, False)])
def test_a_tied_embedding_whose_product_pairs_its_terms(width, is_tied):
    """Its rows come back bit for bit from weights that are scaled, in thirds, and for the widest in two kernels."""
    table = random_array(F32, 1500, width) * np.exp2(np.arange(1500) % 9 - 4, dtype=F32)[:, None]
    weights, tokens = table.T.copy(), np.arange(-700, 1500, 17)
    weights[-1, -1] += not is_tied

    def build(g, ids):
        rows = g.constant(table).gather(ids)
        return [rows, rows.apply(nn.MatmulOp, g.constant(weights), strategy="winograd_dot")]

    module = module_of(build, tensor(I64, "n"))
    assert (held_bytes("host", module) < 1.1 * table.nbytes) == is_tied
    rows, product = compiled_for("host", 2, module)(tokens)
    np.testing.assert_array_equal(rows, table[tokens])
    np.testing.assert_allclose(product, want := np.float64(rows) @ weights, atol=1e-5 * np.abs(want).max())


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


@pytest.mark.parametrize("target", TARGETS)
def test_a_model_does_not_depend_on_its_file_once_it_is_compiled(target, tmp_path):
    weights, table = random_array(F32, 1024, 2100), random_array(F32, 2100)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> m (float[3, 1024] x) => (float[3, 2100] y, float[2100] z) '
        "{ y = MatMul(x, w) z = Identity(t) }"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights, table), "wt"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    compiled = lowerdeck.compile(path, target)
    with open(tmp_path / "m.data", "r+b") as file:
        file.write(bytes(weights.nbytes + table.nbytes))
    y, z = compiled(x := random_array(F32, 3, 1024))
    np.testing.assert_allclose(y, x @ weights, atol=1e-3)
    np.testing.assert_array_equal(z, table)


@pytest.mark.parametrize("seed", range(40))
def test_packed_weights_are_the_elements_at_their_offsets(seed):
    chance = random.Random(seed)
    source = random_array(F32, 48, 70) if seed % 2 else random_array(F32, 70, 48).T
    extents = [chance.choice([1, 2, 5, 7]), chance.choice([3, 35, 48]), chance.choice([4, 16, 35])]
    padded = [extent + chance.choice([0, 0, 3]) for extent in extents]
    formula = chance.choice(
        [
            lambda a, b, c, least: b * 70 + a * 5 + c,
            lambda a, b, c, least: b * 70 + least(a * 16, 54) + c,
            lambda a, b, c, least: (b // 2) * 70 + c * 2 + b % 2,
            lambda a, b, c, least: 3359 - c * 70 - b,
        ]
    )
    names = [sizes.symbol(name) for name in "abc"]
    packed = Packed(source, formula(*names, sizes.minimum), list(zip(names, extents)), padded)
    want = np.zeros(padded, F32)
    offsets = np.broadcast_to(formula(*np.indices(extents), np.minimum), extents)
    want[tuple(map(slice, extents))] = source.reshape(-1).take(offsets, mode="clip")
    np.testing.assert_array_equal(packed.elements(7), want.reshape(-1)[::7])
    np.testing.assert_array_equal(packed.array, want)
