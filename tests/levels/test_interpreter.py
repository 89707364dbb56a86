"""The meaning of the ops below `nn`, and what the interpreter refuses to give a meaning."""

import lowerdeck
import numpy as np
import pytest
from ir import function, in_map
from lowerdeck.backends.interpreter import interpret, kernels
from lowerdeck.symbolic.indices import Ranges

X = np.array([3, -1, 4, 1.5, -5, 9, 2, 6], np.float32)
ZERO = "%zero = simd.constant <value=0.0> : f32\n"
COPY = "%a = loop.read %x[i0] : f32\nloop.write %out[i0], %a"


def run(body, result="4xf32", x=X, kind="8xf32", **others):
    return lowerdeck.compile(function({"x": kind}, body, result, **others), "interp")(x)


RUNNING_SUM = """loop.for (k0 < 8) <start=1> {
    %a = loop.read %out[k0 - 1] : f32
    %b = loop.read %out[k0] : f32
    %c = simd.add %a, %b : f32
    loop.write %out[k0], %c
    loop.yield
    }"""


MEANINGS = {
    "a reshaped read": (in_map("%a = loop.read %x[3 - i0, 1] <shape=[4, 2]> : f32\nloop.write %out[i0], %a"), X[::-2]),
    "a triangular reduction": (
        in_map(
            """%a = loop.reduce (k0 < i0 * 2) <kind="add"> : f32 {
            %t = loop.read %x[k0] : f32
            loop.yield %t
            }
            loop.write %out[i0], %a"""
        ),
        [0, 2, 7.5, 11.5],
    ),
    "trips that read what earlier ones wrote": (in_map(RUNNING_SUM, "", "8xf32", "%x"), np.cumsum(X)),
    "trips that write over each other": (
        in_map("loop.for (k0 < 8) {\n%a = loop.read %x[k0] : f32\nloop.write %out[k0 % 4], %a\nloop.yield\n}", ""),
        X[4:],
    ),
    "trips that read before a later one writes": (
        in_map(
            """loop.for (k0 < 7) {
            %own = loop.read %x[k0] : f32
            loop.write %out[k0], %own
            %next = loop.read %out[k0 + 1] : f32
            loop.write %out[k0], %next
            loop.yield
            }""",
            *("", "8xf32", "%x"),
        ),
        [*X[1:], X[-1]],
    ),
    "points that leave a loop at different trips": (
        in_map(
            ZERO
            + """%true = simd.constant <value=True> : i1
            %on, %last = loop.for %true, %zero (k0 < 8) <start=i0 * 2, exits=True> : i1, f32 {
            ^bb0(%p: !simd.tile<i1>, %q: !simd.tile<f32>):
            %a = loop.read %x[k0] : f32
            %positive = simd.less %zero, %a : i1
            loop.yield %positive, %a
            }
            loop.write %out[i0], %last"""
        ),
        [-1, -5, -5, 6],
    ),
    "an index from data is clamped": (
        in_map(
            """%a = loop.read %x[i0 + 2] : f32
            %n = simd.cast %a : i32
            loop.let %n <symbol=g0, extent=8>
            %b = loop.read %x[g0] : f32
            loop.write %out[i0], %b"""
        ),
        X[[4, 1, 0, 7]],
    ),
    "each point has its own local": (
        in_map(
            """%l = loop.local : tensor<2xf32>
            loop.each (j0 < 2) {
            %a = loop.read %x[i0 * 2 + j0] : f32
            loop.write %l[1 - j0], %a
            }
            %b = loop.read %l[0] : f32
            loop.write %out[i0], %b"""
        ),
        X[1::2],
    ),
    "points may write the same value twice": (
        in_map("%a = loop.read %x[min(i0, 3)] : f32\nloop.write %out[min(i0, 3)], %a", "i0 < 7"),
        X[:4],
    ),
    "rows, lanes and a fold": (
        in_map(
            """%a = simd.load %x[lane * 4 + row] : <4x2xf32>
            %b = simd.fma %a, %a, %a : <4x2xf32>
            %c = simd.fold %b <kind="max"> : <4x1xf32>
            simd.store %out[row], %c <tile=[4, 1]>""",
            "",
        ),
        (X * X + X).reshape(2, 4).max(0),
    ),
    "lanes past the count touch nothing": (
        in_map("%a = simd.load %x[lane + 4] <count=4> : <1x16xf32>\nsimd.store %out[lane], %a <tile=[1, 16], count=4>"),
        X[4:],
    ),
    "lanes past the count spoil what uses them": (
        in_map("%a = simd.load %x[lane] <count=3> : <1x4xf32>\nsimd.store %out[lane], %a <tile=[1, 4]>", ""),
        [*X[:3], np.nan],
    ),
}


