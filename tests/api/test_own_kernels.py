"""Users' ops that bring their own maps. The expected values are numpy's."""

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import command, succeeding
from lowerdeck import testing
from lowerdeck.dialects.custom import CUSTOM_OPS
from lowerdeck.frontends.onnx import registry
from lowerdeck.rewriting import CustomOp, TensorType, custom_op, nn, operand_def, param, result_def

import targets

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    """A registered op or converter turns the cache off for the whole process."""
    before = [(table, table.copy()) for table in (CUSTOM_OPS, registry._CUSTOM)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)


def define(evaluate, build_kernel, infer_type=lambda x, *others, **_: x, operands=1, results=1, fields=(), **methods):
    """Registers `my.op`, and the ONNX operator my.ops.Op for it."""
    methods |= {"evaluate": evaluate, "build_kernel": build_kernel, "infer_type": infer_type}
    members = {name: staticmethod(method) for name, method in methods.items() if method}
    members |= {f"operand{n}": operand_def(TensorType) for n in range(operands)}
    members |= {f"result{n}": result_def(TensorType) for n in range(results)}
    kind = custom_op(type("MyOp", (CustomOp,), {"name": "my.op", "__annotations__": {}, **members, **dict(fields)}))
    convert = lambda graph, node: graph.build_all(kind, *node.inputs())
    lowerdeck.frontends.onnx.converter("Op", domain="my.ops")(convert)


def elementwise(formula):
    return lambda loops, x, **_: loops.tabulate(x.type, lambda body, index: formula(body.read(x, index)))


def one_op(kind="float[n, 5]"):
    return models.from_text(f"m ({kind} x) => ({kind} y) {{ [mine] y = my.ops.Op(x) }}")


def ir(model, tmp_path, *flags):
    return succeeding("lowerdeck-opt", models.saved(model, tmp_path / "m.onnx"), *flags)


def define_product():
    def build_kernel(loops, x, w):
        def element(body, index):
            factors = lambda k: (body.read(x, [index[0], k]), body.read(w, [index[1], k]))
            return body.contract(x.type.dtype, [x.type.shape[1]], factors)

        return loops.tabulate(infer_type(x.type, w.type), element)

    infer_type = lambda x, w: x.with_shape([x.shape[0], w.shape[0]])
    requirements = lambda x, w: [nn.same_size(x.shape[1], w.shape[1], "the widths")]
    define(lambda x, w: x @ w.T, build_kernel, infer_type, operands=2, requirements=requirements)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_contraction_fuses_with_its_neighbours(target, tmp_path):
    define_product()
    w, b, x = (RNG.integers(-4, 5, shape).astype("f") for shape in [(37, 19), (37,), (23, 40)])
    text = """m (float[n, 40] x) => (float[n, 37] y) <int64[1] one = {1}, int64[1] end = {20}> {
        t = Slice(x, one, end, one) p = my.ops.Op(t, w) s = Add(p, b) y = Relu(s) }"""
    model = models.from_text(text, w=w, b=b)
    assert ir(model, tmp_path, "--until", "loops").count("loop.map") == 1
    got = lowerdeck.compile(model, target, passes="loops")(x)
    np.testing.assert_array_equal(got, np.maximum(x[:, 1:20] @ w.T + b, 0))


@pytest.mark.parametrize("target", targets.COMPILED)
def test_open_sizes_are_checked_before_the_kernel(target):
    define_product()
    text = "m (float[2, a] x, float[3, b] w) => (float[2, 3] y) { [mine] y = my.ops.Op(x, w) }"
    model = lowerdeck.compile(models.from_text(text), target)
    np.testing.assert_array_equal(model(np.ones((2, 4), "f"), np.ones((3, 4), "f")), np.full((2, 3), 4))
    with pytest.raises(lowerdeck.LowerdeckError, match=r"(?s)mine.*the widths must agree, but are 4 and 1"):
        model(np.ones((2, 4), "f"), np.ones((3, 1), "f"))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_loops_in_order_and_two_results(target):
    def build_kernel(loops, x):
        def fill(body, index, running, shares):
            def trip(k, total):
                body.write(running, [*index, k], total := total + body.read(x, [*index, k]))
                return [total]

            (total,) = body.loop(x.type.shape[1], trip, [body.scalar(0, x.type.dtype)])
            with body.each(x.type.shape[1:]) as (j,):
                body.write(shares, [*index, j], total - body.read(x, [*index, j]) * j)

        return loops.map(x.type.shape[:1], [x.type, x.type], fill)

    meaning = lambda x: (x.cumsum(1), x.sum(1, keepdims=True) - x * np.arange(x.shape[1]))
    define(meaning, build_kernel, lambda x: [x, x], results=2)
    text = "m (int32[n, k] x) => (int32[n, k] y, int32[n, k] z) { a, z = my.ops.Op(x) y = Neg(a) }"
    model = lowerdeck.compile(models.from_text(text), target, passes="loops")
    for shape in [(21, 35), (0, 3), (2, 0), (1, 1)]:
        running, shares = meaning(x := RNG.integers(-9, 9, shape, np.int32))
        np.testing.assert_array_equal(model(x), [-running, shares])


