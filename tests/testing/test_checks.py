"""The checks pass what is right, fail what is wrong, and say so briefly."""

import lowerdeck
import numpy as np
import pytest
from hypothesis import strategies as st
from legalizing import module_of, tensor
from lowerdeck.dialects import loop
from lowerdeck.extensions import full_context
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.rewriting import Graph, RewritePattern, nn, replace
from lowerdeck.testing import assert_equivalent, check_pipeline, check_rewrite, graphs
from lowerdeck.testing.oracle import first_difference, run_interpreted

F32 = np.float32


def pattern(kind, rewrite, name="Attempt"):
    """`rewrite` takes the op and its operands, and gives the new value or None."""

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, kind):
            value = rewrite(op, *map(Graph.before(op, rewriter).wrap, op.operands))
            if value is not None:
                replace(op, rewriter, value)

    return type(name, (RewritePattern,), {"match_and_rewrite": match_and_rewrite})()


def merge_transposes(compose):
    def rewrite(op, x):
        inner = x.ssa.owner
        return (
            x.graph.wrap(inner.input).transpose(compose(inner.perm, op.perm)) if inner.__class__ is type(op) else None
        )

    return pattern(nn.TransposeOp, rewrite)


def failure(check, *arguments, **options):
    with pytest.raises(AssertionError) as raised:
        check(*arguments, **options)
    return str(raised.value)


def test_a_right_pattern_passes():
    check_rewrite(merge_transposes(lambda p, q: [p[i] for i in q]), graphs(["nn.transpose"]), examples=50)


def test_a_wrong_pattern_gets_a_tiny_counterexample():
    text = failure(check_rewrite, merge_transposes(lambda p, q: [q[i] for i in p]), graphs(["nn.transpose", "nn.exp"]))
    before = text[: text.index("IR after")]
    assert text.startswith("the pass 'attempt' changes output 0")
    assert before.count("nn.transpose") == 2 and "nn.exp" not in before
    assert all(title in text for title in ("input 'x0':", "expected:", "got:"))
    assert len(text.splitlines()) < 45


def test_a_pattern_that_never_fires_fails():
    assert "never fired" in failure(check_rewrite, pattern(nn.ExpOp, lambda op, x: x), graphs(["nn.neg"]), examples=5)


def test_a_large_module_is_cut_down_and_left_unchanged():
    def long_chain(graph, x):
        for step in range(60):
            x = abs(x - 1) if step == 31 else -(x + 1)
        return x, -x

    module = module_of(long_chain, tensor(F32, "n", 3))
    text = str(module)
    message = failure(assert_equivalent, pattern(nn.AbsOp, lambda op, x: x), module)
    assert "nn.abs" in message and "nn.neg" not in message and "float32[1, 3]" in message
    assert str(module) == text


@pytest.mark.parametrize(
    ("build", "kind", "rewrite"),
    [
        (lambda graph, x: x - x, nn.SubOp, lambda op, a, b: a.graph.full(a.shape, 0, F32)),  # not for NaN
        (lambda graph, x: x.apply(nn.RoundOp), nn.RoundOp, lambda op, x: (x + 0.5).apply(nn.FloorOp)),  # nor for ties
        (lambda graph, x: x.apply(nn.ExpOp), nn.ExpOp, lambda op, x: x.apply(nn.Expm1Op) + 1.0001),
        (lambda graph, x: x.reduce("max", [0]), nn.ReduceOp, lambda op, x: x.slice(0, 0, 1)),
    ],
)
def test_small_and_rare_differences_are_found(build, kind, rewrite):
    assert "changes output 0" in failure(assert_equivalent, pattern(kind, rewrite), module_of(build, tensor(F32, 40)))


def test_rounding_is_no_difference_even_where_it_is_magnified():
    def reciprocal(op, a, b):
        return a * (1 / 49)

    module = module_of(lambda graph, x: (x.apply(nn.SqrtOp) / 49).apply(nn.FloorOp), tensor(F32, 2))
    near_whole = np.nextafter(np.array([49.0, 147.0], F32) ** 2, 0)
    assert_equivalent(pattern(nn.DivOp, reciprocal), module, inputs={"x0": near_whole})

    def distribute(op, a, b):
        return None if a.ssa.owner.__class__ is not nn.AddOp else sum(a.graph.wrap(x) * b for x in a.ssa.owner.operands)

    cancelling = module_of(lambda graph, x, y: (x + y) * 0.1, tensor(F32, 500), tensor(F32, 500))
    assert_equivalent(pattern(nn.MulOp, distribute), cancelling)


