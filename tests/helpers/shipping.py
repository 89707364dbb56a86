"""Checks that real models give the same results compiled, reloaded in a new process, unpickled, and from C.

    python tests/helpers/shipping.py FOLDER [--only NAME…] [--c NAME…] [--cpus x86-64 cortex-a76] [--target opencl]

FOLDER has the models, a manifest.json that gives their inputs' `test_shape` and `range`, and images/astronaut.png.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import c_programs
import lowerdeck
import numpy as np
from lowerdeck.driver import Compilation
from lowerdeck.frontends.options import ImportOptions
from lowerdeck.frontends.sources import open_source
from lowerdeck.tools.comparison.peers import installed_peer
from lowerdeck.tools.comparison.references import judge
from PIL import Image

RELOAD = """if 1:
    import lowerdeck, pickle, sys
    path, inputs, pickled = pickle.load(sys.stdin.buffer)
    results = [model.run(inputs) for model in (lowerdeck.load(path), pickle.loads(pickled))]
    assert not {"xdsl", "onnx"} & set(sys.modules)
    pickle.dump(results, sys.stdout.buffer)"""


def input_for(entry, folder):
    """A picture where one fits, so that detectors find something."""
    shape, (low, high) = entry["test_shape"], entry["range"]
    values = np.random.default_rng(0).random(shape)
    if len(shape) == 4 and 3 in (shape[1], shape[3]):
        is_planar = shape[1] == 3
        picture = Image.open(folder / "images/astronaut.png").convert("RGB").resize(shape[1 + is_planar :][1::-1])
        values[:] = np.asarray(picture).transpose((2, 0, 1) if is_planar else (0, 1, 2)) / 255
    return np.asarray(low + values * (high - low)).astype(entry["dtype"])


def is_identical(got, want):
    return [(x.dtype, x.shape, x.tobytes()) for x in got] == [(x.dtype, x.shape, x.tobytes()) for x in want]


def verdicts(entry, flags, work):
    source, inputs = flags.folder / entry["file"], {x["name"]: input_for(x, flags.folder) for x in entry["inputs"]}
    model = lowerdeck.compile(source, flags.target)
    model.save(work / "m.ldk")
    sent = pickle.dumps((work / "m.ldk", inputs, pickle.dumps(model)))
    want = model.run(inputs)
    results = pickle.loads(subprocess.check_output([sys.executable, "-c", RELOAD], input=sent))
    yield from zip(("reloaded", "unpickled"), (is_identical(got, want) for got in results))
    reference = Compilation(open_source(source), ImportOptions())
    for cpu in flags.cpus if any(name in source.name for name in flags.c) else ():
        program = c_programs.Program(c_programs.emit(source, work / "m", "--cpu", cpu), cpu)
        (got,) = program.run([inputs[info.name] for info in model.inputs])
        differences = judge(reference, installed_peer(reference.source), inputs, got)
        yield f"C on {cpu}", all(difference.ok for difference in differences) and all(x.size for x in got)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the models' names")
    parser.add_argument("--c", nargs="+", default=[], help="the models to run from C too, beside their own runtime")
    parser.add_argument("--cpus", nargs="+", default=["host", *c_programs.EMULATED])
    parser.add_argument("--target", default="cpu")
    flags, checked = parser.parse_args(), []
    for entry in json.loads((flags.folder / "manifest.json").read_text()):
        if any(name in entry["file"] for name in flags.only):
            with tempfile.TemporaryDirectory() as work:
                found = dict(verdicts(entry, flags, Path(work)))
            print(
                entry["file"],
                *(f"{what}: {'ok' if ok else 'WRONG'}" for what, ok in found.items()),
                sep="  ",
                flush=True,
            )
            checked.append(all(found.values()))
    print(f"{sum(checked)} of {len(checked)} models are right")
    return int(not checked or not all(checked))


if __name__ == "__main__":
    sys.exit(main())