@pytest.mark.parametrize("target", targets.TARGETS)
def test_an_index_from_data_is_clamped(target):
    table = np.int8([3, 1, 4, 1, 5])

    def build_kernel(loops, x):
        values = loops.constant(table)
        return loops.tabulate(x.type, lambda body, index: body.read(values, [body.look_up(body.read(x, index), 5)]))

    define(lambda x: table[x.clip(0, 4)], build_kernel)
    model = lowerdeck.compile(one_op("int8[n]"), target, passes="loops")
    assert model(np.int8([-100, 1, 2, 100])).tolist() == [3, 1, 4, 5]


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_halves_compute_in_float32(kind, target):
    define(lambda x: x.astype("f") * 3 + 1, elementwise(lambda x: x * 3 + 1))
    testing.check_pipeline(one_op(f"{kind}[n, 5]"), target)


def test_narrower_types_take_the_expansion(tmp_path):
    define(lambda x: x + x, elementwise(lambda x: x + x), expand=lambda x: x + x)
    assert "my.op" not in ir(one_op("float8e5m2[4]"), tmp_path, "--until", "legalize")


def test_layouts_stop_at_the_op():
    mirror = lambda loops, x: loops.tabulate(x.type, lambda body, i: body.read(x, [i[0], 3 - i[1], i[3], i[2]]))
    define(lambda x: x[:, ::-1].swapaxes(2, 3), mirror)
    text = "m (float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) { a = Conv(x, w) b = my.ops.Op(a) y = Conv(b, w) }"
    testing.check_pipeline(models.from_text(text, w=RNG.normal(size=(4, 4, 1, 1)).astype("f")))


def test_it_stays_through_optimize_and_compiles_on_from_text(tmp_path):
    scale = lambda loops, x, *, kernel: elementwise(lambda value: value * kernel)(loops, x)
    define(lambda x, *, kernel: x * kernel, scale, fields={"kernel": param(2.0)})
    text = ir(one_op("float[2]"), tmp_path, "--until", "optimize")
    assert text.count("my.op") == 1
    edited = text.replace(" : tensor<2xf32>", " <kernel=3.0> : tensor<2xf32>")
    assert lowerdeck.compile(edited.encode())([1, 2]).tolist() == [3, 6]


def test_constants_fold_by_evaluate(tmp_path):
    define(lambda x: x * 2, elementwise(lambda x: x * 2))
    model = models.from_text("m () => (float[2] y) { y = my.ops.Op(w) }", w=np.float32([1, 2]))
    assert "nn.constant <2xf32 = [2.0, 4.0]>" in ir(model, tmp_path, "--until", "loops")


def test_which_lowering_is_taken(tmp_path):
    is_vector = lambda x: x.rank == 1
    define(lambda x: x * 2, elementwise(lambda x: x * 2), expand=lambda x: x + x, kernel_applies=is_vector)
    assert "simd.mul" in ir(one_op("float[4]"), tmp_path, "-p", "loops")
    assert "simd.add" in ir(one_op("float[4, 4]"), tmp_path, "-p", "loops")
    assert "simd.add" in ir(one_op("float[4]"), tmp_path, "-p", "expand-custom-ops{keep_kernels=false},loops")
    define(lambda x: x * 2, elementwise(lambda x: x * 2), kernel_applies=is_vector)
    with pytest.raises(lowerdeck.UnsupportedError, match=r"'mine'.*my\.op does not apply to \(tensor<4x4xf32>\)"):
        lowerdeck.compile(one_op("float[4, 4]"))


def test_an_op_needs_one_lowering():
    with pytest.raises(lowerdeck.InputError, match="has no expand"):
        define(lambda x: x, None)


def test_a_wrong_kernel_is_blamed(tmp_path):
    define(lambda x: np.abs(x), elementwise(lambda x: x.max(0)))
    model = models.from_text("m (float[9] x) => (float[9] y) { a = Sin(x) [mine] b = my.ops.Op(a) y = Exp(b) }")
    with pytest.raises(AssertionError, match=r"(?s)the pass 'lower-to-loops' changes output 0.*my\.op"):
        testing.check_pipeline(model)
    np.save(tmp_path / "x.npy", np.linspace(-1, 1, 9, dtype="f"))
    path = models.saved(model, tmp_path / "m.onnx")
    result = command("lowerdeck", "check", path, "--against", "interp", "-i", tmp_path / "x.npy")
    assert result.status == 1 and "from node 'mine'" in result.out


