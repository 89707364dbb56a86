"""Index arithmetic against brute force, at every point that the loops visit."""

import math
import random

import numpy as np
import pytest
from formulas import formula, grid, python_value
from lowerdeck.symbolic import indices, sizes
from lowerdeck.symbolic.indices import Ranges

I, J, K, N, M = map(sizes.symbol, "ijknm")  # noqa: E741


def spaces(seed, count):
    """Three loops, whose extents may be open or depend on the first, and the values at each of their points."""
    chance, everywhere = random.Random(seed), grid(i=8, j=8, k=6, n=7, m=4)
    for _ in range(count):
        extents = [chance.choice(options) for options in ([2, 3, 8, N], [2, 3, 4, 6, N + 1, I + 1], [1, 2, 3, 4, M])]
        runs = np.all([everywhere[name] < python_value(extent, everywhere) for name, extent in zip("ijk", extents)], 0)
        yield chance, Ranges(zip((I, J, K), extents)), {name: values[runs] for name, values in everywhere.items()}


def indices_in(seed, count=60):
    for chance, ranges, values in spaces(seed, count):
        for _ in range(25):
            yield ranges, values, *formula(chance, values, chance.randint(1, 3), "nm")


def test_evaluate():
    for _, values, size, want in indices_in("evaluate", 20):
        assert np.all(indices.evaluate(size, values) == want), size


def test_simplifying_keeps_the_value():
    changed = 0
    for ranges, values, size, want in indices_in("simplify"):
        simpler = ranges.simplify(size)
        assert np.all(python_value(simpler, values) == want), (size, simpler, ranges.extents)
        changed += simpler != size
    assert changed > 100


def test_bounds_hold():
    bounded = 0
    for ranges, values, size, want in indices_in("bounds"):
        if (found := ranges.bounds(size)) is not None:
            assert sizes.symbols_of(found) <= {"n", "m"}
            low, high = (python_value(bound, values) for bound in found)
            assert np.all((low <= want) & (want <= high)), (size, found, ranges.extents)
            bounded += 1
    assert bounded > 1000


def test_a_stride_that_may_be_negative_is_not_taken_for_positive():
    step = N - sizes.minimum(M - 3, 0)  # from n to n + 3
    assert not Ranges([(I, 2)]).at_most(I * step, N)


def test_a_stride_is_the_same_everywhere():
    known = 0
    for _, values, size, want in indices_in("stride", 30):
        if (step := indices.stride(size, J)) is not None:
            moved = python_value(size, values | {"j": values["j"] + 1})
            assert np.all(moved - want == python_value(step, values)), size
            known += step != 0
    assert known > 30


def shapes_of(chance, factors):
    """The factors in some order, with neighbours multiplied and a few ones among them."""
    shape = []
    for factor in chance.sample(factors, len(factors)) if chance.random() < 0.5 else factors:
        shape += [shape.pop() * factor] if shape and chance.random() < 0.4 else [factor]
        shape += [1] * (chance.random() < 0.15)
    return tuple(shape)


def test_regroup_finds_the_element_that_a_reshape_moves_there():
    chance = random.Random(0)
    for _ in range(400):
        factors = [chance.choice([2, 2, 3, 4, 5, N, M + 1]) for _ in range(chance.randint(1, 4))]
        old, new = shapes_of(chance, factors), shapes_of(chance, factors)
        axes = [(sizes.symbol(f"i{axis}"), size) for axis, size in enumerate(old)]
        index = Ranges(axes).regroup([variable for variable, _ in axes], old, new)
        for open_sizes in ({"n": 1, "m": 2}, {"n": 6, "m": 0}):
            old_shape, new_shape = sizes.substitute((old, new), open_sizes)
            values = grid(**{str(variable): size for (variable, _), size in zip(axes, old_shape)}) | open_sizes
            for got, want in zip(index, np.unravel_index(range(math.prod(old_shape)), new_shape), strict=True):
                assert np.all(python_value(got, values) == want), (old, new)


@pytest.mark.parametrize(
    ("text", "simplest"),
    [
        ("(i * 4 + j) // 4", "i"),
        ("(i * 4 + j) % 8", "(i % 2) * 4 + j"),
        ("(i * n + k) // n", "i"),
        ("i // 3 * 3 + i % 3", "i"),
        ("min(j, 3) + max(k - n, 0)", "j"),
    ],
)
def test_divisions_that_the_ranges_make_needless_go(text, simplest):
    assert str(Ranges([(I, 100), (J, 4), (K, N)]).simplify(sizes.parse(text))) == simplest