@pytest.mark.parametrize("at_once", [3, 1 << 18])
@pytest.mark.parametrize("name", MEANINGS)
def test_meaning(name, at_once, monkeypatch):
    monkeypatch.setattr(kernels, "_ELEMENTS_AT_ONCE", at_once)
    body, want = MEANINGS[name]
    np.testing.assert_array_equal(run(body, f"{len(want)}xf32"), want)


def test_a_dot_product_unpacks_its_words():
    body = """%a = simd.load %x[0] : i32
    %b = simd.load %x[lane * 4] : <1x2xi32>
    %ten = simd.constant <value=10> : i32
    %c = simd.dot %a, %b, %ten <parts=[dtype("ui8"), dtype("i8")]> : <1x2xi32>
    simd.store %out[lane], %c <tile=[1, 2]>"""
    x = np.array([-1, 2, -128, 127, 5, -6, 7, -8], np.int8)
    want = x.reshape(2, 4).astype(int) @ [255, 2, 128, 127] + 10
    np.testing.assert_array_equal(run(in_map(body, "", "2xi32"), "2xi32", x, "8xi8"), want)


def test_packed_bytes_come_lowest_first():
    body = """%a = simd.load %x[lane] : <1x2xi8>
    %b = simd.load %x[2] : i8
    %word = simd.pack %a, %b : <1x2xi32>
    %known = simd.constant <value=65535> : i32
    %c = simd.and %word, %known : <1x2xi32>
    simd.store %out[lane], %c <tile=[1, 2]>"""
    got = run(in_map(body, "", "2xi32"), "2xi32", np.array([-1, 2, -128], np.int8), "3xi8")
    assert got.tolist() == [0x80FF, 0x8002]


def halves(second):
    parts = [in_map(COPY, "i0 < 2"), in_map(COPY.replace("%out[i0]", f"%out[{second}]"), "i0 < 2")]
    named = [part.replace("%y", name) for part, name in zip(parts, ("%p", "%q"))]
    return "\n".join([*named, "%y = loop.join %p, %q : tensor<4xf32>"])


def test_a_join_has_what_each_part_wrote():
    np.testing.assert_array_equal(run(halves("3 - i0")), X[[0, 1, 1, 0]])


SHIFT = "loop.each (j0 < 4) {\n%a = loop.read %out[0] : f32\n%b = loop.read %x[j0] : f32\nloop.write %out[j0], %b\n}"
LOOK_UP = "%n = simd.index <value=lane> : <1x4xi64>\nloop.let %n <symbol=g0, extent=8>\n"
UNSOUND_MAPS = {
    "reads out of bounds, at 8 in axis 0": in_map(COPY.replace("%x[i0]", "%x[i0 + 5]")),
    "reads out of bounds, at -1": in_map(COPY.replace("%x[i0]", "%x[i0 - 1]")),
    "at 2 in axis 1 of size 2": in_map(COPY.replace("%x[i0]", "%x[0, i0] <shape=[4, 2]>")),
    "writes out of bounds": in_map(COPY, "i0 < 5"),
    "at 8 in a buffer of 8": in_map("%a = simd.load %x[lane + 4] <count=5> : <1x8xf32>\n" + COPY.replace("%a", "%b")),
    "element 3 nothing has written": in_map(COPY, "i0 < 3"),
    "before anything has written it": in_map(COPY.replace("%x", "%out")),
    "reads element 1 of a buffer before": in_map("%l = loop.local : tensor<2xf32>\n%a = loop.read %l[1] : f32"),
    "different values to element 0": in_map(COPY.replace("%out[i0]", "%out[i0 // 2]"), "i0 < 8"),
    "another of its points writes with a different": in_map(COPY + "\nloop.write %out[3 - i0], %a"),
    "which another of its points writes": in_map(COPY + "\n%b = loop.read %out[3 - i0] : f32"),
    "which another of its points reads": in_map(ZERO + "loop.write %out[0], %zero\n" + SHIFT, ""),
    "to element 0 at once": in_map("%a = simd.load %x[lane] : <1x4xf32>\nsimd.store %out[0], %a <tile=[1, 4]>", ""),
    "writes into an input": in_map(ZERO + "loop.write %x[i0], %zero"),
    "defines i1 as 3, which is not below 3": in_map("loop.define <symbol=i1, extent=3, value=i0>\n" + COPY),
    "more rows or lanes than its tile": in_map(LOOK_UP + "%b = simd.load %x[g0] : f32"),
    "parts that write different values to element 1": halves("i0 + 1"),
    "sees 8 elements as [4]": "%y = loop.view %x : tensor<4xf32>",
}


@pytest.mark.parametrize("complaint", UNSOUND_MAPS)
def test_an_unsound_map_is_refused(complaint, monkeypatch):
    monkeypatch.setattr(Ranges, "reached_outside", lambda *arguments: None)  # or the verifier would stop some first
    with pytest.raises(lowerdeck.ModelError) as caught:
        run(UNSOUND_MAPS[complaint])
    assert complaint in caught.value.message


