"""What `lowerdeck-opt` does: read, run passes, write."""

import re
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.program import TARGET_KEY, target_of
from ...driver import Compilation, forced_strategy
from ...errors import InputError, LowerdeckError
from ...exporting import to_upstream
from ...extensions import full_context, load_files
from ...frontends.ir_text import module_text, write_module
from ...frontends.sources import Source, open_source
from ...machines import DEFAULT_TARGET, Target, target_named, target_names
from ...passes.pipeline import PHASES, EndPhase, Step, expanded, phase_index, phase_of, spelled_out
from ...passes.registry import options_of, own_passes, summary_of
from ...passes.running import PassError, blamed_on, run_pass
from ...passes.target import SetTarget
from ...system.collector import paused_collector
from ...system.files import replacing
from ...system.threads import thread_count
from ..console.display import progress, report
from ..flags.compiling import import_options
from ..flags.opening import protect_model
from .onnx_output import write_onnx
from .tracing import Tracer

SEPARATOR = "// -----"
_FORMS = ("mlir", "onnx", "upstream")  # of output, besides those of the targets
_EXPECTED = re.compile(rb"//\s*expected-error\s*(?:@\S+\s*)?\{\{(.*)\}\}")


class Workbench:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.registry = load_files(options.load)
        self.requested = self.registry.parse(",".join(options.passes))
        self.until, self.kind, self.emit = options.until, options.target, None
        if self.until is not None:
            phase_index(self.until)
        if self.kind is not None:
            target_named(self.kind)
        if options.opset is not None and options.to != "onnx":
            raise InputError("--opset is for ONNX output", "add -t onnx")
        if options.to == "onnx" and (options.split_input_file or options.verify_diagnostics):
            raise InputError(
                "-t onnx writes one model, and not text", "drop --split-input-file and --verify-diagnostics"
            )
        if options.to not in _FORMS:
            self._choose_emitter(options.to)

    def _choose_emitter(self, form: str) -> None:
        kinds = {name: kind for kind in target_names() for name in target_named(kind).emitters}
        if form not in kinds:
            raise InputError(f"'{form}' is not an output format", f"choose one of {', '.join([*_FORMS, *kinds])}")
        backend = target_named(kinds[form])
        if self.kind not in (None, kinds[form]) or self.until not in (None, backend.last_phase):
            raise InputError(
                f"-t {form} needs the target '{kinds[form]}' and all of its phases", "drop --target and --until"
            )
        self.kind, self.until, self.emit = kinds[form], backend.last_phase, backend.emitters[form]

    def run(self) -> None:
        options = self.options
        if options.list_passes:
            return self._list_passes()
        if options.print_pipeline:
            if self.until is None and not self.requested:
                self.until = target_named(self.kind or DEFAULT_TARGET).last_phase
            return print(",".join(map(str, spelled_out(self._steps(empty := ModuleOp([])), empty))))
        with paused_collector():
            if options.split_input_file or options.verify_diagnostics:
                return self._write("".join(self._run_parts(self._source())))
            with progress("reading") as show:
                module = self._transformed(self._source(), show)
                show("writing")
                if options.to == "onnx":
                    return write_onnx(module, options.opset, options.file, options.output)
                if (
                    options.output
                    and str(options.output) != "-"
                    and options.to == "mlir"
                    and not options.inline_weights
                ):
                    return write_module(module, options.output, options.print_op_generic)
                text = self._text(module)
            self._write(text)

    def _source(self) -> Source:
        if self.options.file != "-":
            source = open_source(self.options.file)
            if self.options.to != "mlir" or not source.is_ir:  # IR may be rewritten in place
                protect_model(self.options.file, self.options.output)
            return source
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("there is no input", "name a model or an IR file, or see `lowerdeck-opt --help`")
        return open_source(sys.stdin.buffer.read(), "<stdin>")

    def _run_parts(self, source: Source) -> Iterator[str]:
        parts, annotated = [source], False
        if source.format == "mlir":
            text = source.read()
            annotated = bool(_EXPECTED.search(text))
            parts = list(_split(source, text)) if self.options.split_input_file else parts
        for position, part in enumerate(parts):
            yield f"{SEPARATOR}\n" if position else ""
            message = ""
            try:
                yield self._text(self._transformed(part))
            except LowerdeckError as error:
                if not self.options.verify_diagnostics:
                    raise
                message = str(error)
                yield f"error: {message}\n"
            if annotated and self.options.verify_diagnostics:
                _check_expectations(part, message)

    def _imported(self, source: Source) -> ModuleOp:
        return Compilation(source, import_options(self.options, source)).imported()

    def _steps(self, module: ModuleOp) -> Iterator[ModulePass]:
        """Yields passes lazily, since which phases remain depends on what the earlier passes did."""
        options = self.options
        lowers = self.until not in (None, "import") or any(isinstance(step, str) for step in self.requested)
        chosen = options.target or options.cpu or options.threads or options.device or options.device_profile
        if chosen or (lowers and TARGET_KEY not in module.attributes):
            yield SetTarget.to(self._target_for(module))
        forced = {} if options.conv_strategy is None else {"optimize": [forced_strategy(options.conv_strategy)]}
        last = max(phase_index(x) for x in ["import", self.until, *map(_phase_ended, self.requested)] if x)
        yield from expanded(module, self.requested, self.until, forced if last >= phase_index("optimize") else {})
        if self.until is not None and phase_index(done := phase_of(module)) > phase_index(self.until):
            raise InputError(f"the IR has already been through '{done}', so it cannot stop at '{self.until}'")

    def _target_for(self, module: ModuleOp) -> Target:
        old, planned = target_of(module), TARGET_KEY in module.attributes
        threads = self.options.threads or (old.threads if planned else thread_count(None))
        kind, device, profile = (
            target_named(self.kind or old.kind),
            self.options.device or "",
            self.options.device_profile or "",
        )
        new = kind((self.options.cpu or old.cpu) if kind.takes_cpu else "host", threads, device, profile)
        settled = planned and phase_index(phase_of(module)) >= phase_index("optimize")
        if settled and (new.kind != old.kind or (new.takes_cpu and new.cpu != old.cpu)):
            raise InputError(
                f"the IR was lowered for the target '{old.kind}' and the CPU '{old.cpu}'",
                "to change them, start from the model, or from IR that stops before 'optimize'",
            )
        if not new.takes_device:
            return new
        if settled and profile not in ("", old.profile):
            raise InputError(f"the IR was lowered for the device profile '{old.profile}'", "start from the model")
        if settled or (old.profile and not device and not profile):
            return replace(new, device=device or old.device, profile=old.profile, limits=old.limits)
        # A profile alone needs no driver, so that kernels can be read on any machine.
        return new.on_this_machine() if device else new if profile else new.without_hardware()

    def _transformed(self, source: Source, show: Callable[[str], None] = lambda text: None) -> ModuleOp:
        options, context, module = self.options, full_context(), self._imported(source)
        tracer = Tracer(module, options.print_ir_after_all, options.print_ir_diff, options.print_debuginfo)
        done: list[ModulePass] = []
        for step in self._steps(module):
            show(step.name)
            try:
                tracer.run(step, context, verify=not options.disable_verify)
            except PassError as error:
                if not options.verify_diagnostics:
                    error.way_out = self._reproducer(source, done, step)
                raise
            done.append(step)
        if options.time_passes:
            tracer.print_times()
        return module

    def _reproducer(self, source: Source, done: Sequence[ModulePass], failed: ModulePass) -> str | None:
        """Replays the passes that worked, which is cheaper than keeping a copy of the IR before each."""
        try:
            module = self._imported(source)
            for step in done:
                run_pass(step, full_context(), module, check=False)
            path = Path(tempfile.mkdtemp(prefix="lowerdeck-")) / "reproducer.mlir"
            write_module(module, path)
        except (LowerdeckError, OSError) as error:
            report("note", f"no reproducer could be saved: {error}")
            return None
        loads = [word for file in self.options.load for word in ("--load", str(file))]
        return f"to reproduce it, run: {shlex.join(['lowerdeck-opt', str(path), *loads, '-p', str(failed)])}"

    def _text(self, module: ModuleOp) -> str:
        options = self.options
        if options.to == "upstream":
            return to_upstream(module)
        if self.emit is None:
            return module_text(module, options.print_op_generic, options.print_debuginfo, options.inline_weights)
        if target_of(module).kind != self.kind:
            raise InputError(f"-t {options.to} needs IR for the target '{self.kind}', not '{target_of(module).kind}'")
        with blamed_on(f"emitting {options.to}"):
            return self.emit(module).rstrip("\n") + "\n"

    def _write(self, text: str) -> None:
        if self.options.output is None or str(self.options.output) == "-":
            sys.stdout.write(text)
        else:
            with replacing(self.options.output) as file:
                file.write(text.encode())

    def _list_passes(self) -> None:
        for title, kinds in (("yours", self.registry.users), ("lowerdeck's", own_passes())):
            if kinds:
                print(f"{title}:")
            for name, kind in sorted(kinds.items()):
                print(f"  {name}{options_of(kind)}" + (f"\n      {summary_of(kind)}" if summary_of(kind) else ""))
        print(f"phases, which also run any missing phase before them:\n  {', '.join(PHASES)}")
        print("xDSL's passes work too, such as cse, dce and canonicalize; `xdsl-opt --help` lists them.")


def _phase_ended(step: Step) -> str | None:
    return step if isinstance(step, str) else step.phase if isinstance(step, EndPhase) else None


def _split(source: Source, text: bytes) -> Iterator[Source]:
    """Splits at the separators. Each part is padded with blank lines to keep the file's line numbers."""
    line = 0
    for part in re.split(rb"(?m)^[ \t]*" + SEPARATOR.encode() + rb"[ \t\r]*$", text):
        yield replace(source, content=b"\n" * line + part)
        line += part.count(b"\n")


def _check_expectations(part: Source, message: str) -> None:
    expected = [text.decode(errors="replace") for text in _EXPECTED.findall(part.read())]
    if message and not expected:
        raise InputError(f"{part.label} has an error that no comment expects: {message}")
    for text in expected:
        if text not in message:
            raise InputError(f"{part.label} expects the error '{text}', but has {repr(message) if message else 'none'}")
