"""The strategies give valid, varied modules for every op."""

import random

import lowerdeck
import numpy as np
import pytest
from hypothesis import HealthCheck, find, given, settings
from hypothesis import strategies as st
from lowerdeck import testing
from lowerdeck.dialects import nn, program
from lowerdeck.passes.running import first_defect
from lowerdeck.symbolic import sizes
from lowerdeck.tensors import dtypes
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.oracle import run_interpreted
from lowerdeck.testing.strategies import build_graph, generators_of
from lowerdeck.testing.values import trial_inputs

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def samples(ops, count, max_ops=1):
    return [build_graph(random.Random(seed).randrange, generators_of(ops), max_ops) for seed in range(count)]


def test_every_op_has_a_strategy():
    assert set(GENERATORS) == {kind.name for kind in nn.OPS}


@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_an_ops_graphs_are_valid_hold_it_and_mostly_run(name):
    modules, runs = samples([name], 8), []
    for module in modules:
        assert first_defect(module) is None
        for inputs in trial_inputs(module, 2):
            try:
                runs.append(run_interpreted(module, inputs))
            except lowerdeck.RunError:
                continue
    assert any(op.name == name for module in modules for op in module.walk())
    assert len(runs) > len(modules)


def test_graphs_cover_the_hard_cases():
    modules = samples(None, 250, max_ops=6)
    types = [nn.type_of(x) for module in modules for op in module.walk() for x in op.results]
    assert {kind.dtype for kind in types} >= set(dtypes.NAMES) - dtypes.STORAGE_ONLY
    assert any(kind.dtype in dtypes.STORAGE_ONLY for kind in types)
    assert {kind.rank for kind in types} >= set(range(6))
    found = {size for kind in types for size in kind.shape}
    assert {0, 1, 17, sizes.symbol("n")} <= found
    assert any(isinstance(size, sizes.Expr) and not sizes.symbol_name(size) for size in found)
    ops = [op for module in modules for op in module.walk()]
    assert any(isinstance(op, nn.BinaryOp) and op.lhs.type != op.rhs.type for op in ops)
    floats = [op.array for op in ops if isinstance(op, nn.ConstantOp) and op.array.dtype == dtypes.F32]
    assert any(np.isnan(array).any() for array in floats) and any(np.isinf(array).any() for array in floats)


@settings(SEEDED, max_examples=40)
@given(testing.graphs(["nn.transpose", nn.AddOp], max_ops=3, dtypes=["f64"], open_sizes=False))
def test_graphs_keep_to_their_limits(module):
    ops = [op for op in program.main_function(module).body.block.ops if op.results]
    assert {op.name for op in ops} <= {"nn.transpose", "nn.add", "nn.constant"}
    assert 1 <= sum(op.name != "nn.constant" for op in ops) <= 3
    assert all(op.result.type.dtype == np.float64 and sizes.is_static(op.result.type.shape) for op in ops)


@settings(SEEDED, max_examples=30)
@given(st.data(), testing.graphs())
def test_graphs_print_parse_and_take_their_inputs(data, module):
    assert str(lowerdeck.import_model(str(module).encode())) == str(module)
    model, inputs = lowerdeck.compile(module, "interp"), data.draw(testing.inputs(module))
    try:
        assert len(model.run(inputs)) == len(model.outputs)
    except lowerdeck.RunError:  # but never an InputError
        assert any(op.name != "nn.constant" for op in module.walk())


def test_graphs_shrink_to_one_op():
    def has_conv(module):
        return any(isinstance(op, nn.ConvOp) for op in module.walk())

    smallest = find(testing.graphs(["nn.add", "nn.conv", "nn.transpose"]), has_conv, settings=SEEDED)
    assert [op.name for op in smallest.walk() if op.results and op.name != "nn.constant"] == ["nn.conv"]


def test_tensors():
    assert find(testing.tensors("f32", (2, 3)), lambda x: np.isnan(x).any(), settings=SEEDED).shape == (2, 3)
    assert find(testing.tensors(np.uint64), lambda x: (x == 2**64 - 1).any(), settings=SEEDED).dtype == np.uint64
    assert find(testing.tensors(), lambda x: x.size == 0, settings=SEEDED).ndim == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ops": ["transpose"]}, "did you mean 'nn.transpose'"),
        ({"ops": []}, "at least one op"),
        ({"dtypes": ["complex64"]}, "not an element type"),
        ({"dtypes": ["f33"]}, "not an element type"),
        ({"max_ops": 0}, "positive"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lowerdeck.InputError, match=message):
        testing.graphs(**options)
