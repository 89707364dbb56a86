"""StableHLO's operators beside LiteRT, on drawn options. One model holds many, as compiling costs the most."""

import lowerdeck
import numpy as np
import pytest
from lowerdeck import ModelError, UnsupportedError
from tflite_models import Net, T, assert_same, check, const, like, noise, out, single

import targets

on_targets = pytest.mark.parametrize("target", targets.TARGETS)
DRAWS = {"interp": 40, "cpu": 8}
ARITHMETIC = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]
ALL_KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"  # the reference set lacks AND, SHIFT_LEFT and CASE


def body(net, kind, dtype):
    """Without a kind, it gives its second input."""
    inner = Net(net)
    a, b = inner.takes(out(dtype), out(dtype))
    return inner.gives(inner.op(kind, [a, b]) if kind else b).number


def drawn(draw, target, seed=0):
    net, rng = Net(), np.random.default_rng(seed)
    return net.gives(*(draw(net, rng) for _ in range(DRAWS.get(target, 2))))


def numbers(rng, shape, dtype):
    """So small and whole that no sum or product rounds."""
    return np.asarray(rng.integers(-2, 4, shape)).astype(dtype)


def some(rng, count, least=0):
    return rng.permutation(count)[: rng.integers(least, count + 1)].tolist()


def windows(rng):
    """An operand's shape, a window's, the indices, the shape of all windows, and the options in the schema's order."""
    shape = rng.integers(1, 6, rng.integers(1, 5)).tolist()
    left_out, addressed = sorted(some(rng, len(shape))), some(rng, len(shape), 1)
    extents = [1 if axis in left_out else int(rng.choice([n, rng.integers(n) + 1])) for axis, n in enumerate(shape)]
    batch, kept = rng.integers(1, 4, rng.integers(0, 3)).tolist(), np.delete(extents, left_out).tolist()
    vector = int(rng.integers(len(batch) + 1))
    index_shape = [*batch[:vector], len(addressed), *batch[vector:]]
    indices = rng.integers(-1, 4, index_shape).astype(rng.choice(["i4", "i8"]))
    places = sorted(rng.permutation(len(batch) + len(kept))[: len(kept)].tolist())
    whole = [(kept if axis in places else batch).pop(0) for axis in range(len(batch) + len(kept))]
    indices = const(indices) if rng.random() < 0.2 else indices
    return shape, extents, indices, whole, (places, left_out, addressed, vector)


def gather(net, x, indices, extents, rank, options):
    names = ("offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim")
    x = x if isinstance(x, T) else T(x)
    fields = {"slice_sizes": extents, **dict(zip(names, options))}
    return net.op("STABLEHLO_GATHER", [x, indices], like(x, shape=[1] * rank), "StablehloGather", **fields)


def scatter(net, x, indices, updates, kind, options):
    names = ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims", "index_vector_dim")
    subgraph = kind if isinstance(kind, int) else body(net, kind, getattr(x, "array", x).dtype)
    fields = {"update_computation_subgraph_index": subgraph, **dict(zip(names, options))}
    return net.op("STABLEHLO_SCATTER", [x, indices, updates], None, "StablehloScatter", **fields)


def reduce_window(net, x, start, kind, **fields):
    fields["body_subgraph_index"] = body(net, kind, start.dtype)
    return net.op("STABLEHLO_REDUCE_WINDOW", [x, const(start)], None, "StablehloReduceWindow", **fields)


def drawn_gather(net, rng):
    shape, extents, indices, whole, options = windows(rng)
    x = rng.integers(-99, 99, shape).astype(rng.choice(["f4", "i1", "i8"]))
    return gather(net, x, indices, extents, len(whole), options)


def drawn_scatter(net, rng):
    (shape, _, indices, whole, options), dtype = windows(rng), rng.choice(["f4", "i4", "?"])
    kind = [*ARITHMETIC, *[None] * 4][rng.integers(8)]
    return scatter(net, numbers(rng, shape, dtype), indices, numbers(rng, whole, dtype), kind, options)


def drawn_window(net, rng):
    rank, kind = int(rng.integers(1, 5)), rng.choice([*ARITHMETIC, "LOGICAL_AND", "LOGICAL_OR"])
    dtype = "?" if kind.startswith("LOGICAL") else "i8" if kind.endswith("MULTIPLY") else rng.choice(["f4", "i4"])
    x = numbers(rng, rng.integers(5, 8, rank), dtype)
    x = x | 1 if dtype == "i8" else x  # one zero would hide the rest of its window
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    fields = {name: rng.choice([1, 1, 2], rank).tolist() for name in names}
    padding = rng.choice([-1, 0, 0, 0, 1, 2], 2 * rank).tolist()
    return reduce_window(net, x, numbers(rng, [], dtype), kind, padding=padding, **fields)


