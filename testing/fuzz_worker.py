"""The process that `fuzz` starts. It tries one seed after another, and reports on each in lines of JSON."""

import faulthandler
import itertools
import json
import os
import random
import sys
from collections.abc import Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from .. import api
from ..errors import RunError
from ..machines import target_named
from ..machines.cpus import NAMED_CPUS
from ..passes.pipeline import pipeline
from ..passes.target import SetTarget
from ..tensors import dtypes
from .counterexamples import NothingCompared, Recorder, Run, find, shrink
from .draft import VOLUME
from .onnx_export import EXPORTED_OPS, NotExportable, export
from .oracle import run_interpreted
from .strategies import ALL_TYPES, COMMON, build_graph, generators_of
from .subjects import Compiling, Rewriting
from .values import Inputs, trial_inputs

CPUS = tuple(NAMED_CPUS)
LARGE = 100_000  # elements: enough for whole tiles, cache blocks and several threads
HANG_SECONDS = 180
SHRINK_SECONDS = 10


def generate(seed: int, against: str) -> ModuleOp:
    chance = random.Random(seed)
    max_ops = chance.choice([1, 4, 8, 16])
    if against == "onnxruntime":
        return build_graph(chance.randrange, generators_of(EXPORTED_OPS), max_ops, [dtypes.F32], open_sizes=False)
    # A few kinds of ops at a time meet each other far more often than all of them together would.
    ops = chance.choice([None, None, COMMON, chance.sample(COMMON, 4)])
    types = chance.choice([ALL_TYPES, [dtypes.F32], [dtypes.F32], [dtypes.I8, dtypes.U8, dtypes.I16, dtypes.I32]])
    room = chance.choice([VOLUME, VOLUME, LARGE])
    return build_graph(chance.randrange, generators_of(ops), max_ops, types, room=room)


def against_interpreter(module: ModuleOp, target: str, seed: int) -> str | None:
    """Compares with the interpreter. That target itself runs scheduled IR, which detects out-of-bounds reads."""
    if not target_named(target).compiles():
        subject = Rewriting(pipeline(SetTarget("cpu", CPUS[seed % len(CPUS)], threads=1 + seed % 3)))
    else:
        runnable = [
            name for name, cpu in NAMED_CPUS.items() if target_named(target).takes_cpu and not cpu.lacking_here()
        ]
        cpu = runnable[seed // 2 % len(runnable)] if runnable and seed % 2 else "host"
        subject = Compiling(target, threads=1 + seed % 3, cpu=cpu)
    example = find(subject, module, trial_inputs(module, 4, seed))
    return example and subject.explain(shrink(subject, example, SHRINK_SECONDS))


def _finite_trials(module: ModuleOp, seed: int) -> Iterator[Inputs]:
    """Only finite inputs, since ONNX leaves many operators' results on NaN and infinities unspecified."""
    for inputs in trial_inputs(module, 3, seed):
        try:
            run_interpreted(module, inputs, recorder := Recorder())
        except RunError:
            continue
        if all(np.isfinite(array).all() for array in recorder.seen.values()):
            yield inputs


def against_onnxruntime(module: ModuleOp, target: str, seed: int) -> str | None:
    """Both get the graph as an ONNX model, and both must agree with the interpreter, so either can be blamed."""
    import onnxruntime

    def peer(module: ModuleOp) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = exported(module)
        try:
            session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as refusal:
            raise NothingCompared from refusal

        def run(inputs: Inputs) -> list:
            try:
                return list(session.run(None, inputs))
            except Exception as refusal:
                raise NothingCompared from refusal

        return run

    def ours(module: ModuleOp) -> Run:
        return api.compile(exported(module), target, threads=1 + seed % 3).run

    def exported(module: ModuleOp) -> bytes:
        try:
            return export(module).SerializeToString()
        except NotExportable:
            raise NothingCompared from None

    trials = list(_finite_trials(module, seed))
    culprits = {peer: "ONNX Runtime, compared with the interpreter,", ours: f"importing from ONNX for {target}"}
    for subject, culprit in culprits.items():
        if example := find(subject, module, trials):
            return shrink(subject, example, SHRINK_SECONDS).describe(culprit)
    return None


def main(target: str, against: str, first_seed: str) -> None:
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that stray prints cannot be mistaken for reports
    faulthandler.enable()

    def report(event: str, text: str = "") -> None:
        print(json.dumps([event, text]), file=reports, flush=True)

    compare = against_interpreter if against == "interp" else against_onnxruntime
    for seed in itertools.count(int(first_seed)):
        module = generate(seed, against)
        report("started", str(module))
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            description = compare(module, target, seed)
            report("failed" if description else "passed", description or "")
        except NothingCompared:
            report("skipped")


if __name__ == "__main__":
    main(*sys.argv[1:])
