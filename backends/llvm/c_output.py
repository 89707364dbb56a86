"""A model for C programs: an object file and its header."""

import hashlib
import re
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects.program import target_of
from ...errors import InputError
from ...runtime import Signature
from ...runtime.stack import largest_frame
from ...system.files import replacing
from . import cpu_of, module_text, program_from
from .codegen import CodeGenerator
from .header import header_text, identifier
from .objects import weights_placeholder, with_weights

_STACK_BYTES = 64 << 10  # for small locals, spilled registers, the host program and the C library


def c_name(stem: Path) -> str:
    """What the header's identifiers begin with."""
    if not (name := identifier(stem.name)):
        raise InputError(
            f"'{stem.name}' gives no name for C to use", "name the output with letters, as in -o out/model"
        )
    return name if re.match("[A-Za-z]", name) else f"model_{name}"


def write_c(module: ModuleOp, signature: Signature, stem: Path) -> list[Path]:
    """Writes `<stem>.o` and `<stem>.h`."""
    name = c_name(stem)
    text, entry = module_text(module, prefix := f"{name}_native")
    digest = hashlib.sha256(repr((text, signature, entry.faults)).encode()).hexdigest()[:12]
    weights = f"{name}_weights_{digest}"
    with CodeGenerator(cpu_of(module)) as generator:
        generator.submit(text + weights_placeholder(weights))
        program = program_from(module, prefix, entry, generator)
    stack_bytes = _STACK_BYTES + largest_frame(program.code, program.cpu)
    facts = {"file": stem.name, "weights": weights, "threads": target_of(module).threads, "stack_bytes": stack_bytes}
    header = header_text(name, signature, program, facts)
    pieces, paths = with_weights(program), [stem.with_name(f"{stem.name}.{suffix}") for suffix in "oh"]
    with replacing(paths[0]) as object_file:
        object_file.writelines(pieces)
        object_file.flush()
        with replacing(paths[1]) as header_file:
            header_file.write(header.encode())
    return paths
