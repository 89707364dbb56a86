"""An op with a kernel of its own, whose steps are drawn. Its loops share memory in ways that no `nn` op's do."""

import numpy as np
from lowerdeck.dialects.base import op_definition
from lowerdeck.rewriting import CustomOp, TensorType, operand_def, param, result_def
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import I32, I64

STEPS = ("mirror", "sum", "mirror", "dot", "peak", "first", "look_up", "pairs", "running", "table")


@op_definition  # and not registered, which would turn the cache off for the whole process
class RowSteps(CustomOp):
    """Each row has a number and two lists. A step changes the number, or fills the other list and swaps the two."""

    name = "test.row_steps"
    x = operand_def(TensorType)
    first = result_def(TensorType)
    second = result_def(TensorType)
    steps: tuple = param(())

    @staticmethod
    def infer_type(x, *, steps):
        return [x, x]

    @staticmethod
    def evaluate(x, *, steps):
        a, b, total, length = x.copy(), -x, np.ones((len(x), 1), x.dtype), x.shape[1]
        for step in steps:
            if step in ("sum", "dot"):
                total = (a * x if step == "dot" else a).sum(1, x.dtype, keepdims=True)
            elif step == "peak":
                total = (a * x).max(1, keepdims=True)
            elif step == "first":
                a[:, :1] = total
            else:
                lists = {
                    "mirror": a[:, ::-1],
                    "look_up": np.take_along_axis(a, x.clip(0, length - 1), 1),
                    "pairs": (a[:, :, None] ^ a[:, None, :]).sum(2, x.dtype),
                    "running": a.cumsum(1, x.dtype),
                    "table": a * np.arange(length, dtype=x.dtype) + x.dtype.type(length),
                }
                a, b = lists[step] + total, a
        return (a, b)[:: -1 if _swaps(steps) % 2 else 1]

    @staticmethod
    def build_kernel(loops, x, *, steps):
        (rows, length), dtype = x.type.shape, x.type.dtype
        if "table" in steps:  # a kernel may be several maps
            x = loops.tabulate(x.type, lambda body, index, source=x: body.read(source, index))

        def fill(body, index, a, b):
            at = lambda tensor, j: body.read(tensor, [*index, j])
            with body.each([length]) as (j,):
                body.write(a, [*index, j], at(x, j))
                body.write(b, [*index, j], -at(x, j))
            total = body.scalar(1, dtype)
            for step in steps:
                a, b, total = _step(body, step, index, x, a, b, total)

        return loops.map([rows], [x.type, x.type], fill)


def _swaps(steps):
    return sum(step not in ("sum", "dot", "peak", "first") for step in steps)


def _step(body, step, index, x, a, b, total):
    length, dtype = x.type.shape[1], x.type.dtype
    at = lambda tensor, j: body.read(tensor, [*index, j])
    totals = {
        "sum": lambda: body.reduce("add", [length], lambda k: at(a, k)),
        "dot": lambda: body.contract(dtype, [length], lambda k: (at(a, k), at(x, k))),
        "peak": lambda: body.reduce("max", [length], lambda k: at(a, k) * at(x, k)),
    }
    elements = {
        "mirror": lambda j: at(a, length - 1 - j),
        "look_up": lambda j: at(a, body.look_up(at(x, j), length)),
        "pairs": lambda j: body.reduce("add", [length], lambda k: at(a, j) ^ at(a, k)),
        "table": lambda j: (
            at(a, j) * body.scalar(j, dtype) + body.reduce("add", [length], lambda k: body.scalar(1, dtype))
        ),
    }

    def trip(k, running):
        body.write(b, [*index, k], (running := running + at(a, k)))
        return [running]

    if step in totals:
        return a, b, totals[step]()
    if step == "first":
        body.write(a, [*index, 0], total)
        return a, b, total
    if step == "running":
        body.loop(length, trip, [total])
    else:
        with body.each([length]) as (j,):
            body.write(b, [*index, j], elements[step](j) + total)
    return b, a, total


def row_steps(d):
    shape = [d.one_of([3, 1, sizes.symbol("n")]), d.one_of([5, 2, 8, 19, 40])]
    x = d.input(TensorType.of(d.one_of([I32, I32, I64]), shape), (-3, 20))
    made = d.graph.build_all(RowSteps, x, steps=tuple(d.one_of(STEPS) for _ in range(d.between(1, 6))))
    return [-made[0], made[1]] if d.one_in(3) else made


FORMS = ("triangle", "window", "mirrored", "swapped")


@op_definition
class Irregular(CustomOp):
    """Maps that look like a product, a stencil or a copy, but whose points run different loops or write elsewhere."""

    name = "test.irregular"
    x = operand_def(TensorType)
    result = result_def(TensorType)
    form: str = param("triangle")

    @staticmethod
    def infer_type(x, *, form):
        return x

    @staticmethod
    def evaluate(x, *, form):
        sums = {"triangle": lambda: np.tril(x) @ x, "window": lambda: x.cumsum(0, x.dtype)}
        return sums[form]() if form in sums else x[::-1] if form == "mirrored" else x.T

    @staticmethod
    def build_kernel(loops, x, *, form):
        def fill(body, index, out):
            (row, column), at = index, lambda *place: body.read(x, place)
            if form == "triangle":
                body.write(out, index, body.contract(x.type.dtype, [row + 1], lambda k: (at(row, k), at(k, column))))
            elif form == "window":
                body.write(out, index, body.reduce("add", [row + 1], lambda k: at(k, column)))
            else:
                body.write(out, [x.type.shape[0] - 1 - row, column] if form == "mirrored" else index[::-1], at(*index))

        return loops.map(x.type.shape, [x.type], fill)


def irregular(d):
    side = d.one_of([8, 17, 32, 3])
    y = d.input(TensorType.of(I32, [side, side]), (-9, 9)).apply(Irregular, form=d.one_of(FORMS))
    return y.reduce("add", [d.choose(2)]) if d.one_in(3) else y + 1
