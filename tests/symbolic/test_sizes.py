"""Size expressions against brute force: whatever they simplify or prove holds for every value of their symbols."""

import pickle
import random
from itertools import pairwise

import numpy as np
import pytest
from formulas import formula, grid, python_value
from lowerdeck.symbolic import sizes

VALUES = grid(a=14, b=9, c=5)
A, B = sizes.symbol("a"), sizes.symbol("b")


def formulas(seed, count=600, depth=3):
    chance = random.Random(seed)
    return [formula(chance, VALUES, chance.randint(1, depth), "bc") for _ in range(count)]


def test_the_canonical_form_keeps_the_value():
    for size, want in formulas("form", 1500, 4):
        assert np.all(python_value(size, VALUES) == want), size


def test_text_and_pickles_read_back():
    for size, _ in formulas("text"):
        assert sizes.parse(str(size)) == size
        assert pickle.loads(pickle.dumps(size)) == size


def test_substituting_numbers_evaluates():
    chance = random.Random(0)
    for size, want in formulas("numbers"):
        at = chance.randrange(len(VALUES["a"]))
        got = sizes.substitute(size, {name: int(values[at]) for name, values in VALUES.items()})
        assert got == np.broadcast_to(want, VALUES["a"].shape)[at], size


def test_substituting_expressions_composes():
    swapped = {"a": 2 * VALUES["b"] + VALUES["c"], "b": VALUES["a"] // 2, "c": VALUES["c"]}
    for size, _ in formulas("expressions"):
        composed = sizes.substitute(size, {"a": 2 * B + sizes.symbol("c"), "b": A // 2})
        assert np.all(python_value(composed, VALUES) == python_value(size, swapped)), size


def test_what_is_proved_is_true():
    proved = 0
    for size, values in formulas("proofs", 1500):
        least, most = int(np.min(values)), int(np.max(values))
        assert not sizes.at_most(least + 1, size) and not sizes.at_most(size, most - 1), size
        proved += sizes.at_most(least, size) and not isinstance(size, int)
    assert proved > 300


def test_split_multiples_adds_up():
    for size, want in formulas("multiples", 300):
        for divisor in (4, 6, B, 2 * B, B + 1, A * B + 2):
            quotient, rest = sizes.split_multiples(size, divisor)
            assert np.all(python_value(quotient * divisor + rest, VALUES) == want), (size, divisor)


def test_comparisons_and_choices():
    found = formulas("comparisons", 200, 2)
    for (a, left), (b, right) in pairwise(found):
        assert np.all(python_value(sizes.is_equal(a, b), VALUES) == (left == right)), (a, b)
        smaller = sizes.choose(sizes.is_less(a, b), a, b)
        assert np.all(python_value(smaller, VALUES) == np.minimum(left, right)), (a, b)
        assert np.all(python_value(sizes.ceildiv(a, 3), VALUES) == np.ceil(left / 3)), a


@pytest.mark.parametrize(
    ("text", "simplest"),
    [
        ("(4 * a + 2) // 2", "a * 2 + 1"),
        ("a // 2 // 3", "a // 6"),
        ("((a + 1) // 2 + 1) // 2", "(a + 3) // 4"),
        ("(a * b + a) // (b + 1)", "a"),
        ("a % 12 % 4", "a % 4"),
        ("max(a // 2, a)", "a"),
        ("min(a % 4, 3)", "a % 4"),
    ],
)
def test_equal_sizes_are_seen_to_be(text, simplest):
    assert str(sizes.parse(text)) == simplest


@pytest.mark.parametrize("text", ["", "a +", "a / 2", "a ** 2", "1.5", "abs(a)", "min(a)"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        sizes.parse(text)
