"""Scheduled IR to native code, through llvmlite."""

from __future__ import annotations

from functools import cache, partial
from importlib import resources
from string import Template

from llvmlite import binding
from xdsl.dialects.builtin import ModuleOp

from ...dialects import host, nn, program
from ...dialects.attributes import Param, ShapedType
from ...dialects.program import target_of
from ...machines.cpus import Cpu
from ...runtime.native import NativeProgram, Operand, target_machine
from ...support.collector import while_sweeping
from ...support.memory import aligned_bytes
from .entry import Entry
from .heap import heap_bytes
from .kernel import emit_kernel

_SLACK = 64  # after the arena and the weights
_PAUSES = {
    "x86": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "arm": ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}


def _arena_bytes(module: ModuleOp) -> int:
    planned = module.attributes.get(host.ARENA_KEY)
    return (planned.data if isinstance(planned, Param) else 0) + _SLACK


def _runtime(cpu: Cpu, prefix: str, arena_bytes: int, scratch_bytes: int) -> str:
    declaration, pause = _PAUSES.get("x86" if cpu.is_x86 else "arm" if cpu.is_arm else "", ("", ""))
    text = "\n".join(
        resources.files(str(__package__)).joinpath(name).read_text() for name in ("runtime.ll", "threads.ll")
    )
    clock = 6 if "apple" in cpu.triple else 1
    filled = Template(text).substitute(
        prefix=prefix, arena_bytes=arena_bytes, scratch_bytes=scratch_bytes, pause=pause, monotonic_clock=clock
    )
    return f"{filled}\n{declaration}"


def module_text(module: ModuleOp, prefix: str) -> tuple[str, Entry]:
    cpu, declarations = target_of(module).machine, dict[str, str]()
    entry = Entry(module, declarations, f"{prefix}_run", _arena_bytes(module))
    kernels = [emit_kernel(kernel, cpu, declarations, entry.scratch_bytes) for kernel in entry.kernels.values()]
    bits = 8 * cpu.vector_bytes
    tuning = f'"tune-cpu"="{cpu.name}"'
    probes = '"probe-stack"="inline-asm"'  # so that a frame too large for the stack faults, and overwrites nothing
    vectors = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = [
        f"attributes #0 = {{ nounwind {vectors} {tuning} {probes} }}",
        f"attributes #1 = {{ nounwind {tuning} }}",
        "!0 = !{}",
    ]
    runtime = _runtime(cpu, prefix, _arena_bytes(module), entry.scratch_bytes)
    parts = [f'target triple = "{cpu.triple}"', *kernels, entry.text, runtime, "\n".join(declarations.values())]
    return "\n\n".join([*parts, "\n".join(attributes)]) + "\n", entry


def _parsed(text: str) -> binding.ModuleRef:
    """In a context of its own, whose types and constants go when the module does."""
    parsed = binding.parse_assembly(text, binding.create_context())
    parsed.verify()
    return parsed


def object_code(text: str, cpu: Cpu) -> bytes:
    with _parsed(text) as parsed:
        return while_sweeping(partial(target_machine(cpu).emit_object, parsed))


@cache
def _python_call(cpu: Cpu) -> bytes:
    text = resources.files(str(__package__)).joinpath("python_call.ll").read_text()
    return object_code(f'target triple = "{cpu.triple}"\n{text}', cpu)


def emit_llvm(module: ModuleOp) -> str:
    return module_text(module, "model")[0]


def emit_assembly(module: ModuleOp) -> str:
    with _parsed(emit_llvm(module)) as parsed:
        return target_machine(target_of(module).machine).emit_assembly(parsed)


def _operand(kind: ShapedType) -> Operand:
    return Operand(kind.dtype, tuple(size if isinstance(size, int) else str(size) for size in kind.shape))


def build_program(module: ModuleOp, prefix: str = "model") -> NativeProgram:
    """The object defines `<prefix>_create`, `<prefix>_run` and the rest of the native contract."""
    return program_from(module, prefix, *module_text(module, prefix))


def program_from(module: ModuleOp, prefix: str, text: str, entry: Entry) -> NativeProgram:
    cpu, main = target_of(module).machine, program.main_function(module)
    code = object_code(text, cpu)
    weights = aligned_bytes(entry.weight_bytes + _SLACK)
    for offset, array in entry.weights:
        weights[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
    return NativeProgram(
        cpu=cpu,
        prefix=prefix,
        code=code,
        python_call=_python_call(cpu),
        weights=weights,
        arena_bytes=_arena_bytes(module) + entry.scratch_bytes,
        inputs=tuple(_operand(nn.type_of(value)) for value in main.args),
        outputs=tuple(_operand(nn.type_of(value)) for value in program.returned(main).operands),
        symbols=tuple(entry.input_symbols),
        faults=tuple(entry.faults),
        launches=tuple(entry.launches),
        heap_bytes=heap_bytes(module),
    )
