"""Each pass below `nn`: the interpreter gives the graph's results on the IR that the pass leaves."""

import random

import integer_motifs
import kernel_motifs
import motifs
import pytest
from drawn_kernels import irregular, row_steps
from lowerdeck.dialects import nn, program
from lowerdeck.errors import InputError, RunError
from lowerdeck.loops import Body, WriteOp, map_of
from lowerdeck.passes import cpu, gpu, loops, optimize
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F32, I32
from lowerdeck.testing.facts import most_varied
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.near_misses import nearly, unproven
from lowerdeck.testing.oracle import run_interpreted
from lowerdeck.testing.schedules import DrawSchedules
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of
from lowerdeck.testing.subjects import passes_of
from lowerdeck.testing.values import RANGES_KEY, make_inputs, trial_inputs
from lowering import AVX2, GPU, after
from pass_checks import alone, built, compare, family, up_to
from xdsl.dialects.builtin import UnitAttr
from xdsl.pattern_rewriter import RewritePattern

CONTROL = ["nn.if", "nn.loop", "nn.concat", "nn.scatter", "nn.reshape", "nn.neg"]
ROWS = ["nn.softmax", "nn.normalize", "nn.reduce", "nn.scan", "nn.sort", "nn.arg_reduce", "nn.add", "nn.transpose"]
MOVES = ["nn.transpose", "nn.reshape", "nn.slice", "nn.broadcast", "nn.pad", "nn.concat", "nn.add", "nn.reduce"]
LAYERS = [motifs.batch_norm, motifs.channels_first_layer, motifs.split_and_join, motifs.quantized_layer]
GENERAL = [
    family(generators_of(None), dtypes=ALL_TYPES),
    *(family(generators_of(ops)) for ops in (COMMON, CONTROL, ROWS)),
    family(LAYERS),
    alone(kernel_motifs.wide_layer),
] * 3
DENSE, INTEGERS = alone(kernel_motifs.dense_layer), alone(integer_motifs.integer_product)
BYTES, WINDOW, TIED = map(alone, [integer_motifs.byte_product, kernel_motifs.window_layer, kernel_motifs.tied_table])
ROW, OWN = family(generators_of(ROWS[:6]), 1), alone(row_steps)
IRREGULAR = [alone(irregular)] * 12
STORED, ZEROS, WIDE = map(
    alone, [integer_motifs.stored_product, integer_motifs.product_with_zeros, integer_motifs.wide_multiplier]
)
ATTENTION = family(generators_of(["nn.attention"]), 1)
DRAWN = (ATTENTION, DENSE, INTEGERS, BYTES, STORED, WINDOW, ROW, OWN)  # two in three of these get schedules at random
OF_INTEGERS = [INTEGERS, BYTES, INTEGERS, BYTES, alone(integer_motifs.widened_sum)] * 4
FUSING = [family(generators_of(MOVES), 8)] * 20 + [alone(kernel_motifs.shared_result)] * 32
FUNCTIONS = [alone(kernel_motifs.every_function), alone(kernel_motifs.half_casts)] * 5
RARE = (
    *(kernel_motifs.winograd_layer, kernel_motifs.nested_concat, kernel_motifs.small_power),
    *(kernel_motifs.long_sum, kernel_motifs.picture_norm, kernel_motifs.long_sort, row_steps),
    *(kernel_motifs.small_pads, kernel_motifs.first_layer, kernel_motifs.late_sizes),
    kernel_motifs.growing_state,
)
VNNI, ARM, SSE = (SetTarget("cpu", name, 3) for name in ("cascadelake", "cortex-a76", "x86-64"))
# Besides the general graphs, a pass gets those in which it has most to do.
MORE = {
    "lower-to-loops": [*map(alone, RARE)] * 6 + [alone(kernel_motifs.long_sort)] * 12,
    "spell-out-checks": [alone(kernel_motifs.late_sizes)] * 5,
    "fuse-producers": [*FUSING, *IRREGULAR, *[alone(kernel_motifs.one_element)] * 3],
    "fuse-epilogues": FUSING + IRREGULAR,
    "normalize-loops": [*IRREGULAR, *[OWN, DENSE, WINDOW] * 4],
    "choose-cpu-schedules": [*IRREGULAR * 2, *[OWN, alone(kernel_motifs.added_rows), DENSE, WINDOW] * 6],
    "choose-gpu-schedules": [*IRREGULAR, *[OWN, alone(kernel_motifs.added_rows), DENSE, WINDOW] * 4],
    "tile-attention": [ATTENTION] * 16,
    "fold-biases": [DENSE] * 20,
    "pack-weights": [DENSE, DENSE, WINDOW, TIED, TIED, INTEGERS, BYTES, STORED, WIDE] * 6,
    "tile": [alone(kernel_motifs.added_rows)] * 4,
    "vectorize": [OWN] * 8,
    "assign-buffers": [
        family(generators_of(["nn.loop", "nn.if", "nn.scatter", "nn.reshape"]), 2),
        alone(kernel_motifs.growing_state),
    ]
    * 5,
    "pack-gpu-weights": [DENSE, DENSE, WINDOW, TIED, TIED] * 5,
    "distribute": [DENSE] * 70 + [ROW] * 12 + [WINDOW] * 8 + [OWN] * 20 + [ATTENTION] * 6,
}
STANDARD = [
    *((AVX2, step) for step in (*loops.PASSES, *cpu.PLANNING, *cpu.LOWERING)),
    (SetTarget("cpu", "x86-64-v4", 3), cpu.SplitTasks()),
    *((GPU, step) for step in (*gpu.PLANNING, *gpu.LOWERING)),
]
# These have their own tests.
FOR_LARGE_TENSORS = ("share-layers", "split-batches", "fuse-bands", "split-reductions", "bypass-caches")
CASES = [
    *(
        (target, step, [*MORE.get(step.name, []), *GENERAL])
        for target, step in STANDARD
        if not step.name.startswith(("check-", "apply-", *FOR_LARGE_TENSORS))
    ),
    *((target, cpu.PackWeights(), OF_INTEGERS + [STORED] * count) for target, count in [(VNNI, 20), (ARM, 60)]),
    *((target, cpu.Vectorize(), OF_INTEGERS + [STORED] * 5) for target in (VNNI, ARM)),
    (SetTarget("opencl", profile="cpu"), gpu.Distribute(), GENERAL),
    (VNNI, loops.LowerToLoops(), [INTEGERS] * 60 + [ZEROS] * 40 + [alone(nearly(integer_motifs.integer_product))] * 15),
    (ARM, loops.LowerToLoops(), [INTEGERS, ZEROS] * 8),
    (SSE, cpu.ExpandFunctions(), FUNCTIONS),
]


