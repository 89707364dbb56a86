"""Scheduled IR to native code, through llvmlite."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from string import Template

from xdsl.dialects.builtin import ModuleOp

from ...dialects import host, nn, program
from ...dialects.attributes import Param, ShapedType
from ...dialects.program import target_of
from ...machines.cpus import Cpu
from ...runtime.native import NativeProgram, Operand
from .codegen import Ahead, CodeGenerator, assembly
from .entry import Entry
from .heap import heap_bytes
from .systems import SYSTEMS, preamble
from .weights import joined_weights

# Kernels are compiled in groups with this much text. That takes LLVM some 50 ms, and an empty module 2. The first
# groups are smaller, so that the other cores start sooner.
_GROUP_CHARACTERS = 60_000
_LONGEST_OPTIMIZED_HOST = 100_000  # characters; a model that large spends its time in its kernels
_SLACK = 64  # after the arena and the weights
_STARTED: dict[Cpu, Ahead] = {}  # each is taken by the next program for its processor
_PAUSES = {
    "x86": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "arm": ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}


def cpu_of(module: ModuleOp) -> Cpu:
    return target_of(module).machine_as(Cpu, "the LLVM back end")


def _arena_bytes(module: ModuleOp) -> int:
    planned = module.attributes.get(host.ARENA_KEY)
    return (planned.data if isinstance(planned, Param) else 0) + _SLACK


def _resource(name: str) -> str:
    return resources.files(str(__package__)).joinpath(name).read_text("utf-8")


def _runtime(cpu: Cpu, prefix: str, arena_bytes: int, entry: Entry) -> str:
    declaration, pause = _PAUSES.get("x86" if cpu.is_x86 else "arm" if cpu.is_arm else "", ("", ""))
    system = SYSTEMS[cpu.system]
    files = ["runtime.ll", "threads.ll", "pace.ll", system.layer, *["journal.ll"] * entry.has_caches]
    filled = Template("\n".join(map(_resource, files))).substitute(
        system.constants, prefix=prefix, arena_bytes=arena_bytes, scratch_bytes=entry.scratch_bytes, pause=pause
    )
    return f"{filled}\n{declaration}"


def linkable(cpu: Cpu, functions: Iterable[str], declarations: dict[str, str], is_hurried: bool = False) -> str:
    """A module's text. Generated functions have the attributes #0, and those of the runtime #1.

    `is_hurried` leaves the runtime's functions unoptimised, whatever is done with the others.
    """
    bits = 8 * cpu.vector_bytes
    tuning = f'"tune-cpu"="{cpu.name}"'
    vectors = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = [
        f"attributes #0 = {{ nounwind {vectors} {tuning} {SYSTEMS[cpu.system].probes} }}",
        f"attributes #1 = {{ nounwind {'noinline optnone ' if is_hurried else ''}{tuning} }}",
        "!0 = !{}",
    ]
    parts = [preamble(cpu), *functions, "\n".join(declarations.values()), "\n".join(attributes)]
    return "\n\n".join(parts) + "\n"


def _host_functions(module: ModuleOp, prefix: str, declarations: dict[str, str]) -> tuple[list[str], Entry]:
    entry = Entry(module, declarations, f"{prefix}_run", _arena_bytes(module))
    return [entry.text, _runtime(cpu_of(module), prefix, _arena_bytes(module), entry)], entry


def module_text(module: ModuleOp, prefix: str) -> tuple[str, Entry]:
    """All of the code as one LLVM module, in which the kernels are private."""
    cpu, declarations = cpu_of(module), dict[str, str]()
    functions, entry = _host_functions(module, prefix, declarations)
    kernels = [kernel.text(cpu, declarations, entry.scratch_bytes, "internal") for kernel in entry.kernels.values()]
    return linkable(cpu, [*kernels, *functions], declarations), entry


def _kernel_modules(entry: Entry, cpu: Cpu) -> Iterator[str]:
    group, declarations, limit = list[str](), dict[str, str](), _GROUP_CHARACTERS // 4
    for left, kernel in zip(reversed(range(len(entry.kernels))), entry.kernels.values()):
        group.append(kernel.text(cpu, declarations, entry.scratch_bytes, "external"))
        if not left or sum(map(len, group)) >= limit:
            yield linkable(cpu, group, declarations)
            group, declarations, limit = [], {}, min(2 * limit, _GROUP_CHARACTERS)


def emit_llvm(module: ModuleOp) -> str:
    return module_text(module, "model")[0]


def emit_assembly(module: ModuleOp) -> str:
    return assembly(emit_llvm(module), cpu_of(module))


def _python_call(cpu: Cpu) -> Ahead:
    return Ahead(f"{preamble(cpu)}\n{_resource('python_call.ll')}", cpu)


def prepare(cpu: Cpu) -> None:
    """Starts on the one part of a program that is the same for every model."""
    if cpu not in _STARTED:
        _STARTED[cpu] = _python_call(cpu)


def build_program(module: ModuleOp, prefix: str = "model") -> NativeProgram:
    """Its objects define `<prefix>_create`, `<prefix>_run` and the rest of the contract in docs/ldk-format.md."""
    cpu, declarations = cpu_of(module), dict[str, str]()
    functions, entry = _host_functions(module, prefix, declarations)
    declarations |= {symbol: f"declare void @{symbol}(i64, ptr, i64)" for symbol in entry.kernels}
    with CodeGenerator(cpu) as generator:
        # Optimising the host program saves a few nanoseconds for each launch, which only a loop makes worth the wait.
        is_worth_it = entry.has_loop and len(entry.text) <= _LONGEST_OPTIMIZED_HOST
        generator.submit(linkable(cpu, functions, declarations, is_hurried=True), optimize=is_worth_it)
        for text in _kernel_modules(entry, cpu):
            generator.submit(text)
        return program_from(module, prefix, entry, generator)


def program_from(module: ModuleOp, prefix: str, entry: Entry, generator: CodeGenerator) -> NativeProgram:
    """The generator has been given the module with the host program, and then any with kernels."""
    cpu, main = cpu_of(module), program.main_function(module)
    python_call = _STARTED.pop(cpu, None) or _python_call(cpu)
    weights = joined_weights(entry.weights, entry.weight_bytes + _SLACK)
    code, *kernels = generator.objects()
    return NativeProgram(
        cpu=cpu,
        prefix=prefix,
        code=code,
        python_call=python_call.result(),
        weights=weights,
        arena_bytes=_arena_bytes(module) + entry.scratch_bytes,
        inputs=tuple(_operand(nn.type_of(value)) for value in main.args),
        outputs=tuple(_operand(nn.type_of(value)) for value in program.returned(main).operands),
        symbols=tuple(entry.input_symbols),
        faults=tuple(entry.faults),
        launches=tuple(entry.launches),
        heap_bytes=heap_bytes(module, entry.kernels),
        kernels=tuple(kernels),
        caches=tuple(program.caches(main)),
    )


def _operand(kind: ShapedType) -> Operand:
    return Operand(kind.dtype, tuple(size if isinstance(size, int) else str(size) for size in kind.shape))