def test_the_interpreter_finds_a_stray_read():
    define(
        lambda x: np.roll(x, -1), lambda loops, x: loops.tabulate(x.type, lambda b, i: b.read(x, [i[0] + i[0] // 3]))
    )
    with pytest.raises(AssertionError, match=r"(?s)'lower-to-loops'.*mine"):
        testing.assert_equivalent("loops", one_op("float[4]"))


def escaping(body, x, index):
    with body.each([5]) as (j,):
        value = body.read(x, [index[0], j])
    return value, j


MISTAKES = {
    "has no value until the kernel runs": lambda body, x, index: max(body.read(x, index), 0),
    "has 2 entries, or one offset, not 3": lambda body, x, index: body.read(x, [0, *index]),
    "an index must be a list of integers": lambda body, x, index: body.read(x, [body.read(x, index), 0]),
    "expected a tensor, not ndarray": lambda body, x, index: body.read(np.ones(3), [0]),
    "expected a Scalar, not NoneType": lambda body, x, index: None,
    "cannot be written to a tensor of float32": lambda body, x, index: body.read(x, index) < 0,
    "can write only its own results": lambda body, x, index: body.write(x, index, 0),
    "'sum' is not a reduction": lambda body, x, index: body.reduce("sum", [5], lambda k: body.read(x, [0, k])),
    "must give two factors": lambda body, x, index: body.contract("f", [5], lambda k: body.read(x, [0, k])),
    "each trip must give a list of 1": lambda body, x, index: body.loop(3, lambda k, v: v, [body.read(x, index)]),
    "simd.add is not valid": lambda body, x, index: body.read(x, index) + body.scalar(1, np.int32),
    "uses a Scalar outside the loop": lambda body, x, index: escaping(body, x, index)[0],
    "uses the variable j0 outside its loop": lambda body, x, index: body.read(x, [0, escaping(body, x, index)[1]]),
    "'relu' is not a function": lambda body, x, index: body.read(x, index).apply("relu"),
    "one side of a choice must be a Scalar": lambda body, x, index: (body.read(x, index) < 0).select(1.0, 0.0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_a_kernel_is_named(message):
    define(lambda x: x, lambda loops, x: loops.tabulate(x.type, lambda body, at: MISTAKES[message](body, x, at)))
    with pytest.raises(lowerdeck.InputError, match=f"the kernel of my.op at node 'mine': .*{message}"):
        lowerdeck.compile(one_op())


def test_a_result_of_another_type_is_refused():
    define(lambda x: x, lambda loops, x: loops.tabulate(x.type.with_shape([3]), lambda body, index: 0))
    with pytest.raises(lowerdeck.InputError, match="gives tensor<3xf32>, but its infer_type says tensor<4xf32>"):
        lowerdeck.compile(one_op("float[4]"))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_stencil_inside_a_branch(target):
    def build_kernel(loops, x):
        def element(body, index):
            at = lambda step: body.look_up(body.scalar(index[0] + step, np.int64), x.type.shape[0])
            return body.read(x, [at(1)]) - body.read(x, [at(-1)])

        return loops.tabulate(x.type, element)

    define(lambda x: np.r_[x[1:], x[-1:]] - np.r_[x[:1], x[:-1]], build_kernel)
    text = """m (bool c, float[n] x) => (float[n] y) { y = If(c) <
        then_branch = a () => (float[n] r) { r = my.ops.Op(x) }, else_branch = b () => (float[n] s) { s = Neg(x) }> }"""
    model = lowerdeck.compile(models.from_text(text), target, passes="loops")
    assert model(True, np.arange(40, dtype="f") ** 2).tolist() == [1, *range(4, 156, 4), 77]


def test_a_read_far_outside_is_a_failure_and_no_crash():
    far = lambda loops, x: loops.tabulate(x.type, lambda b, i: b.read(x, [i[0] + i[0] // 3 * (1 << 40)]))
    define(lambda x: x, far)
    with pytest.raises(AssertionError, match=r"(?s)'lower-to-loops'.*out of bounds"):
        testing.check_pipeline(one_op("float[4]"))


def test_generated_graphs_find_the_shapes_at_which_a_kernel_is_wrong():
    first_row = lambda b, i, x: b.read(x, [0, *i[1:]] if len(i) == 3 else i)
    define(lambda x: x, lambda loops, x: loops.tabulate(x.type, lambda b, i: first_row(b, i, x)))
    with pytest.raises(AssertionError, match="'lower-to-loops' changes output"):
        testing.check_pipeline(testing.graphs(ops=["my.op"], max_ops=1))
