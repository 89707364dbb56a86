"""Short integer reductions. LLVM has instructions of its own for many, and has chosen them wrongly."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowering import RUNNABLE_CPUS

LENGTHS = (2, 3, 4, 7, 8, 12, 16, 24, 32, 64)
TERMS = {"product": lambda a, b: a * b, "distance": lambda a, b: abs(a - b), "first": lambda a, b: a}
CPUS = [name for name in RUNNABLE_CPUS if name in ("host", "x86-64", "x86-64-v3", "alderlake", "cascadelake")]
MACHINES = [*({"cpu": name} for name in CPUS), {"target": "opencl"}]


def whole_range(dtype, length, seed=0):
    kind = np.iinfo(dtype)
    return np.random.default_rng([length, seed]).integers(kind.min, kind.max, length, dtype, endpoint=True)


@pytest.mark.parametrize("machine", MACHINES, ids=str)
@pytest.mark.parametrize(
    ("term", "types"),
    [
        *(("product", types) for types in [("u1", "i1"), ("i1", "u1"), ("u1", "u1"), ("i1", "i1"), ("i2", "i2")]),
        *((term, (dtype, dtype)) for term in ("distance", "first") for dtype in ("u1", "i1")),
    ],
    ids=str,
)
def test_widened_sums(machine, term, types):
    arrays = [whole_range(dtype, length, seed) for length in LENGTHS for seed, dtype in enumerate(types)]
    terms = lambda values: map(TERMS[term], values[::2], values[1::2])
    build = lambda g, *xs: [y.reduce("add", [0]) for y in terms([x.cast("i4") for x in xs])]
    got = lowerdeck.compile(module_of(build, *(tensor(x.dtype, len(x)) for x in arrays)), **machine)(*arrays)
    assert [y.item() for y in got] == [y.sum(dtype="i4") for y in terms([x.astype("i4") for x in arrays])]


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_a_quantised_layer_with_one_output(machine):
    arrays, weights = ([whole_range("i1", length, seed) for length in LENGTHS] for seed in (0, 1))

    def build(g, *xs):
        rows = [(x.cast("i2") + 31).reshape([1, x.shape[0]]) for x in xs]
        columns = [g.constant(w[:, None].astype("i2")) for w in weights]
        return [x.apply(nn.MatmulOp, w, accumulator=np.dtype("i4")) for x, w in zip(rows, columns)]

    got = lowerdeck.compile(module_of(build, *(tensor("i1", length) for length in LENGTHS)), **machine)(*arrays)
    assert [y.item() for y in got] == [(x.astype("i4") + 31) @ w for x, w in zip(arrays, weights)]


@pytest.mark.parametrize("machine", MACHINES, ids=str)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u8"])
def test_every_kind(machine, dtype):
    functions = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
    arrays = [whole_range(dtype, length) | 1 for length in LENGTHS]  # odd, or a long product would be zero
    build = lambda g, *xs: [x.reduce(kind, [0]) for x in xs for kind in functions]
    got = lowerdeck.compile(module_of(build, *(tensor(dtype, len(x)) for x in arrays)), **machine)(*arrays)
    assert [x.item() for x in got] == [f.reduce(x, dtype=dtype).item() for x in arrays for f in functions.values()]
