"""Unbind and the sequence ops against Python's lists."""

import lowerdeck
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from legalizing import ENGINES, assert_same, compile_on, examples, legalized, module_of, sequence, tensor
from lowerdeck.dialects import nn
from lowerdeck.passes.legalize import RecognizeUnbind
from lowerdeck.symbolic import sizes

F32, I64 = np.float32, np.int64
on_every_engine = pytest.mark.parametrize("engine", ENGINES)


def numbered(*shape, start=0):
    return np.arange(start, start + np.prod(shape, dtype=int), dtype=F32).reshape(shape)


def symbols_for(graph, shape):
    return [graph.fresh_symbol() for size in shape if size is None]


def at(items, position):
    graph = items.graph
    return items.apply(nn.SequenceAtOp, graph.lift(position, I64), defines=symbols_for(graph, items.shape))


def joined(items, axis, stack=False):
    defines = symbols_for(items.graph, nn.SequenceConcatOp.joined_shape(items.type, axis, stack))
    return items.apply(nn.SequenceConcatOp, axis=axis, stack=stack, defines=defines)


@on_every_engine
def test_a_static_unbind_has_a_result_for_each_position(engine):
    @examples(engine, 25, 5)
    @given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(0, 3))
    def check(shape, axis):
        x, axis = numbered(*shape), axis % len(shape)
        module = module_of(lambda graph, x: graph.build_all(nn.UnbindOp, x, axis=axis), tensor(F32, *shape))
        assert_same(compile_on(engine, module).run({"x0": x}), [x.take(i, axis) for i in range(shape[axis])])

    check()


@on_every_engine
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_open_unbind_gives_a_sequence(engine, axis):
    def build(graph, x, position):
        rows = x.apply(nn.UnbindOp, axis=axis)
        return rows, rows.apply(nn.SequenceLengthOp), at(rows, position)

    model = compile_on(engine, module_of(build, tensor(F32, "a", "b", "c"), tensor(I64)))
    for shape in [(2, 3, 4), (1, 1, 1), (5, 1, 2)]:
        x, length = numbered(*shape), shape[axis]
        rows = [x.take(i, axis) for i in range(length)]
        for position in (length, -length - 1, 2**62):
            with pytest.raises(lowerdeck.LowerdeckError, match=r"'subject'.*outside the sequence"):
                model(x, position)
        for position in range(-length, length):
            assert_same(model(x, position), [rows, I64(length), rows[position]])


def test_reading_an_element_copies_nothing_else():
    module = module_of(lambda graph, x, i: at(x.apply(nn.UnbindOp, axis=1), i), tensor(F32, 8, "n", 4), tensor(I64))
    assert all(sizes.is_static(result.type.shape) for op in legalized(module).walk() for result in op.results)


@pytest.mark.parametrize(
    ("positions", "recognized"), [([0, 1, 2], True), ([2, 0, 1, 0], True), ([0, 1], False), ([1, 2], False)]
)
def test_squeezed_slices_are_an_unbind_if_they_cover_the_axis(positions, recognized):
    module = module_of(lambda graph, x: [x.take(1, i) for i in positions], tensor(F32, "n", 3, 2))
    RecognizeUnbind().apply(None, module)
    assert [op.axis for op in module.walk() if isinstance(op, nn.UnbindOp)] == [1] * recognized
    x = numbered(2, 3, 2)
    assert_same(compile_on("interp", module)(x), [x[:, i] for i in positions])


STEP = st.tuples(st.sampled_from(["append", "insert", "erase", "at"]), st.integers(-4, 4), st.booleans())


@on_every_engine
def test_a_sequence_behaves_as_a_list(engine):
    """A position is a constant or comes from an input, and may be out of range."""

    @examples(engine, 150, 20)
    @given(
        st.sampled_from(["input", "uniform input", "unbind", "construct", "empty"]),
        st.lists(st.integers(0, 3), min_size=1, max_size=5),
        st.booleans(),
        st.lists(STEP, max_size=4),
    )
    def check(source, widths, ragged_item, steps):
        uniform = source in ("uniform input", "unbind")
        elements = [numbered(2, 2 if uniform else width, start=10 * i) for i, width in enumerate(widths)]
        item = -numbered(2, 3 if ragged_item else 2, start=1)

        def build(graph, given, stacked, item, positions):
            items, read = given, []
            if source == "unbind":
                items = stacked.apply(nn.UnbindOp, axis=0)
            elif source == "construct":
                items = graph.build(nn.SequenceConstructOp, *map(graph.constant, elements))
            elif source == "empty":
                items = graph.build(nn.SequenceEmptyOp, dtype=item.dtype).apply(nn.SequenceInsertOp, item)
            for i, (kind, position, constant) in enumerate(steps):
                place = graph.constant(position, I64) if constant else positions.take(0, i)
                if kind == "at":
                    read.append(at(items, place))
                elif kind == "erase":
                    items = items.apply(nn.SequenceEraseOp, place)
                else:
                    items = items.apply(nn.SequenceInsertOp, item, *[place] * (kind == "insert"))
            return items, items.apply(nn.SequenceLengthOp), joined(items, 1), *read

        want, read, faults = [item] if source == "empty" else list(elements), [], False
        for kind, position, _ in steps:
            if faults := kind != "append" and not -len(want) <= position < len(want) + (kind == "insert"):
                break
            if kind == "at":
                read.append(want[position])
            elif kind == "erase":
                del want[position]
            else:
                want.insert(position if kind == "insert" else len(want), item)

        types = [sequence(F32, 2, 2 if uniform else None), tensor(F32, "n", 2, 2), tensor(F32, *item.shape)]
        model = compile_on(engine, module_of(build, *types, tensor(I64, len(steps))))
        stacked = np.stack(elements) if uniform else numbered(0, 2, 2)
        inputs = elements, stacked, item, np.array([position for _, position, _ in steps], I64)
        if faults:
            with pytest.raises(lowerdeck.LowerdeckError, match=r"'subject'.*outside the sequence"):
                model(*inputs)
        else:
            assert_same(model(*inputs), [want, I64(len(want)), np.concatenate([item[:, :0], *want], 1), *read])

    check()


