"""`lowerdeck compile`: write a model as an `.ldk` file, or as an object and a header for C."""

import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ....driver import Compilation
from ....errors import InputError, NeedsInputs
from ....machines import target_named
from ....machines.cpus import cpu_named
from ....passes.interface import signature_of
from ....runtime.saved import Saved
from ....runtime.specializing import pinning_error
from ....system.collector import paused_collector
from ...console.display import duration, print_json, printable
from ...flags.compiling import compilation_of, reporting
from ...flags.opening import protect_model


def run(flags: Namespace) -> int:
    compilation = replace(compilation_of(flags), cpu=cpu_named(flags.cpu, flags.triple))
    if not target_named(compilation.target).takes_cpu and (flags.emit == "c" or flags.cpu or flags.triple):
        raise InputError(f"--emit c, --cpu and --triple are for the target 'cpu', not for '{compilation.target}'")
    output, start = _output(flags), time.perf_counter()
    try:
        with reporting(compilation) as reported, paused_collector():
            paths = _write_c(reported, output) if flags.emit == "c" else _write_ldk(reported, output)
    except NeedsInputs as need:
        raise pinning_error(need) from None
    seconds, files = time.perf_counter() - start, [{"path": str(path), "bytes": path.stat().st_size} for path in paths]
    if flags.json:
        print_json({"compile_seconds": seconds, "files": files})
    elif all(path.is_file() for path in paths):  # with `-o /dev/stdout`, a summary would corrupt the output
        written = " and ".join(f"{file['path']} ({file['bytes']:,} bytes)" for file in files)
        print(printable(f"wrote {written} in {duration(seconds)}"))
    return 0


def _output(flags: Namespace) -> Path:
    """The output path, validated before compiling. For C, it is the stem of the object and the header."""
    path = Path(flags.output)
    if flags.output.endswith("/") or path.name in ("", "..") or (flags.emit == "ldk" and path.is_dir()):
        raise InputError(
            f"'{flags.output}' is a folder",
            f"name the output too, as in -o {path / 'model'}{'.ldk' * (flags.emit == 'ldk')}",
        )
    if flags.emit == "ldk" and path.suffix in (".o", ".h", ".c"):
        raise InputError(f"{path} would not be an .ldk file by its name", "add --emit c for an object and a header")
    if flags.emit == "ldk":
        protect_model(flags.model, path)
    return path.with_suffix("") if flags.emit == "c" and path.suffix in (".o", ".h") else path


def _write_c(compilation: Compilation, stem: Path) -> list[Path]:
    from ....backends.llvm.c_output import c_name, write_c

    def write(module: ModuleOp) -> list[Path]:
        stem.parent.mkdir(parents=True, exist_ok=True)
        return write_c(module, signature_of(module), stem)

    c_name(stem)
    return compilation.built(write)[1]


def _write_ldk(compilation: Compilation, path: Path) -> list[Path]:
    if (target := compilation.wanted).takes_cpu:  # not loaded, since it may be for another machine
        signature, program = compilation.built(target.program)
        save = Saved(target.kind, compilation.source.name, compilation.threads, signature, program).write
    else:
        save = compilation.model().save
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path)
    return [path]
