"""The process that `fuzz` starts. It tries one seed after another, and reports on each in lines of JSON."""

import faulthandler
import itertools
import json
import os
import random
import sys
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from ..extensions import load, registry
from ..machines import target_named
from ..machines.cpus import NAMED_CPUS, cpu_for
from ..machines.gpus import CUDA_PROFILES, PROFILES, ROCM_PROFILES
from ..passes.pipeline import expanded, spelled_out
from ..passes.target import SetTarget
from ..tensors import dtypes
from . import onnx_peer
from .counterexamples import NothingCompared, find, shrink
from .custom_ops import custom_generators
from .draft import VOLUME
from .fuzz import Variations
from .pipelines import Refused, allowing_refusal, disordered, drawn_schedules
from .strategies import ALL_TYPES, COMMON, build_graph, generators_of
from .subjects import Compiling, Rewriting
from .values import trial_inputs

CPUS = tuple(NAMED_CPUS)
GPUS = (
    *(SetTarget("opencl", profile=name) for name in PROFILES),
    *(SetTarget("cuda", profile=name) for name in list(CUDA_PROFILES)[:2]),  # later ones differ only in their cores
    *(SetTarget("rocm", profile=name) for name in ROCM_PROFILES),
)
LARGE = 100_000  # elements: enough for whole tiles, cache blocks and several threads
HANG_SECONDS = 180
SHRINK_SECONDS = 10
_DEEP_EVERY = 53  # seeds, of which one is a stack of layers


def generate(seed: int, against: str) -> ModuleOp:
    chance = random.Random(seed)
    max_ops = chance.choice([1, 4, 8, 16])
    if against == "onnxruntime":
        return build_graph(
            chance.randrange, generators_of(None), max_ops, chance.choice([[dtypes.F32], onnx_peer.TYPES])
        )
    # A few kinds of ops at a time meet each other far more often than all of them together would.
    ops = chance.choice([None, None, COMMON, chance.sample(COMMON, 4)])
    if (custom := list(custom_generators())) and chance.random() < 0.5:
        ops = [*custom, *chance.sample(COMMON, 3)]
    types = chance.choice([ALL_TYPES, [dtypes.F32], [dtypes.F32], [dtypes.I8, dtypes.U8, dtypes.I16, dtypes.I32]])
    room = chance.choice([VOLUME, VOLUME, LARGE])
    if seed % _DEEP_EVERY == _DEEP_EVERY - 1:
        ops, max_ops = ["loop.layers"], 1
    return build_graph(chance.randrange, generators_of(ops), max_ops, types, room=room)


def _machine_for(target: str, seed: int) -> SetTarget:
    """The interpreter takes turns with every machine, and a CPU with the processors whose code it can run."""
    threads, kind = 1 + seed % 3, target_named(target)
    if not kind.compiles():
        if seed % 4 == 3:
            return GPUS[seed // 4 % len(GPUS)]
        return SetTarget("cpu", CPUS[seed // 4 % len(CPUS)], threads)
    runnable = [name for name in NAMED_CPUS if kind.takes_cpu and not cpu_for(name).lacking_here()]
    return SetTarget(target, runnable[seed // 2 % len(runnable)] if runnable and seed % 2 else "host", threads)


def against_interpreter(module: ModuleOp, target: str, seed: int, variations: Variations) -> str | None:
    """Compares with the interpreter. That target itself runs scheduled IR, which detects out-of-bounds reads."""
    machine, chance = _machine_for(target, seed), random.Random(f"variations {seed}")
    is_disordered = variations.random_pipelines and chance.random() < 0.7
    is_drawn = variations.random_schedules and chance.random() < (0.3 if is_disordered else 0.9)
    drawn = {"loops": drawn_schedules(machine, chance)} if is_drawn else {}
    own = [machine, *registry().parse(variations.passes)]
    steps = spelled_out(expanded(empty := ModuleOp([]), own, "schedule", drawn), empty)
    steps = disordered(steps, chance) if is_disordered else steps
    if target_named(target).compiles():
        subject = Compiling(target, threads=machine.threads, cpu=machine.cpu, steps=steps)
    else:
        subject = Rewriting(steps)
    # Graphs have float64, which a GPU may lack.
    judged = allowing_refusal(subject) if is_disordered or machine.profile else subject
    if not (example := find(judged, module, trial_inputs(module, 4, seed))):
        return None
    description = subject.explain(shrink(judged, example, SHRINK_SECONDS))
    return f"{description}\nthe pipeline: {','.join(map(str, steps))}" if is_disordered or is_drawn else description


def against_onnxruntime(module: ModuleOp, target: str, seed: int) -> str | None:
    """Both get the graph as an ONNX model, and both must agree with the interpreter, so either can be blamed."""
    trials = list(onnx_peer.finite_trials(module, 3, seed))
    culprits = {
        onnx_peer.in_onnxruntime(): "ONNX Runtime, compared with the interpreter,",
        onnx_peer.imported_again(None, target, 1 + seed % 3): f"importing from ONNX for {target}",
    }
    for subject, culprit in culprits.items():
        if example := find(subject, module, trials):
            return shrink(subject, example, SHRINK_SECONDS).describe(culprit)
    return None


def main(target: str, against: str, first_seed: str, options: str) -> None:
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that stray prints cannot be mistaken for reports
    faulthandler.enable()

    def report(event: str, text: str = "") -> None:
        print(json.dumps([event, text]), file=reports, flush=True)

    variations = Variations(**json.loads(options))
    load(*variations.load)
    compare = partial(against_interpreter, variations=variations) if against == "interp" else against_onnxruntime
    for seed in itertools.count(int(first_seed)):
        module = generate(seed, against)
        report("started", str(module))
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            description = compare(module, target, seed)
            report("failed" if description else "passed", description or "")
        except Refused:
            report("refused")
        except NothingCompared:
            report("skipped")


if __name__ == "__main__":
    main(*sys.argv[1:])