@pytest.mark.parametrize("phase", ["import", "loops"])
def test_a_long_sum_may_be_taken_in_any_order_but_must_have_every_term(phase):
    x = np.full(2000, 0.1, F32)  # each addition in a row then rounds the same way
    module = module_of(lambda graph, x: x.reduce("add", [0]), tensor(F32, x.size))
    for step in pipeline(SetTarget(), until=phase):
        step.apply(full_context(), module)
    want, partial_sums = run_interpreted(module, {"x0": x}), np.cumsum(x, dtype=F32)
    assert abs(partial_sums[-1] / want[0] - 1) > 100 * np.finfo(F32).eps
    assert first_difference(module, {"x0": x}, want, [partial_sums[-1:]]) is None
    assert first_difference(module, {"x0": x}, want, [want[0] - x[0]])


def test_equal_terms_may_all_round_the_same_way():
    x = np.full(10125, -0.15182723, F32)
    module = module_of(lambda graph, x: x.reduce("add", [0]), tensor(F32, x.size))
    want = run_interpreted(module, {"x0": x})
    assert first_difference(module, {"x0": x}, want, [np.cumsum(x, dtype=F32)[-1:]]) is None
    assert first_difference(module, {"x0": x}, want, [want[0] - 16 * x[0]])


def test_an_average_may_overflow_only_where_its_sum_does():
    module = module_of(lambda graph, x: x.apply(nn.PoolOp, kind="average", window=None), tensor(F32, 1, 4, 1))
    for term, is_excused in (1e38, True), (1e37, False):
        inputs, got = {"x0": np.full((1, 4, 1), term, F32)}, [np.full((1, 1, 1), np.inf, F32)]
        assert (first_difference(module, inputs, run_interpreted(module, inputs), got) is None) == is_excused


def test_a_normalisation_may_round_its_mean():
    x = np.array([1000.5, 1000.25, 1000.25], F32)
    module = module_of(lambda graph, x: x.apply(nn.NormalizeOp, axes=[0], epsilon=1e-12), tensor(F32, 3))
    want, in_float32 = run_interpreted(module, {"x0": x}), (x - x.mean()) / x.std()
    assert abs(in_float32[0] - 2**0.5) > 1e-4
    assert first_difference(module, {"x0": x}, want, [in_float32]) is None
    assert first_difference(module, {"x0": x}, want, [(x - x.mean()) / x.std(ddof=1)])


def test_only_at_a_pole_can_a_result_be_anything():
    module = module_of(lambda graph, x: x.reduce("add", [0]).apply(nn.TanOp), tensor(F32, 2))
    for angle, is_excused in (np.pi / 2 - 1e-4, True), (1.55, False):
        inputs, got = {"x0": np.array([1000, angle - 1000], F32)}, [np.array([-1e7], F32)]
        assert (first_difference(module, inputs, run_interpreted(module, inputs), got) is None) == is_excused


def test_an_infinite_value_whose_weight_underflows_may_give_nan_or_infinity():
    """Also after a cast, which makes 0 of the one and saturates the other. With finite values, that is wrong."""
    bounds = lambda graph: [graph.constant([[end]], np.int64) for end in (0, 2)]
    build = lambda graph, *qkv: graph.build(nn.AttentionOp, *qkv, *bounds(graph)).cast(np.dtype(np.int16))
    module = module_of(build, tensor(F32, 1, 1, 1, 1), *[tensor(F32, 1, 1, 2, 1)] * 2)
    for value, is_excused in (np.inf, True), (1, False):
        arrays = [np.array(row, F32).reshape(1, 1, -1, 1) for row in ([1], [0, -200], [0, value])]
        inputs, got = dict(zip(["x0", "x1", "x2"], arrays)), [np.full((1, 1, 1, 1), 32767, np.int16)]
        assert (first_difference(module, inputs, run_interpreted(module, inputs), got) is None) == is_excused


def test_a_plain_sum_of_a_few_repeated_terms_is_right_but_not_without_one():
    module = module_of(lambda graph, x: x.reduce("add", [0, 2]), tensor(F32, 1100, 17, 3))
    terms = np.array([2.06799, 0.4417531, 0.2971642], F32) * (1 + np.arange(17, dtype=F32)[:, None] / 64)
    inputs, running = {"x0": np.tile(terms, (1100, 1, 1))}, np.tile(terms, 1100).cumsum(1)
    for last, is_right in (-1, True), (-4, False):
        got = [running[:, last].reshape(1, 17, 1)]
        assert (first_difference(module, inputs, run_interpreted(module, inputs), got) is None) == is_right


def test_any_bits_of_a_nan_are_right():
    module = module_of(
        lambda graph, x: (x + 1).bitcast(np.dtype(np.int32)).apply(nn.ModOp, graph.constant(3, np.int32)),
        tensor(F32, 2),
    )
    inputs = {"x0": np.array([np.nan, 1], F32)}
    for remainder in range(3):
        got = [np.array([remainder, 0x40000000 % 3], np.int32)]
        assert first_difference(module, inputs, run_interpreted(module, inputs), got) is None


def test_a_pattern_that_raises_is_reported_with_its_ir():
    def broken(op, x):
        raise KeyError("oops")

    text = failure(assert_equivalent, pattern(nn.NegOp, broken), module_of(lambda g, x: abs(-x), tensor(F32, 2)))
    assert text.startswith("the pass 'attempt' failed at node 'subject': KeyError") and "nn.abs" not in text


