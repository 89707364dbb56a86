"""A product whose reduction is cut into blocks gives numpy's result, and holds its weights once."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import loop, nn
from lowerdeck.machines.cpus import cpu_for
from lowerdeck.passes.loops.long_sums import even_blocks
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.precision import allow_bfloat16
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import BF16, F16, F32, F64, I8, I16, I32, I64, U8
from lowering import RUNNABLE_CPUS, after, compiled_for, random_array

CPUS = [name for name in ("host", "x86-64", "x86-64-v3", "cortex-a76") if name in RUNNABLE_CPUS]


def long_for(cpu, dtype):
    """An odd number of terms, which take three blocks."""
    return cpu_for(cpu).longest_column_bytes // np.dtype(dtype).itemsize + 77


def blocks_in(cpu, module):
    lowered = after(pipeline(SetTarget("cpu", cpu), until="loops"), module)
    return sum(isinstance(op, loop.ContractOp) for op in lowered.walk())


def assert_sums(got, x, weights):
    x, weights = x.astype(F64), weights.astype(F64)
    assert got.shape == (x @ weights).shape
    assert (np.abs(got - x @ weights) <= 8 * np.finfo(got.dtype).eps * (np.abs(x) @ np.abs(weights))).all()


@pytest.mark.parametrize(("terms", "most", "alignment"), [(1, 520, 1), (1041, 520, 1), (4173, 2048, 64)])
def test_blocks_take_each_term_once(terms, most, alignment):
    blocks = even_blocks(terms, most, alignment)
    assert [start + at for start, count in blocks for at in range(count)] == list(range(terms))
    assert all(start % alignment == 0 and count < most + alignment for start, count in blocks)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("dtype", "stored"), [(F32, F32), (F64, F64), (F32, F16)])
def test_floats_with_an_open_number_of_rows(cpu, dtype, stored):
    weights, bias = random_array(stored, terms := long_for(cpu, stored), 37), random_array(dtype, 37)
    build = lambda g, x: [y := x @ g.constant(weights).cast(dtype), (y + g.constant(bias)).maximum(0)]
    model = compiled_for(cpu, 2, module := module_of(build, tensor(dtype, "n", terms)))
    assert blocks_in(cpu, module) >= 3
    for rows in (0, 1, 23):
        product, layer = model(x := random_array(dtype, rows, terms, seed=1))
        assert_sums(product, x, weights)
        np.testing.assert_array_equal(layer, np.maximum(product + bias, 0))


@pytest.mark.parametrize("cpu", CPUS)
def test_operands_that_are_computed_and_broadcast(cpu):
    shapes = (2, 1, 9, terms := long_for(cpu, F32)), (3, terms, 21)
    module = module_of(lambda g, a, b: a @ b, *(tensor(F32, *shape) for shape in shapes))
    assert blocks_in(cpu, module) == 3
    assert_sums(compiled_for(cpu, 2, module)(*(operands := [random_array(F32, *shape) for shape in shapes])), *operands)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("lift", "has_row_zeros"), [(0, False), (50, False), (-23, True)])
def test_zero_points_are_made_up_for_once(cpu, lift, has_row_zeros):
    weights = random_array(I8, terms := long_for(cpu, I8), 19).astype(I16) + lift

    def build(g, x):
        zero = x.slice(1, 0, 1).cast(I16) if has_row_zeros else 131
        return (x.cast(I16) - zero).apply(nn.MatmulOp, g.constant(weights), accumulator=I32)

    model, x = compiled_for(cpu, 2, module := module_of(build, tensor(U8, 20, terms))), random_array(U8, 20, terms)
    assert blocks_in(cpu, module) >= 3
    np.testing.assert_array_equal(model(x), (x.astype(I64) - (x[:, :1] if has_row_zeros else 131)) @ weights)


def test_bfloat16():
    weights, x = random_array(F32, terms := long_for("host", BF16), 40), random_array(F32, 20, terms)
    weights, x = (array.astype(BF16).astype(F32) for array in (weights, x))
    allow_bfloat16(module := module_of(lambda g, x: x @ g.constant(weights), tensor(F32, 20, terms)), "it")
    model = lowerdeck.compile(after(pipeline(SetTarget("cpu")), module))
    assert blocks_in("host", module) >= 3
    assert_sums(model(x), x, weights)


def test_a_few_rows_keep_one_kernel():
    weights = random_array(F32, terms := long_for("host", F32), 40)
    assert blocks_in("host", module_of(lambda g, x: x @ g.constant(weights), tensor(F32, 4, terms))) == 1


@pytest.mark.parametrize("other", ["a few rows", "a lookup"])
def test_weights_with_another_reader_are_held_once(other):
    weights, x = random_array(F32, terms := long_for("host", F32), 64), random_array(F32, 20, terms)

    def build(g, x, ids):
        matrix = g.constant(weights)
        return [
            g.constant(weights.T.copy()).gather(ids) if other == "a lookup" else x.slice(0, 0, 2) @ matrix,
            x @ matrix,
        ]

    model = compiled_for("host", 2, module_of(build, tensor(F32, 20, terms), tensor(I64, 1)))
    assert model.executable.program.weights.nbytes < 1.1 * weights.nbytes
    assert_sums(model(x, np.array([5]))[1], x, weights)