def drawn_plain_window(net, rng):
    rank, function = int(rng.integers(1, 4)), int(rng.integers(1, 7))
    dtype = "?" if function > 4 else rng.choice(["f4", "i4"] if function < 3 else ["i1", "u1"])
    geometry = [const(rng.integers(1, 3, rank)) for _ in range(3)]
    inputs = [numbers(rng, rng.integers(3, 7, rank), dtype), numbers(rng, [], dtype), *geometry]
    return net.op("REDUCE_WINDOW", inputs, None, "ReduceWindow", reduce_function=function)


def drawn_pad(net, rng):
    rank, dtype = int(rng.integers(1, 4)), rng.choice(["f4", "i1"])
    low, high, interior = (rng.integers(least, 3, rank).tolist() for least in (-2, -2, 0))
    fields = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
    x = rng.integers(-99, 99, rng.integers(5, 8, rank)).astype(dtype)
    return net.op("STABLEHLO_PAD", [x, np.array(100, dtype)], None, "StablehloPad", **fields)


@on_targets
@pytest.mark.parametrize("draw", [drawn_gather, drawn_scatter, drawn_window, drawn_plain_window, drawn_pad])
def test_drawn_options(draw, target):
    check(drawn(draw, target), target)


@on_targets
def test_rows_at_open_sizes_and_far_out_of_range(target):
    net, rows = Net(), ([1], [0], [0], 1)
    table, far = noise(5, 3), np.iinfo("i8")
    x, indices, updates = (T(array, open_axes=(0,)) for array in (table, np.array([[4], [0], [4]]), noise(3, 3)))
    results = [scatter(net, x, indices, updates, kind, rows) for kind in (None, "STABLEHLO_ADD")]
    results.append(scatter(net, x, indices, net.op("RESHAPE", [updates, [-1, 3, 1]]), None, ([1, 2], [], [0], 1)))
    model = lowerdeck.compile(net.gives(gather(net, x, indices, [1, 3], 2, rows), *results).bytes(), target)
    for chosen in ([4, 0, 4], [far.max, 1, far.min, 5, -1], [7, -3], []):
        new, written, added, columns = noise(len(chosen), 3), table.copy(), table.copy(), table.copy()
        for row, values in zip(chosen, new):
            if 0 <= row < 5:
                written[row], added[row] = values, added[row] + values
            for offset in range(3):
                if 0 <= row + offset < 5:
                    columns[row + offset, 0] = values[offset]
        picked = np.array(chosen, "i8")
        assert_same(model(table, picked[:, None], new), [table[picked.clip(0, 4)], written, added, columns])


@on_targets
def test_indices_with_no_axis_of_coordinates_or_an_empty_one(target):
    """The spec allows both. For the first, LiteRT reads past the indices' shape and may crash."""
    net, table, ids, new = Net(), noise(5, 3), np.array([[4, 0], [2, 1]], "i4"), noise(2, 2, 3)
    bare, empty = ([2], [0], [0], 2), const(np.zeros((4, 0), "i4"))
    results = [gather(net, table, ids, [1, 3], 3, bare), scatter(net, table, ids, new, None, bare)]
    results.append(gather(net, table, empty, [2, 3], 3, ([1, 2], [], [], 1)))
    written = table.copy()
    written[ids] = new
    got = lowerdeck.compile(net.gives(*results).bytes(), target).run(net.feeds)
    assert_same(got, [table[ids], written, np.stack([table[:2]] * 4)])


@on_targets
def test_pools_and_running_sums_as_jax_writes_them(target):
    net, image, rows = Net(), T(noise(2, 3, 7, 6), open_axes=(0, 2)), noise(3, 9)
    pool = {"window_dimensions": [1, 1, 3, 2], "window_strides": [1, 1, 2, 2], "padding": [0, 0, 0, 0, 1, 1, 0, 1]}
    results = [reduce_window(net, image, np.float32(-np.inf), "STABLEHLO_MAXIMUM", **pool)]
    for start, kind, padding in [(0, "ADD", [8, 0]), (1, "MULTIPLY", [0, 8]), (1, "ADD", [8, 0])]:
        fields = {"window_dimensions": [1, 9], "padding": [0, 0, *padding]}
        results.append(reduce_window(net, rows, np.float32(start), f"STABLEHLO_{kind}", **fields))
    check(net.gives(*results), target, [noise(1, 3, 4, 6), rows, rows, rows])
    assert [op.name for op in lowerdeck.import_model(net.bytes()).walk()].count("nn.scan") == 2