@pytest.mark.parametrize(
    ("target", "step", "families"), CASES, ids=[f"{step}-{on.profile or on.cpu}" for on, step, _ in CASES]
)
def test_results_are_kept(target, step, families):
    adds_formulas = step in (loops.SpellOutChecks(), loops.LowerToLoops(), cpu.ExpandFunctions())
    compared, trials = 0, 4 if adds_formulas else 2
    for number, module in enumerate(built(families, f"{step} {target.profile or target.cpu}")):
        is_drawn = families[number] in DRAWN and random.Random(number).randrange(3)
        passes = pipeline(target, extra={"loops": [DrawSchedules(number)] if is_drawn else []})
        compared += compare(up_to(passes, step), module, number, trials)
    assert compared, "it never fired"


@pytest.mark.parametrize("step", [loops.LowerToLoops()], ids=str)
def test_each_op_keeps_results(step):
    passes = up_to(pipeline(AVX2), step)
    for kind in nn.OPS:
        count = 10 if kind in (nn.PadOp, nn.GatherOp, nn.ConvOp, nn.PoolOp) else 4
        count = 1 if issubclass(kind, nn.ElementwiseOp | nn.SequenceOp) else count
        candidates = built([alone(GENERATORS[kind.name])] * (count * 6 if count > 1 else 1), kind.name)
        for number, module in enumerate(most_varied(candidates, count)):
            compare(passes, module, number)


