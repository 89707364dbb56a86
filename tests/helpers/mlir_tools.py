"""Runs what `-t upstream` prints with MLIR's own tools, or with IREE."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from lowerdeck import RunError
from lowerdeck.backends.interpreter import interpret
from lowerdeck.exporting import to_upstream
from lowerdeck.extensions import full_context
from lowerdeck.passes.interface import signature_of
from lowerdeck.passes.pipeline import expanded
from lowerdeck.runtime import CompiledModel
from lowerdeck.tensors import dtypes
from lowerdeck.testing.oracle import run_interpreted

OPT, RUNNER = "mlir-opt-22", "mlir-runner-22"
# As in examples/run_upstream.sh.
LOWERING = [
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops "
    "function-boundary-type-conversion=identity-layout-map",
    "--convert-linalg-to-loops",
    "--memref-expand",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-libm",
    "--arith-expand",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def _tool(*command, text=None):
    done = subprocess.run([*map(str, command)], input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RunError(
            f"{Path(command[0]).name} ended with {done.returncode}: {done.stderr[:1500]}{done.stdout[-300:]}"
        )
    return done.stdout


def lowered(text):
    """Verified, and taken to the LLVM dialect."""
    return _tool(OPT, *LOWERING, text=text)


def ports(text):
    """For the arguments and for the results: each one's type in MLIR, its name and its element type."""
    head = next(line for line in text.splitlines() if "func.func @main" in line)
    pattern = r'(tensor<[^>]*>) \{lowerdeck.name = "([^"]*)", lowerdeck.type = "(\w+)"\}'
    sides = (re.findall(pattern, side) for side in head.partition(") -> ")[::2])
    return [[(kind, name, dtypes.BY_NAME[dtype]) for kind, name, dtype in side] for side in sides]


def _element(kind):
    return re.search(r"(bf|f|i)\d+(?=>)", kind)[0]


def _call(number, arguments, results, arrays):
    """A function that calls `main`, and prints each result's sizes and then the bits of its elements."""
    lines = [f"func.func @call{number}() {{"]
    for at, ((kind, _, _), array) in enumerate(zip(arguments, arrays, strict=True)):
        own = f"tensor<{''.join(f'{size}x' for size in array.shape)}{_element(kind)}>"
        data = str(array.tolist()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
        lines.append(f"%c{at} = " + (f"arith.constant dense<{data}>" if array.size else "tensor.empty()") + f" : {own}")
        lines.append(f"%a{at} = tensor.cast %c{at} : {own} to {kind}")
    given, types = (
        ", ".join(f"%a{at}" for at in range(len(arguments))),
        [", ".join(x[0] for x in side) for side in (arguments, results)],
    )
    lines += [f"%r:{len(results)} = " * bool(results) + f"func.call @main({given}) : ({types[0]}) -> ({types[1]})"]
    lines += ["%zero = arith.constant 0 : index", "%one = arith.constant 1 : index"]
    show = lambda name: [f"func.call @printI64({name}) : (i64) -> ()", "func.call @printNewline() : () -> ()"]
    for at, (kind, _, _) in enumerate(results):
        axes, element = range(kind.count("x")), _element(kind)
        for axis in axes:
            size = f"%size{at}_{axis}"
            lines += [f"{size}k = arith.constant {axis} : index", f"{size} = tensor.dim %r#{at}, {size}k : {kind}"]
            lines += [f"{size}w = arith.index_cast {size} : index to i64", *show(f"{size}w")]
        lines += [f"scf.for %i{axis} = %zero to %size{at}_{axis} step %one {{" for axis in axes]
        bits = "i" + element.lstrip("bfi")
        lines += [f"%e{at} = tensor.extract %r#{at}[{', '.join(f'%i{axis}' for axis in axes)}] : {kind}"]
        lines += [f"%b{at} = arith.bitcast %e{at} : {element} to {bits}"]
        lines += [f"%w{at} = arith.{'bitcast' if bits == 'i64' else 'extui'} %b{at} : {bits} to i64", *show(f"%w{at}")]
        lines += ["}"] * len(axes)
    return "\n".join([*lines, "return", "}"])


def run_text(text, *calls):
    """For each list of arguments, the results that `mlir-runner` gives."""
    arguments, results = ports(text)
    callers = [_call(number, arguments, results, arrays) for number, arrays in enumerate(calls)]
    start = "".join(f"func.call @call{number}() : () -> ()\n" for number in range(len(calls)))
    extra = ["func.func private @printI64(i64)", "func.func private @printNewline()", *callers]
    whole = "\n".join([text.rstrip().removesuffix("}"), *extra, f"func.func @start() {{\n{start}return\n}}", "}"])
    library = next((Path(shutil.which(RUNNER)).resolve().parent.parent / "lib").glob("libmlir_c_runner_utils.so*"))
    printed = _tool(RUNNER, "-e", "start", "--entry-point-result=void", f"--shared-libs={library}", text=lowered(whole))
    numbers, found = np.array(printed.split(), np.int64), []
    for _ in calls:
        found.append([])
        for kind, _, dtype in results:
            shape, numbers = np.split(numbers, [kind.count("x")])
            elements, numbers = np.split(numbers, [shape.prod()])
            found[-1].append(elements.astype(dtypes.unsigned_like(dtype)).view(dtype).reshape(shape))
    return found


def run_in_iree(text, arrays, tools):
    """`tools` is the folder with `iree-compile` and `iree-run-module`."""
    with tempfile.TemporaryDirectory() as name:
        folder, results = Path(name), ports(text)[1]
        device = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
        device.append("--iree-input-demote-f64-to-f32=false")
        _tool(
            tools / "iree-compile", "-", *device, "--iree-llvmcpu-target-cpu=host", "-o", folder / "m.vmfb", text=text
        )
        for at, array in enumerate(arrays):
            np.save(folder / f"{at}.npy", array)
        files = [f"--input=@{folder}/{at}.npy" for at in range(len(arrays))]
        files += [f"--output=@{folder}/result{at}.npy" for at in range(len(results))]
        _tool(tools / "iree-run-module", f"--module={folder}/m.vmfb", "--device=local-sync", "--function=main", *files)
        return [np.load(folder / f"result{at}.npy").view(dtype) for at, (_, _, dtype) in enumerate(results)]


def text_of(module, phase=None):
    """With `phase`, the module first goes through it, as it would for this processor."""
    module = module.clone()
    for step in expanded(module, (), phase):
        step.apply(full_context(), module)
    return to_upstream(module)


def _arguments(module, inputs):
    """The arrays that `main` gets for these inputs, or None if the model stops at a fault."""
    taken = []
    try:
        run_interpreted(module, inputs)
    except RunError:
        return None
    CompiledModel(signature_of(module), lambda given: taken.extend(given) or interpret(module, given)).run(inputs)
    return taken


def subject(trials, phase=None):
    """For `find`, on these inputs alone, which one process runs together."""

    def prepare(module):
        text, core = text_of(module, phase), module.clone()
        for step in expanded(core, (), "legalize"):  # where a sequence has become two tensors
            step.apply(full_context(), core)
        calls = {id(inputs): arrays for inputs in trials if (arrays := _arguments(core, inputs)) is not None}
        results = dict(zip(calls, run_text(text, *calls.values())))

        def run(inputs):
            if id(inputs) not in results:
                raise RunError("the interpreter stops at a fault")
            return CompiledModel(signature_of(core), lambda _: results[id(inputs)]).run(inputs)

        return run

    return prepare