@on_targets
def test_element_wise(target):
    net, rng = Net(), np.random.default_rng(0)
    cases = [(kind, dtype) for kind in ARITHMETIC for dtype in ("f4", "i4", "?")]
    cases += [("STABLEHLO_AND", "i1"), ("STABLEHLO_AND", "?")]
    results = [net.op(kind, [numbers(rng, 40, dtype), numbers(rng, 40, dtype)]) for kind, dtype in cases]
    results.append(net.op("STABLEHLO_SHIFT_LEFT", [noise(16, dtype="i2"), np.arange(16, dtype="i2")]))
    check(net.gives(*results), target, kernels=ALL_KERNELS)


@on_targets
def test_or(target):
    """LiteRT takes it only as a body."""
    a, b = noise(9, dtype="i4"), np.arange(9, dtype="i4")
    assert_same([lowerdeck.compile(single("STABLEHLO_OR", [a, b]).bytes(), target)(a, b)], [a | b])


@on_targets
@pytest.mark.parametrize(("algorithm", "length", "dtype"), [(0, 2, "u4"), (1, 3, "i8"), (2, 2, "i4")])
def test_random_bits(algorithm, length, dtype, target):
    state = np.array([0x0123456789ABCDEF, 2**64 - 2, 0xFEDCBA9876543210], "u8")[:length]
    outputs = [out("u8", shape=[length]), out(dtype, shape=[3, 7])]
    net = single("STABLEHLO_RNG_BIT_GENERATOR", [state], outputs, "StablehloRngBitGenerator", algorithm=algorithm)
    check(net, target)


@on_targets
def test_case(target):
    net, x = Net(), noise(2, 3)
    for kind in ("NEG", "ABS", "SQUARE"):
        branch = Net(net)
        branch.gives(branch.op(kind, branch.takes(out(shape=[2, 3])), out(shape=[2, 3])))
    results = [
        net.op("STABLEHLO_CASE", [index, x], out(shape=[2, 3]), "StablehloCase", branch_subgraph_indices=[1, 2, 3])
        for index in (np.array(0, "i4"), 1, -1)
    ]
    others = ([np.array(index, "i4"), x, x, x] for index in (1, 2, 3, -1))
    check(net.gives(*results), target, *others, kernels=ALL_KERNELS)


def keeping_body(net):
    inner = Net(net)
    return inner.gives(inner.takes(out(), out())[0]).number


X, IDS, ROWS = noise(4, 3), np.array([[1], [2]], "i4"), ([1], [0], [0], 1)
REFUSED = [
    (lambda net: gather(net, X, IDS, [1, 4], 2, ROWS), ModelError, "window of size 4 does not fit an axis of 3"),
    (lambda net: gather(net, X, IDS, [2, 3], 2, ROWS), ModelError, "must be 1 along an axis"),
    (lambda net: gather(net, X, IDS, [1], 2, ROWS), ModelError, "a slice size for each of 2 axes"),
    (lambda net: gather(net, X, IDS, [1, 3], 2, ([1], [0], [2], 1)), ModelError, r"start_index_map \[2\]"),
    (lambda net: gather(net, X, IDS, [1, 3], 2, ([1], [0], [0], 0)), ModelError, "2 coordinates, not 1"),
    (lambda net: scatter(net, X, IDS, X[:3], None, ROWS), ModelError, "3 updates along an axis, but 2 indices"),
    (lambda net: scatter(net, X, IDS, X[:2], "SUB", ROWS), UnsupportedError, "its body is not"),
    (lambda net: scatter(net, X, IDS, X[:2], keeping_body(net), ROWS), UnsupportedError, "its body is not"),
    (lambda net: reduce_window(net, X, np.float32(0), "ADD", window_dimensions=[0, 1]), ModelError, "positive window"),
    (lambda net: reduce_window(net, IDS, np.int32(0), "STABLEHLO_AND"), UnsupportedError, "booleans"),
    (lambda net: reduce_window(net, T(IDS.astype("i1"), 0.5), np.int8(0), "ADD"), UnsupportedError, "quantised"),
]


@pytest.mark.parametrize(("build", "error", "message"), REFUSED)
def test_refusals(build, error, message):
    net = Net()
    with pytest.raises(error, match=f"(?s)STABLEHLO_.*{message}"):
        lowerdeck.import_model(net.gives(build(net)).bytes())