@pytest.mark.parametrize("step", [loops.LowerToLoops()], ids=str)
def test_graphs_that_are_not_optimised_keep_results(step):
    """They have what `simplify` leaves none of, such as small powers and nested concatenations."""
    passes = [own for own in up_to(pipeline(AVX2), step) if own not in optimize.PASSES]
    families = [*map(alone, [kernel_motifs.small_power, kernel_motifs.nested_concat] * 4), *GENERAL]
    compared = [compare(passes, module, number) for number, module in enumerate(built(families, "plain"))]
    assert any(compared), "it never fired"


def faults(module, inputs):
    try:
        run_interpreted(module, inputs)
    except RunError:
        return True
    return False


def division(d):
    x = d.tensor("i")
    return x.apply(d.one_of([nn.DivOp, nn.ModOp, nn.RemOp]), d.input(x.type))


@pytest.mark.parametrize("generator", [GENERATORS["nn.gather"], GENERATORS["nn.scatter"], division])
def test_faults_are_kept(generator):
    """Other tests skip the inputs on which a graph faults."""
    outcomes = set()
    for seed in range(12):
        module = build_graph(random.Random(seed).randrange, [generator], 1, [I32], open_sizes=False)
        program.main_function(module).attributes.pop(RANGES_KEY, None)
        lowered = after([AVX2, *loops.PASSES], module)
        outcomes |= {(faults(module, inputs), faults(lowered, inputs)) for inputs in trial_inputs(module, 2, seed)}
    assert outcomes == {(True, True), (False, False)}


@pytest.mark.parametrize(
    "name", ["add", "select", "concat", "matmul", "conv", "conv_transpose", "scatter", "quantize", "requantize", "nms"]
)
def test_sizes_that_disagree_are_still_refused(name):
    """No pass may lose a check on open sizes."""
    for module in built([family([unproven(GENERATORS[f"nn.{name}"])], 1, [F32])] * 5, name):
        lowered = after(pipeline(AVX2, until="loops"), module)
        for inputs in trial_inputs(module, 3):
            assert faults(module, inputs) == faults(lowered, inputs), str(module)


def test_checks_that_differ_slightly_are_still_refused():
    def checks(d):
        x, y = (d.input(nn.TensorType.of(F32, [sizes.symbol(name)])) for name in "nm")
        for _ in range(d.between(2, 3)):
            low, high = (x.shape[0] + d.one_in(4), y.shape[0])[:: d.one_of([1, -1])]
            d.graph.insert(nn.CheckOp.make(low=low, high=high, message="{0} and {1}", equal=d.one_in(2)))
        return [-x, -y]

    for module in built([alone(checks)] * 40, "checks"):
        lowered = after(pipeline(AVX2, until="loops"), module)
        for inputs in (make_inputs(module, "counting", 0, [2, size]) for size in range(5)):
            assert faults(module, inputs) == faults(lowered, inputs), str(module)


class Recompute(RewritePattern):
    """Writes what `recompute` makes of each written value, as a user's pattern may."""

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, WriteOp) and op.parent_op() is (kernel := map_of(op)) and "done" not in op.attributes:
            op.attributes["done"] = UnitAttr()
            try:
                again = Body.before(op).recompute(op.value, {axis: axis for axis, _ in kernel.axes})
            except InputError as error:
                assert "cannot be recomputed" in str(error)
            else:
                op.operands[list(op.operands).index(op.value)] = again.ssa


def test_recomputed_values_keep_results():
    passes = [*pipeline(AVX2, until="loops"), *passes_of(Recompute())]
    assert sum(compare(passes, module, seed, 2) for seed, module in enumerate(built(GENERAL, "again"))) > 8
