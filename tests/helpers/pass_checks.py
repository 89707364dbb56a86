"""Compares what a pass below `nn` leaves with the graph that it came from, in the interpreter."""

import random
from contextlib import suppress
from functools import partial

from lowerdeck.dialects import program
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.strategies import ALL_TYPES, build_graph
from lowerdeck.testing.subjects import Rewriting
from lowerdeck.testing.values import make_inputs, trial_inputs
from lowerdeck.testing.watching import Idle, Watch
from lowering import after


def family(generators, max_ops=6, dtypes=(F32,)):
    return partial(build_graph, generators=generators, max_ops=max_ops, dtypes=dtypes)


def alone(generator):
    return family([generator], 1, ALL_TYPES)


def built(families, seed):
    return [build(random.Random(f"{seed} {number}").randrange) for number, build in enumerate(families)]


def up_to(passes, step):
    """With `step` in place of the pass of its kind, if it has options of its own."""
    position = passes.index(step) if step in passes else [own.name for own in passes].index(step.name)
    return [*passes[:position], step]


def compare(passes, module, seed, trials=4, also_empty=False):
    """Whether the last pass fired, and a result was compared. At fixed sizes, only the last `trials` sets are run."""
    *earlier, step = passes
    watch, inputs = Watch([step], stops_idle=True), list(trial_inputs(module, 4, seed))
    is_open = program.input_symbols(program.main_function(module))
    inputs = inputs[0 if is_open else -trials :] + [make_inputs(module, "random", seed, [0, 3, 2])] * also_empty
    subject = lambda module: Rewriting([watch.wrap(step)])(after(earlier, module))
    with suppress(NothingCompared, Idle):
        example = find(subject, module, inputs)
        assert example is None, Rewriting(passes).explain(example)
        return True
    return False
