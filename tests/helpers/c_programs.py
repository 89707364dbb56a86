"""Runs a model through `--emit c`, with a driver that knows only what the header says."""

import io
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from commands import succeeding
from lowerdeck.machines.cpus import NAMED_CPUS, host_cpu
from requirements import require_program

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
# The oldest processor that QEMU can be for each, so that any newer instruction stops the program.
EMULATED = {
    "cortex-a53": ["qemu-aarch64", "-cpu", "cortex-a53"],
    "cortex-a76": ["qemu-aarch64", "-cpu", "cortex-a76"],
    "x86-64": ["qemu-x86_64", "-cpu", "qemu64,-pni,-cx16,-lahf-lm"],
    "x86-64-v3": ["qemu-x86_64", "-cpu", "Haswell-noTSX,check=off"],
}

_DRIVER = """
#include <stdio.h>
#include "{name}.h"

static int64_t number(void) {{
    int64_t value;
    if (fread(&value, 8, 1, stdin) != 1) exit(9);
    return value;
}}
static void *take(void) {{
    size_t bytes = (size_t)number();
    void *data = malloc(bytes);
    if (fread(data, 1, bytes, stdin) != bytes) exit(9);
    return data;
}}
static void give(const void *data, size_t bytes) {{
    fwrite(&bytes, 8, 1, stdout);
    if (bytes) fwrite(data, 1, bytes, stdout);
}}
static void give_open(const void *data, size_t bytes, const int64_t *shape, size_t rank) {{
    give(shape, 8 * rank);
    while (rank--) bytes *= (size_t)shape[rank];
    give(data, bytes);
}}

int main(void) {{
    {name}_model *model;
    int64_t threads = number(), spare = number(), step;
    size_t bytes = {NAME}_ARENA_BYTES + (size_t)spare;
    (void)take, (void)give_open;
    if (threads ? {name}_create(&model, (int)threads) : {name}_create_in(&model, (char *)malloc(bytes + 1) + 1, bytes))
        return 8;
    while ((step = number())) {{
        {name}_inputs inputs;
        {name}_outputs outputs;
        int64_t status;
        memset(&inputs, 0, sizeof inputs);
        if (step == 2) {name}_reset(model);
        {before}
        status = {name}_run(model, &inputs, &outputs);
        fwrite(&status, 8, 1, stdout);
        if (status) {{
            give({name}_message(model), strlen({name}_message(model)));
            continue;
        }}
        {after}
    }}
    {name}_destroy(model);
    return 0;
}}
"""


def tool(name, cpu):
    wanted = (host_cpu() if cpu == "host" else NAMED_CPUS[cpu]).triple.partition("-")[0]
    return name if wanted == platform.machine() else f"{wanted}-linux-gnu-{name.replace('cc', 'gcc')}"


def launcher(cpu):
    if cpu not in EMULATED:
        return []
    architecture = NAMED_CPUS[cpu].triple.partition("-")[0]
    return [*EMULATED[cpu], *([] if architecture == platform.machine() else ["-L", f"/usr/{architecture}-linux-gnu"])]


def output_of(*command, **options):
    if isinstance(command[0], str):  # a program that a test has built is a Path
        require_program(command[0])
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}: {done.stderr.decode()[-2000:]}"
    return done.stdout


def emit(source, stem, *flags):
    succeeding("lowerdeck", "compile", source, "--emit", "c", "-o", stem, *flags)
    return stem


@dataclass
class Failure:
    status: int
    message: str


class Program:
    def __init__(self, stem, cpu="host"):
        stem, self.cpu, self.path = Path(stem), cpu, Path(f"{stem}_driver")
        header, name = Path(f"{stem}.h").read_text(), stem.name
        inputs, outputs = (
            re.search(rf"{{\n((?:    .*\n)*)}} {name}_{side};", header)[1] for side in ("inputs", "outputs")
        )
        self.sizes = re.findall(r"int64_t (\w+); /\* the open size (\w+)", inputs)
        described = r"\*(\w+); /\* '.*': (\w+)\[(.*?)\]"
        self.inputs, self.outputs = re.findall(described, inputs), re.findall(described, outputs)
        before = [f"inputs.{field} = number();" for field, _ in self.sizes]
        before += [f"inputs.{field} = take();" for field, _, _ in self.inputs]
        after = []
        for field, _, _ in self.outputs:
            pointer, shape = f"outputs.{field}", f"outputs.shape{field[3:]}"
            if f" {shape[8:]}[" in outputs:
                after.append(f"give_open({pointer}, sizeof *{pointer}, {shape}, sizeof {shape} / 8);")
            else:
                size = f"{name.upper()}_{field.upper()}_COUNT * sizeof *{pointer}"
                before.append(f"{pointer} = malloc({size});")
                after.append(f"give({pointer}, {size});")
        source = Path(f"{self.path}.c")
        source.write_text(
            _DRIVER.format(name=name, NAME=name.upper(), before="\n".join(before), after="\n".join(after))
        )
        output_of(tool("cc", cpu), "-std=c99", *WARNINGS, source, f"{stem}.o", "-lm", "-lpthread", "-o", self.path)

    def run(self, *calls, threads=2, spare=0, under=()):
        """Each call is a list of arrays, which "reset" may come before. With no threads, it runs in an arena."""
        numbers = lambda *values: np.array(values, np.int64).tobytes()
        sent, step, count = [numbers(threads, spare)], 1, 0
        for arrays in calls:
            if isinstance(arrays, str):
                step = 2
                continue
            shapes = [zip(shape.split(", "), x.shape) for (*_, shape), x in zip(self.inputs, arrays, strict=True)]
            known = dict(pair for shape in shapes for pair in shape)
            sent += [numbers(step, *(known[symbol] for _, symbol in self.sizes))]
            sent += [numbers(array.nbytes) + array.tobytes() for array in arrays]
            step, count = 1, count + 1
        stream = io.BytesIO(output_of(*under, *launcher(self.cpu), self.path, input=b"".join(sent) + numbers(0)))
        return [self._result(stream) for _ in range(count)]

    def _result(self, stream):
        number = lambda: int.from_bytes(stream.read(8), "little")
        if status := number():
            return Failure(status, stream.read(number()).decode())
        arrays = []
        for _, dtype, shape in self.outputs:
            is_fixed = re.fullmatch(r"[\d, ]*", shape)
            sizes = (
                list(map(int, re.findall(r"\d+", shape))) if is_fixed else np.frombuffer(stream.read(number()), "i8")
            )
            arrays.append(np.frombuffer(stream.read(number()), dtype).reshape(sizes))
        return arrays