def test_a_new_fault_is_a_failure():
    module = module_of(lambda graph, x: -x, tensor(np.int32, 20))
    assert "divided by zero" in failure(assert_equivalent, pattern(nn.NegOp, lambda op, x: 0 - x + 0 / x), module)


def test_a_module_that_always_faults_is_not_a_pass():
    module = module_of(lambda graph, x: x / 0, tensor(np.int32, 2))
    with pytest.raises(lowerdeck.InputError, match=r"ran on none of the inputs.*divided by zero"):
        assert_equivalent("cse", module)


def test_the_first_wrong_pass_of_a_pipeline_is_blamed():
    module = module_of(lambda graph, x: abs(x).apply(nn.TanhOp), tensor(F32, 8))
    first, second = pattern(nn.AbsOp, lambda op, x: x, "First"), pattern(nn.TanhOp, lambda op, x: x, "Second")
    text = failure(check_pipeline, module, "interp", passes={"legalize": [first], "optimize": [second]})
    assert text.startswith(("the pass 'first' changes", "the pass 'second' changes"))
    assert ("nn.abs" in text) == ("'first'" in text)  # whichever half of the model was kept


@pytest.mark.parametrize("source", [module_of(lambda graph, x: -x, tensor(F32, 2)), graphs(["nn.neg"], max_ops=1)])
@pytest.mark.parametrize("place", [lambda passes: ["legalize", *passes], lambda passes: {"optimize": passes}])
def test_a_pass_that_never_fires_fails_a_pipeline_unless_that_is_allowed(source, place):
    busy, idle = pattern(nn.NegOp, lambda op, x: 0 - x, "Busy"), pattern(nn.ExpOp, lambda op, x: x, "Idle")
    for passes, name in (([idle], "idle"), ([busy, idle], "idle"), (["cse"], "cse")):
        check = lambda **options: check_pipeline(source, "interp", passes=place(passes), examples=2, **options)  # noqa: B023
        assert failure(check).startswith(f"'{name}' never fired")
        assert check(allow_unfired=True).compared >= 2


class ReadFarAway(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, loop.ReadOp) and op.index and "1000000000000" not in str(op.index):
            op.index = (*op.index[:-1], op.index[-1] * 10**12)
            rewriter.notify_op_modified(op)


def test_a_read_far_outside_a_tensor_is_blamed_and_kills_nothing():
    module = module_of(lambda graph, x: -x, tensor(F32, "n"))
    text = failure(check_pipeline, module, "cpu", passes={"loops": [ReadFarAway()]})
    assert text.startswith("after the pass 'read-far-away', the IR is unsound")


def on_the_edge_of_a_fault(count):
    """exp(0) is 1, but may be a little less in a right implementation. Then the divisor is 0."""
    build = lambda graph, x, y: [abs(y), 1 / (x * 0).apply(nn.ExpOp).cast(np.int32)]
    return module_of(build, tensor(F32, count), tensor(F32, 9))


def test_a_fault_in_a_disturbed_run_excuses_nothing():
    wrong = pattern(nn.AbsOp, lambda op, x: x)
    assert "changes output 0" in failure(assert_equivalent, wrong, on_the_edge_of_a_fault(1))
    module = on_the_edge_of_a_fault(40)  # of so many, one is always too small
    assert "too many sets of inputs cannot be judged" in failure(assert_equivalent, wrong, module)
    assert "0 that fault unchanged, 1 that cannot be judged" in failure(check_rewrite, wrong, st.just(module))


def test_a_few_examples_that_cannot_be_judged_are_only_counted():
    inputs = [{"x0": np.zeros(40, F32), "x1": np.full(9, y, F32)} for y in (-1, 1, 2, 3, 4, 5)]
    wrong = pattern(nn.AbsOp, lambda op, x: x)
    report = check_pipeline(on_the_edge_of_a_fault(40), "interp", passes=[wrong], inputs=inputs)
    assert (report.compared, report.unjudged) == (5, 1)


def test_graphs_that_all_fault_are_not_a_pass():
    module = module_of(lambda graph, x: -x / 0, tensor(np.int32, 2))
    assert "too many graphs fault" in failure(check_rewrite, pattern(nn.NegOp, lambda op, x: 0 - x), st.just(module))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda module: assert_equivalent(RewritePattern, module), "pass an instance"),
        (lambda module: assert_equivalent("simplfy", module), "did you mean 'simplify'"),
        (lambda module: assert_equivalent("cse", module, inputs={"y": 1.0}), "no input named 'y'"),
        (lambda module: check_rewrite("cse", module), "expected a strategy"),
        (lambda module: check_rewrite("cse", examples=0), "positive"),
        (lambda module: check_pipeline(module, "tpu"), "not a target"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(lowerdeck.InputError, match=message):
        call(module_of(lambda graph, x: -x, tensor(F32, 2)))
