"""Unbind, NMS, pools, and the sizes and control flow that they rest on: from ONNX text, against ONNX Runtime."""

import lowerdeck
import numpy as np
import onnx.parser
import pytest
from legalizing import ENGINES, assert_same, compile_on
from lowerdeck.dialects import nn
from lowerdeck.passes.legalize import RecognizeUnbind

onnxruntime = pytest.importorskip("onnxruntime")
RANDOM = np.random.default_rng(0)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> model {text}')


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(value):
    return np.array(value, np.int64)


def pools(rank, attributes):
    """Every kind of pool over open sizes, with both orders of indices."""
    shape = ",".join(["2", "3", *"dhw"[:rank]])
    return f"""(float[{shape}] x) => (float[] a, int64[] i, float[] b, int64[] j, float[] c, float[] d, float[] e) {{
        a, i = MaxPool <{attributes}> (x)
        b, j = MaxPool <{attributes}, storage_order = 1> (x)
        c = AveragePool <{attributes}> (x)
        d = AveragePool <{attributes}, count_include_pad = 1> (x)
        e = LpPool <{attributes}, p = 3> (x)
    }}"""


# Each has its text and the inputs of its runs.
MODELS = {
    "pools same_upper": (
        pools(2, 'kernel_shape = [3, 2], strides = [2, 1], auto_pad = "SAME_UPPER"'),
        [[-abs(floats(2, 3, h, w))] for h, w in [(6, 5), (7, 4)]],
    ),
    "pools same_lower": (
        pools(3, 'kernel_shape = [2, 3, 4], strides = [1, 2, 3], auto_pad = "SAME_LOWER"'),
        [[floats(2, 3, 3, 6, 5)], [floats(2, 3, 2, 5, 7)]],
    ),
    "pools ceil_mode": (
        pools(1, "kernel_shape = [3], strides = [2], dilations = [2], pads = [1, 1], ceil_mode = 1"),
        [[floats(2, 3, 8)], [floats(2, 3, 9)]],
    ),
    "transposed convolutions": (
        """(float[1,4,h,w] x, float[4,3,3,4] k) => (float[] a, float[] b, float[] c) {
            a = ConvTranspose <strides = [2, 3], auto_pad = "SAME_UPPER"> (x, k)
            b = ConvTranspose <strides = [2, 3], auto_pad = "SAME_LOWER", group = 2> (x, k)
            c = ConvTranspose <strides = [3, 2], dilations = [2, 2], pads = [1, 0, 2, 1],
                               output_padding = [1, 1]> (x, k)
        }""",
        [[floats(1, 4, 3, 5), floats(4, 3, 3, 4)]],
    ),
    "nms": (
        """(float[b,n,4] boxes, float[b,c,n] scores, int64[1] limit) => (int64[] a, int64[] b, int64[] c, float[] best)
        <float[1] iou = {0.3}, float[1] least = {0.5}, int64 two = {2}> {
            a = NonMaxSuppression(boxes, scores, limit, iou, least)
            b = NonMaxSuppression(boxes, scores, limit)
            c = NonMaxSuppression(boxes, scores)
            best = GatherND(scores, a)
        }""",
        [[floats(2, 60, 4), floats(2, 3, 60) - low, ints([limit])] for low, limit in [(0, 4), (0, 2**63 - 1), (9, 4)]],
    ),
    "split to sequence": (
        """(float[2,n] x, int64 chunk, int64[m] lengths)
        => (seq(float[]) a, seq(float[]) b, seq(float[]) c, seq(float[]) d, seq(float[]) e, seq(float[]) f, int64 g)
        <int64 four = {4}> {
            a = SplitToSequence <axis = -1, keepdims = 0> (x)
            b = SplitToSequence <axis = 1> (x)
            c = SplitToSequence <axis = 1> (x, chunk)
            d = SplitToSequence <axis = 1> (x, four)
            e = SplitToSequence <axis = 1> (x, lengths)
            f = SplitToSequence <keepdims = 0> (x)
            g = SequenceLength(c)
        }""",
        [[floats(2, 7), ints(3), ints([2, 0, 5])], [floats(2, 4), ints(9), ints([4])]],
    ),
    "sequences that are known one by one": (
        """(float[6,2] x, float[n,2] y, int64 i)
        => (seq(float[]) d, float[] e, float[] f, float[] g, float[] h, int64 k)
        <int64 four = {4}, int64 three = {3}, int64 back = {-1}, int32 first = {0}> {
            a = SplitToSequence(x, four)
            b = SequenceInsert(a, y, back)
            c = SequenceInsert(b, x)
            d = SequenceErase(c, first)
            e = SequenceAt(d, back)
            f = SequenceAt(d, i)
            g = ConcatFromSequence <axis = 0> (d)
            halves = SplitToSequence(x, three)
            h = ConcatFromSequence <axis = -1, new_axis = 1> (halves)
            shorter = SequenceErase(d)
            k = SequenceLength(shorter)
        }""",
        [[floats(6, 2), floats(3, 2), ints(i)] for i in (0, -2)],
    ),
    "sequence map": (
        """(seq(float[n]) xs, seq(float[n]) ys, float[1] z) => (seq(float[]) sums, seq(int64[]) places) {
            sums, places = SequenceMap(xs, ys, z) <body = each (float[n] x, float[n] y, float[1] w)
            => (float[] s, int64[] p) {
                s = Sum(x, y, w)
                positive = Relu(x)
                p = NonZero(positive)
            }>
        }""",
        [[[floats(3), floats(6)], [floats(3), floats(6)], floats(1)]],
    ),
    "only the shapes of a sequence's elements": (
        """(seq(float[h,w]) xs) => (seq(int64[2]) shapes) {
            shapes = SequenceMap(xs) <body = each (float[h,w] x) => (int64[2] shape) { shape = Shape(x) }>
        }""",
        [[[floats(3, 1), floats(0, 6)]]],
    ),
    "a list built in a loop": (
        """(float[n,3] x) => (float[] y) {
            rows = SplitToSequence <keepdims = 0> (x)
            count = SequenceLength(rows)
            none = SequenceEmpty()
            all = Loop(count, "", none) <body = step (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
                on = Identity(go)
                row = SequenceAt(rows, i)
                squares = Mul(row, row)
                t = SequenceInsert(s, squares)
            }>
            y = ConcatFromSequence <axis = 1, new_axis = 1> (all)
        }""",
        [[floats(1, 3)], [floats(5, 3)]],
    ),
    "a loop that reads what earlier trips appended": (
        """(float[n,3] x, int64 count) => (float[] y) <int64 zero = {0}, int64 last = {-1}> {
            none = SequenceEmpty()
            all = Loop(count, "", none) <body = step (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
                on = Identity(go)
                row = Gather(x, i)
                later = Greater(i, zero)
                total = If(later) <then_branch = add () => (float[] a) { so_far = SequenceAt(s, last)
                                                                         a = Add(so_far, row) },
                                   else_branch = first () => (float[] b) { b = Identity(row) }>
                t = SequenceInsert(s, total)
            }>
            y = ConcatFromSequence <axis = 0> (all)
        }""",
        [[floats(4, 3), ints(count)] for count in (1, 4)],
    ),
    "sizes that depend on data": (
        """(float[n] x, int64[1] k) => (float[] a, float[] b, float[] c, int64[] d, float[] e)
        <float zero = {0}, int64 start = {0}, int64 step = {2}> {
            positive = Greater(x, zero)
            places = NonZero(positive)
            picked = Gather(x, places)
            a = Exp(picked)
            kept = Compress(x, positive)
            b = Add(kept, picked)
            top, where = TopK(x, k)
            c = Softmax(top)
            whole = Round(x)
            distinct, firsts, inverse, counts = Unique(whole)
            count = Size(distinct)
            d = Range(start, count, step)
            e = Gather(distinct, inverse)
        }""",
        [[floats(9), ints([4])], [-abs(floats(3)), ints([1])]],
    ),
    "arguments that come at run time": (
        """(float[n] x, int64[1] start, int64[1] stop, int64[2] shape, int64[3] larger, int64[6] pads) => (float[] y) {
            cut = Slice(x, start, stop)
            folded = Reshape(cut, shape)
            spread = Expand(folded, larger)
            padded = Pad(spread, pads)
            y = Neg(padded)
        }""",
        [
            [floats(9), ints([1]), ints([-2]), ints([-1, 3]), ints([2, 1, 3]), ints([0, 1, 2, 1, 0, -1])],
            [floats(5), ints([-4]), ints([99]), ints([4, 1]), ints([1, 4, 2]), ints([0] * 6)],
        ],
    ),
    "nested loops with an early exit and state that grows": (
        """(float[n] x, int64 trips, float most) => (float[] grown, float[] totals) <bool yes = {1}> {
            grown, totals = Loop(trips, yes, x) <body = outer (int64 i, bool go, float[] s)
            => (bool on, float[] t, float total) {
                scaled = Loop(i, yes, x) <body = inner (int64 j, bool go2, float[] u) => (bool on2, float[] v) {
                    on2 = Identity(go2)
                    v = Add(u, x)
                }>
                t = Concat <axis = 0> (s, scaled)
                total = ReduceL1 <keepdims = 0> (t)
                on = Less(total, most)
            }>
        }""",
        [
            [np.ones(2, np.float32), ints(trips), np.array(most, np.float32)]
            for trips, most in [(3, 99), (50, 20), (0, 9)]
        ],
    ),
    "a branch inside a scan": (
        """(float[2] first, float[n,2] x) => (float[] last, float[] all) <float zero = {0}> {
            last, all = Scan(first, x) <num_scan_inputs = 1, scan_input_directions = [1],
                body = step (float[2] s, float[2] row) => (float[2] t, float[2] out) {
                    total = ReduceSum <keepdims = 0> (row)
                    positive = Greater(total, zero)
                    t = If(positive) <then_branch = add () => (float[2] a) { a = Add(s, row) },
                                      else_branch = restart () => (float[2] b) { b = Mul(first, row) }>
                    out = Neg(t)
            }>
        }""",
        [[floats(2), floats(7, 2)]],
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_with_onnx_runtime(engine, name):
    text, runs = MODELS[name]
    proto, options = parsed(text), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model, peer = compile_on(engine, proto), onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for values in runs:
        inputs = dict(zip((value.name for value in proto.graph.input), values))
        assert_same(model.run(inputs), peer.run(None, inputs), 1e-5)


@pytest.mark.parametrize(
    "pieces",
    [
        "a, b = Split <axis = 1, num_outputs = 2> (x)",
        "a = Slice(x, zero, one, one)  b = Slice(x, one, two, one)",
    ],
)
def test_the_forms_that_exporters_write_are_recognised_as_unbind(pieces):
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}>"
    squeezes = "p = Squeeze(a, one)  q = Squeeze(b, one)"
    module = lowerdeck.import_model(
        parsed(f"(float[n,2,3] x) => (float[] p, float[] q) {constants} {{{pieces} {squeezes}}}")
    )
    RecognizeUnbind().apply(None, module)
    assert [(op.name, op.parameters["axis"]) for op in module.walk() if isinstance(op, nn.NNOp)] == [("nn.unbind", 1)]


@pytest.mark.parametrize(("producer", "shape"), [("", (1, 3)), ("pytorch", (3,))])
def test_a_split_of_one_drops_the_axis_only_where_it_means_unbind(producer, shape):
    node = "s = SplitToSequence <keepdims = 0> (x, one)"
    proto = parsed(f"(float[n,3] x) => (seq(float[]) s) <int64 one = {{1}}> {{ {node} }}")
    proto.producer_name = producer
    assert [piece.shape for piece in compile_on("interp", proto)(floats(2, 3))] == [shape] * 2


# The node, an input that faults, the cause, an input that does not and its result.
FAULTS = [
    ("Gather(x, y)", [3], "out of range", [-1], [30]),
    ("Add(x, y)", [1, 2], "must agree", [1], [11, 21, 31]),
    ("Div(x, y)", [1, 0, 1], "divided by zero", [-7], [-1, -2, -4]),
    ("Mod(x, y)", [0], "divided by zero", [7], [3, 6, 2]),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("node", "bad", "cause", "good", "want"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_fault_names_its_node_and_the_next_call_works(engine, node, bad, cause, good, want):
    proto = parsed(f"(int64[n] x, int64[m] y) => (int64[] z) {{ z = {node} }}")
    proto.graph.node[0].name = "culprit"
    model = compile_on(engine, proto)
    with pytest.raises(lowerdeck.LowerdeckError, match=f"'culprit'.*{cause}"):
        model([10, 20, 30], bad)
    assert model([10, 20, 30], good).tolist() == want


@pytest.mark.parametrize("engine", [engine for engine in ENGINES if engine != "legalized"])
def test_a_sequence_with_no_declared_rank_is_typed_at_the_call(engine):
    model = compile_on(engine, parsed("(seq(float[]) s, int64 i) => (float[] y) { y = SequenceAt(s, i) }"))
    for items in ([floats(2), floats(3)], [floats(2, 2), floats(1, 4)]):
        assert_same(model(items, 1), items[1])