@on_every_engine
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_splitting_and_joining_along_any_axis(engine, axis):
    def build(graph, x, lengths):
        pieces = x.apply(nn.SequenceSplitOp, lengths, axis=axis)
        return pieces, joined(pieces, axis)

    model = compile_on(engine, module_of(build, tensor(F32, "a", "b", "c"), tensor(I64, "n")))
    for lengths in ([5], [2, 0, 0, 3], [0, 1, 4, 0], [0], []):
        x = numbered(*(sum(lengths) if i == axis else 2 + i for i in range(3)))
        assert_same(model(x, np.array(lengths, I64)), [np.split(x, np.cumsum(lengths, dtype=I64), axis)[:-1], x])
    for lengths in ([2], [4, -1], [2**62] * 4 + [3]):
        with pytest.raises(lowerdeck.LowerdeckError, match=r"'subject'.*lengths of the pieces"):
            model(numbered(3, 3, 3), lengths)


@on_every_engine
@pytest.mark.parametrize("shape", [(None, None), (2, 3), ("rows", 3)])
@pytest.mark.parametrize("stack", [False, True])
def test_joining_equal_elements(engine, shape, stack):
    axes = range(2 + stack)
    module = module_of(lambda graph, items: [joined(items, axis, stack) for axis in axes], sequence(F32, *shape))
    model, elements = compile_on(engine, module), [numbered(2, 3, start=10 * i) for i in range(4)]
    assert_same(model(elements), [(np.stack if stack else np.concatenate)(elements, axis) for axis in axes])
    assert [result.shape[axis] for axis, result in enumerate(model([]))] == [0] * len(axes)
    if None in shape:
        with pytest.raises(lowerdeck.LowerdeckError, match=r"'subject'.*sizes differ"):
            model([numbered(2, 3), numbered(3, 2)])


@on_every_engine
@pytest.mark.parametrize("growing", [False, True])
def test_a_loop_appends_to_a_sequence_in_a_branch(engine, growing):
    def build(graph, x, trips):
        def body(trip, state):
            (items,), item = state, (x.slice(0, 0, trip) if growing else x) * trip
            even = (graph.sizes(trip) % 2).equal(0)
            return None, nn.build_if(graph, even, lambda: [items.apply(nn.SequenceInsertOp, item)], lambda: [items]), []

        empty = graph.build(nn.SequenceEmptyOp, dtype=x.dtype)
        (items,), _ = nn.build_loop(graph, graph.bind_size(trips), None, [empty], body)
        return items, joined(items, 0)

    model, x = compile_on(engine, module_of(build, tensor(F32, "n", 2), tensor(I64))), numbered(6, 2)
    for trips in (0, 1, 6):
        want = [(x[:trip] if growing else x) * trip for trip in range(0, trips, 2)]
        assert_same(model(x, trips), [want, np.concatenate([x[:0], *want])])


@on_every_engine
def test_branches_give_sequences_of_different_forms(engine):
    def build(graph, flag, x, position):
        def ragged():
            items = graph.build(nn.SequenceConstructOp, x.take(0, 0), x.reshape([x.count]))
            return items, graph.build(nn.SequenceEmptyOp, dtype=x.dtype), at(items, position)

        def uniform():
            return [x.apply(nn.UnbindOp, axis=0)] * 2 + [x.take(0, 0)]

        items, *others = nn.build_if(graph, flag, ragged, uniform)
        return items, *others, at(items, position), graph.build(nn.SequenceEmptyOp, dtype=x.dtype)

    model, x = compile_on(engine, module_of(build, tensor(bool), tensor(F32, "n", 2), tensor(I64))), numbered(3, 2)
    assert_same(model(True, x, 1), [[x[0], x.ravel()], [], x.ravel(), x.ravel(), []])
    assert_same(model(False, x, 1), [list(x), list(x), x[0], x[1], []])
