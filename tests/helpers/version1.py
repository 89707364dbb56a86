"""The models behind `tests/deploy/version1/`, which holds what the first release made of them.

A released format never changes. As a script, this is the record of how those files were written: its argument is the
folder with that release's commands.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import small_models

FOLDER = Path(__file__).parents[1] / "deploy" / "version1"
PHASES = ("import", "legalize", "optimize", "loops", "schedule")


# Run by that release's Python. A model that compiles at the call pickles with its source and its options.
_PICKLING = """
import lowerdeck, pickle, sys
compiled = lowerdeck.compile(sys.argv[1], cpu="x86-64", threads=2)
late = lowerdeck.compile(sys.argv[2], cpu="x86-64", threads=2, conv_strategy="direct")
things = [compiled, late, compiled.inputs[0], lowerdeck.Quantization((0.5,), (3,)), lowerdeck.RunError("bad", "mend")]
open(sys.argv[3], "wb").write(pickle.dumps(things))
"""


def _noise(*shape):
    return (np.sin(np.arange(np.prod(shape)) * 0.7) / 3).astype("f").reshape(shape)


def lookup():
    text = """m (float[n, 3] x, int64[1] at) => (float[n, 2] y, float[1, 2] row, int64[2, k] positive) {
        product = MatMul(x, w)
        y = Relu(product)
        [pick] row = Gather(y, at)
        positive = NonZero(y)
    }"""
    return small_models.from_text(text, w=np.float32([[1, 2], [3, -4], [5, 6]]))


def doubling():
    """A loop that stops on its data. Its result's bound is more than 64 bits hold."""
    text = """m (float[2] x) => (float[2] y, float[k, 2] all) {
        y, all = Loop(most, yes, x) <body = body (int64 i, bool go, float[2] a) => (bool on, float[2] b, float[2] c) {
            b = Add(a, a) c = Identity(b) top = ReduceMax<keepdims = 0>(b) on = Less(top, limit)
        }>
    }"""
    return small_models.from_text(text, most=np.int64(2**63 - 1), yes=True, limit=np.float32(20))


def unranked():
    return small_models.from_text("m (float[] x) => (float[] y) { y = Neg(x) }")


def banded():
    """Convolutions that run in bands, whose tensors that release kept on the stack."""
    text = """m (float[1, 4, 64, 64] x) => (float y) {
        wide = Conv(x, up)
        mixed = Conv<pads = [1, 1, 1, 1], group = 64>(wide, each)
        y = Conv(mixed, down)
    }"""
    return small_models.from_text(text, up=_noise(64, 4, 1, 1), each=_noise(64, 1, 3, 3), down=_noise(4, 64, 1, 1))


def layers():
    """Products of floats and of integers, a lookup, a softmax and an open size."""
    text = """m (float[n, 2, 6, 6] x, int64[2] at, uint8[3, 8] q) => (float[n, 2] y, int32[3, 20] z) {
        c = Conv<pads = [1, 1, 1, 1]>(x, filters)
        r = Relu(c)
        f = Flatten(r)
        d = Gemm(f, dense, bias)
        s = Softmax(d)
        y = Gather<axis = 1>(s, at)
        z = MatMulInteger(q, integers)
    }"""
    integers = (_noise(8, 20) * 300).astype(np.int8)
    return small_models.from_text(
        text, filters=_noise(4, 2, 3, 3), dense=_noise(144, 5), bias=_noise(5), integers=integers
    )


def layers_inputs(batch):
    return {"x": _noise(batch, 2, 6, 6), "at": np.int64([4, 1]), "q": np.arange(24, dtype=np.uint8).reshape(3, 8) * 9}


def _write(commands, scratch):
    def run(command, make, *arguments):
        source = small_models.saved(make(), scratch / f"{make.__name__}.onnx")
        subprocess.run([commands / command[0], *command[1:], source, "--threads", "2", *arguments], check=True)

    for make in (lookup, doubling, banded):
        run(["lowerdeck", "compile"], make, "--cpu", "x86-64", "-o", FOLDER / f"{make.__name__}.ldk")
    for phase in PHASES:
        run(["lowerdeck-opt"], layers, "--cpu", "x86-64", "--until", phase, "-o", FOLDER / f"cpu_{phase}.mlir")
    for phase in PHASES[-2:]:
        run(["lowerdeck-opt"], layers, "--target", "opencl", "--until", phase, "-o", FOLDER / f"opencl_{phase}.mlir")
    run(["lowerdeck", "compile"], layers, "--target", "opencl", "-o", FOLDER / "opencl.ldk")
    sources = [small_models.saved(make(), scratch / f"{make.__name__}.onnx").name for make in (lookup, unranked)]
    subprocess.run([commands / "python", "-c", _PICKLING, *sources, FOLDER / "things.pickle"], cwd=scratch, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(sys.argv[1]), Path(folder))