def test_a_race_is_seen_between_points_that_do_not_run_together(monkeypatch):
    monkeypatch.setattr(kernels, "_ELEMENTS_AT_ONCE", 2)
    with pytest.raises(lowerdeck.ModelError, match="writes element 0, which another of its points writes"):
        run(in_map(COPY.replace("%out[i0]", "%out[i0 % 4]"), "i0 < 8"))


NEGATE = """host.kernel (w0 < 2) <symbol="negate"> {
^bb0(%from: !host.buffer<f32>, %to: !host.buffer<f32>):
%a = simd.load %from[w0 * 4 + lane] : <1x4xf32>
%b = simd.neg %a : <1x4xf32>
simd.store %to[w0 * 4 + lane], %b <tile=[1, 4]>
}"""
PROGRAM = """%a = host.alloc <offset=0> : tensor<8xf32>
host.launch %x, %a <kernel="negate">
%b = host.alloc <offset=32> : tensor<8xf32>
host.launch %a, %b <kernel="negate">
%c = host.alloc : tensor<8xf32>
host.copy %b, %c
%d = host.grow %c : tensor<9xf32>
%y = host.output <position=0> : tensor<8xf32>
host.launch %d, %y <kernel="negate">
host.free %d"""


def run_program(text):
    module = function({"x": "8xf32"}, text, "8xf32", NEGATE, "lowerdeck.arena = #nn.param<64>")
    return interpret(module, [X])[0]


def test_a_host_program():
    np.testing.assert_array_equal(run_program(PROGRAM), -X)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("offset=32", "offset=28", "a later one overlaps in the arena"),
        ("offset=32", "offset=36", "from 36 to 68 of an arena of 64"),
        ("launch %d,", "launch %c,", "has been freed"),
        ("host.free %d", "host.free %d\nhost.free %d", "has been freed"),
        ("host.free %d", "host.free %d\nhost.free %b", "did not come from the heap"),
        ("host.free %d", "", "buffers that nothing frees"),
        ("host.copy %b, %c", "", "before anything has written it"),
        ("tensor<9xf32>", "tensor<7xf32>", "copies 8 elements into a buffer of 7"),
        ("launch %a, %b", "launch %a, %x", "writes into an input"),
        ("host.output <position=0>", "host.alloc", "other than in the caller's buffer"),
    ],
)
def test_an_unsound_host_program_is_refused(right, wrong, complaint):
    with pytest.raises(lowerdeck.ModelError, match=complaint):
        run_program(PROGRAM.replace(right, wrong))


SWAP = in_map(
    """%shared = device.local : tensor<2xf32>
    device.items (l0 < 2) {
    loop.for (t0 < 2) {
    %a = simd.load %x[i0 * 4 + t0 * 2 + l0] : f32
    simd.store %shared[l0], %a
    device.barrier
    %b = simd.load %shared[1 - l0] : f32
    simd.store %out[i0 * 4 + t0 * 2 + l0], %b
    device.barrier <buffers=False>
    loop.yield
    }
    }""",
    *("i0 < 2", "8xf32"),
)
THROUGH_OUTPUT = SWAP.replace("%shared[", "%out[i0 * 4 + t0 * 2 + ").replace(
    "1 - l0] : f32", "1 - l0] : f32\ndevice.barrier <buffers=True>"
)


@pytest.mark.parametrize("body", [SWAP, THROUGH_OUTPUT.replace("barrier\n", "barrier <buffers=True>\n")])
def test_items_see_each_other_after_a_barrier(body):
    np.testing.assert_array_equal(run(body, "8xf32"), X.reshape(4, 2)[:, ::-1].ravel())


def test_groups_need_not_reach_the_same_barriers():
    body = SWAP.replace("barrier\n", "barrier\nloop.when <low=0, high=i0> {\ndevice.barrier\n}\n")
    np.testing.assert_array_equal(run(body, "8xf32"), X.reshape(4, 2)[:, ::-1].ravel())


UNSOUND_GROUPS = {
    "work-items, with no barrier between, writes": SWAP.replace("device.barrier\n", ""),
    "work-items, with no barrier between, reads": SWAP.replace("device.barrier <buffers=False>", ""),
    "reads element 1, which another of its work-items": THROUGH_OUTPUT,
    "reads element 1, which": SWAP.replace("device.barrier\n", "loop.when <low=0, high=i0> {\ndevice.barrier\n}\n"),
    "only 1 of a group's 2": SWAP.replace("t0 < 2", "t0 < l0 + 1"),
    "points have no order": SWAP.replace("barrier\n", "barrier\nloop.each (j0 < 2) {\ndevice.barrier\n}\n"),
    "different values to element 0": SWAP.replace("%out[i0 * 4 +", "%out["),
}


@pytest.mark.parametrize("complaint", UNSOUND_GROUPS)
def test_an_unsound_work_group_is_refused(complaint):
    with pytest.raises(lowerdeck.ModelError, match=complaint):
        run(UNSOUND_GROUPS[complaint], "8xf32")
