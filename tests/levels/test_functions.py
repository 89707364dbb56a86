"""`expand-functions`: each function keeps its results on arguments from anywhere in its type's range."""

import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import simd
from lowerdeck.passes import cpu
from lowerdeck.passes.kernels import approximations, doubles
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32, F64, unsigned_like
from lowerdeck.testing.counterexamples import find
from lowerdeck.testing.subjects import Rewriting
from pass_checks import up_to

EACH = 400
SPECIAL = [0, 0.5, 1, 2, 3, 2**24, 2**53, np.inf, np.nan]
CASES = [
    (SetTarget("cpu", "x86-64-v3"), F32, [*approximations.FUNCTIONS, *approximations.OF_TWO]),
    (SetTarget("cuda", profile="sm_80"), F64, list(doubles.FUNCTIONS)),
]


def arguments(random, dtype):
    """Any bits, each magnitude that is usual, whole numbers, and the neighbours of 1 and of multiples of π / 2."""
    limits, bits = np.finfo(dtype), unsigned_like(dtype)
    near = lambda x: x * (1 + random.choice([-1, 1], EACH) * 2.0 ** random.uniform(-limits.nmant, -1, EACH))
    special = [*SPECIAL, limits.max, limits.tiny, limits.smallest_subnormal]
    kinds = [
        random.integers(0, np.iinfo(bits).max, EACH, bits).view(dtype),
        2.0 ** random.uniform(-30, 12, EACH),
        *(random.uniform(0, most, EACH) for most in (1, 8, 1.1 * np.log(limits.max))),
        random.integers(0, 12, EACH),
        near(1),
        near(random.integers(1, 50, EACH) * np.pi / 2),
        random.uniform(0, 4, EACH) * limits.tiny,
        random.choice(special, 4 * EACH),
    ]
    values = np.concatenate([kind.astype(dtype) for kind in kinds])
    return np.where(random.random(len(values)) < 0.5, values, -values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("target", "dtype", "function"),
    [(target, dtype, function) for target, dtype, functions in CASES for function in functions],
    ids=lambda value: getattr(value, "kind", None) if isinstance(value, SetTarget) else str(value),
)
def test_functions_keep_results(target, dtype, function):
    kind, random = simd.COMPUTE[function].MEANING, np.random.default_rng(0)
    count = len(kind.get_irdl_definition().operands)
    arrays = [arguments(random, dtype), random.permutation(arguments(random, dtype))][:count]
    module = module_of(lambda g, *operands: g.build(kind, *operands), *(tensor(dtype, len(x)) for x in arrays))
    subject = Rewriting(up_to(pipeline(target), cpu.ExpandFunctions()))
    example = find(subject, module, [{f"x{at}": x for at, x in enumerate(arrays)}])
    assert example is None, subject.explain(example)
