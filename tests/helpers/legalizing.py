"""Builds small `nn` modules, and runs them before `legalize`, after it, and on the compiled targets."""

import lowerdeck
import numpy as np
from hypothesis import HealthCheck, settings
from lowerdeck.dialects import nn, program
from lowerdeck.dialects.attributes import ShapedType, TensorType
from lowerdeck.passes.pipeline import phase_passes
from lowerdeck.passes.running import first_defect
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.interface import Port
from xdsl.builder import Builder
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint

import targets

# "legalized" is the interpreter on what `legalize` leaves.
ENGINES = ["legalized", *targets.TARGETS]
INTERPRETED = ("legalized", "interp")


def examples(engine, interpreted, compiled):
    """Hypothesis settings. Compiling takes far longer than interpreting."""
    count = interpreted if engine in INTERPRETED else targets.affordable(engine, compiled)
    return settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def tensor(dtype, *shape):
    """A string is an open size."""
    return TensorType.of(dtype, [sizes.parse(size) if isinstance(size, str) else size for size in shape])


def sequence(dtype, *shape):
    return nn.SequenceType.of(dtype, tensor(dtype, *shape).shape)


def module_of(build, *types: ShapedType):
    """`build` takes the graph and the inputs, and gives the outputs. Its ops come from the node 'subject'."""
    block = Block(arg_types=types)
    graph = nn.Graph(Builder(InsertPoint.at_end(block)), set(sizes.symbols_of([kind.shape for kind in types])))
    graph.at_node("subject")
    results = build(graph, *map(graph.wrap, block.args))
    results = [value.ssa for value in (results if isinstance(results, list | tuple) else [results])]

    def ports(stem, values):
        forms = ["tensor" if isinstance(value.type, TensorType) else "sequence" for value in values]
        return [Port(f"{stem}{i}", form) for i, form in enumerate(forms)]

    return program.build_module(block, results, ports("x", block.args), ports("y", results))


def legalized(source):
    """A copy of the model after `legalize`, verified after each pass."""
    module = lowerdeck.import_model(source)
    for step in phase_passes("legalize"):
        step.apply(None, module)
        assert first_defect(module) is None, f"after {step.name}: {first_defect(module)}"
    return module


def compile_on(engine, source):
    if engine == "legalized":
        return lowerdeck.compile(legalized(source), target="interp")
    return lowerdeck.compile(source, target=engine)


def assert_same(got, want, tolerance=0.0):
    """Arrays, or lists of them, with the same types and shapes."""
    if isinstance(want, list | tuple):
        assert isinstance(got, list | tuple) and len(got) == len(want)
        for a, b in zip(got, want):
            assert_same(a, b, tolerance)
        return
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=tolerance, atol=tolerance)
