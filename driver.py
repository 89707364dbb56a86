"""One compilation: import, the passes, a back end."""

import math
import shlex
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .dialects.attributes import Param
from .dialects.nn.constants import release_weights
from .dialects.program import TARGET_KEY, main_function, target_of
from .dialects.quick_operation import walk
from .errors import GroupTooLarge, InputError, NeedsInputs
from .extensions import full_context, installed_rewrites
from .frontends.importing import import_source, outline_of
from .frontends.kept_source import KeptSource, keep
from .frontends.limits import check_tensors
from .frontends.options import ImportOptions
from .frontends.sources import Source
from .machines import DEFAULT_TARGET, Target, target_named
from .passes.interface import fix_shapes, signature_of
from .passes.kernels.tuned import SCHEDULES_KEY
from .passes.needs import checking_needs
from .passes.pipeline import After, EndPhase, Step, expanded, phase_index, phase_of
from .passes.precision import allow_bfloat16
from .passes.running import PassError, blamed_on, run_pass, verify
from .passes.state import keep_state
from .passes.target import SetTarget
from .runtime import CompiledModel, Executable, Model, Signature
from .runtime.specializing import Specialize, SpecializingModel
from .runtime.variants import Departure, may_depart
from .system.collector import paused_collector

Built = TypeVar("Built")

_EXTERNAL_DATA_KEY = b"\x0a\x08location"  # as protobuf encodes it


def _unobserved(stage: str, module: ModuleOp | None) -> None:
    pass


@dataclass(frozen=True)
class Compilation:
    source: Source
    options: ImportOptions
    target: str = DEFAULT_TARGET
    threads: int = 1
    extra: After = field(default_factory=dict)
    # Told as each stage ends: a phase with its module, and last the back end with None.
    on_stage: Callable[[str, ModuleOp | None], None] = _unobserved
    cpu: str = "host"
    device: str = ""
    device_profile: str = ""
    most_items: int | None = None  # in a work-group, where a kernel has turned out to allow fewer than its device
    steps: Sequence[Step] = ()  # the user's pipeline, after which the missing phases run

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 1 has its first passes in `extra`, under None."""
        extra = dict(state["extra"])
        vars(self).update({"steps": extra.pop(None, ()), **state, "extra": extra})

    @property
    def users_passes(self) -> list[Step]:
        return [*self.steps, *(step for steps in self.extra.values() for step in steps)]

    @property
    def wanted(self) -> Target:
        """The target as the caller named it. Raises InputError for options that it does not take."""
        return target_named(self.target)(self.cpu, self.threads, self.device, self.device_profile)

    def model(self) -> Model:
        try:
            with paused_collector():
                model = self._build()
        except NeedsInputs as need:
            return SpecializingModel(
                outline_of(self.source).signature(self.options), self._specializer(), need.with_traceback(None)
            )
        if model.signature.optional and not self.source.is_ir:
            return SpecializingModel(model.signature, self._specializer(), model)
        return model

    def imported(self, borrow_weights: bool = False) -> ModuleOp:
        installed_rewrites()  # plug-ins bring converters and ops too
        is_ir = self.source.is_ir
        with blamed_on(f"importing {self.source.label}"):
            options = replace(self.options, borrow_weights=borrow_weights)
            module = import_source(self.source, options, full_context() if is_ir else None)
        if phase_of(module) == "import":  # later phases may hold windows and tiles that are never built
            check_tensors(module, self.source.label)
        verify(module, self.source.label, is_new=not is_ir)
        if is_ir and self.options.shapes:
            with blamed_on(f"fixing the shapes of {self.source.label}"):
                fix_shapes(module, self.options.shapes)
        if self.options.precision == "bf16":
            allow_bfloat16(module, self.source.label)
        if self.options.schedules:
            module.attributes[SCHEDULES_KEY] = Param(self.options.schedules)
        if self.options.state:
            if phase_of(module) != "import":
                raise InputError(f"{self.source.label} is lowered already", "give state when the model is imported")
            with blamed_on(f"keeping the state of {self.source.label}"):
                keep_state(module, self.options.state_among([slot.name for slot in signature_of(module).inputs]))
        return module

    def lower(self, module: ModuleOp, until: str) -> None:
        """Takes the module through `until`, or further if it or a user's pass is further."""
        context, users = full_context(), set(map(id, self.users_passes))
        target = self._target_for(module)
        if users or phase_index(phase_of(module)) < max(map(phase_index, [until, *self.extra])):
            SetTarget.to(target).apply(context, module)
        with checking_needs(bool(users) or self.source.is_ir):
            for step in expanded(module, self.steps, until, self.extra):
                run_pass(step, context, module, check=id(step) in users)
                if isinstance(step, SetTarget):
                    self._follow(step, module)
                elif isinstance(step, EndPhase):
                    self.on_stage(step.phase, module)

    def _follow(self, step: SetTarget, module: ModuleOp) -> None:
        """A pipeline may set a target of its own, as long as the model can then run here."""
        if step.kind != self.target and self.wanted.compiles():
            way_out = f"compile for the target '{step.kind}', or take set-target out of the pipeline"
            raise InputError(f"the pipeline sets the target '{step.kind}', not '{self.target}'", way_out)
        target = self._planned_target(module)
        if self.wanted.compiles() and not target.limits:
            SetTarget.to(target.on_this_machine()).apply(full_context(), module)

    def _target_for(self, module: ModuleOp) -> Target:
        is_planned = TARGET_KEY in module.attributes and phase_index(phase_of(module)) >= phase_index("optimize")
        target = self._planned_target(module) if is_planned else self.wanted.on_this_machine()
        return target if self.most_items is None else target.with_most_items(self.most_items)

    def _planned_target(self, module: ModuleOp) -> Target:
        """From `optimize` on, a module is planned for its target and has to keep it."""
        with blamed_on(f"reading {TARGET_KEY}"):
            planned = target_of(module)
        if self.target != planned.kind and self.wanted.compiles():
            raise InputError(f"{self.source.label} was lowered for the target '{planned.kind}', not '{self.target}'")
        if self.cpu not in ("host", planned.cpu):
            raise InputError(f"{self.source.label} was lowered for the CPU '{planned.cpu}', not '{self.cpu}'")
        if self.target == planned.kind and self.cpu == "host":
            planned.require_runnable(self.source.label)
        if self.device_profile not in ("", planned.profile):
            raise InputError(f"{self.source.label} was lowered for the device profile '{planned.profile}'")
        return replace(planned, device=self.device or planned.device)

    def built(self, build: Callable[[ModuleOp], Built]) -> tuple[Signature, Built]:
        """What `build` makes of the module, once that is lowered as far as the target needs."""
        target, is_observed = self.wanted, bool(self.users_passes)  # a user's pass may keep what it sees
        module = self.imported(borrow_weights=target.copies_weights and not is_observed)
        self.on_stage(phase_of(module), module)
        target.prepare()
        try:
            self.lower(module, target.last_phase)
            signature = signature_of(module)
            with blamed_on(f"the {self.target} back end"):
                result = build(module)
        except PassError as error:
            error.way_out = error.way_out or self._how_to_reproduce()
            raise
        self.on_stage("back end", None)
        for op in walk(main_function(module)) if target.copies_weights else ():
            release_weights(op)
        return signature, result

    def _build(self) -> CompiledModel:
        try:
            signature, executable = self.built(self._executable)
        except GroupTooLarge as error:
            if not 0 < error.most_items < (self.most_items or math.inf):  # as in IR that was scheduled already
                raise
            return replace(self, most_items=error.most_items)._build()
        return self.with_recipe(CompiledModel(signature, executable, self.source.name, self.threads, self.target))

    def _executable(self, module: ModuleOp) -> Executable:
        planned = target_of(module)  # which remembers the device that the IR was lowered for
        is_own = planned.kind == self.target and not self.device
        return (planned if is_own else self.wanted).build(module, self.threads)

    def with_recipe(self, model: CompiledModel) -> CompiledModel:
        """Lets a model of this compilation compile its variants."""
        if self.source.format == "onnx" and may_depart(model.signature) and (kept := keep(self.source)):
            plain = replace(self, source=kept.source, on_stage=_unobserved)
            model.variants.recipe = partial(plain._from_kept, kept)  # which pickles
        return model

    def _from_kept(self, kept: KeptSource, departure: Departure) -> Model:
        return replace(self, source=kept.unchanged()).variant(departure)

    def variant(self, departure: Departure) -> Model:
        shapes = {**self.options.shapes, **dict(departure.fed)}
        return replace(self, options=replace(self.options, shapes=shapes, split_sizes=departure.split_sizes)).model()

    def _how_to_reproduce(self) -> str:
        command = ["lowerdeck-opt", str(self.source.path or "MODEL"), "--threads", str(self.threads)]
        command += [] if self.cpu == "host" else ["--cpu", self.cpu]
        command += [] if self.target == DEFAULT_TARGET else ["--target", self.target]
        command += ["--device", self.device] if self.device else []
        command += ["--device-profile", self.device_profile] if self.device_profile else []
        command += [] if self.options.precision == "f32" else ["--precision", self.options.precision]
        for name, output in self.options.state:
            command += ["--state", f"{name}={output}"]
        for name, shape in self.options.shapes.items():
            command += ["--shape", f"{name}={'x'.join(map(str, shape))}"]
        if names := [
            *map(str, self.steps),
            *(str(x) for phase, own in self.extra.items() for x in (phase, *own) if own),
        ]:
            command += ["--load", "FILE.py", "-p", ",".join(names)]
        return f"`{shlex.join(command)} --until schedule` verifies each pass, and saves the IR that one fails on"

    def _specializer(self) -> Specialize:
        return replace(self, source=_snapshot(self.source), on_stage=_unobserved)._specialized  # which pickles

    def _specialized(self, shapes: dict[str, tuple[int, ...]], constants: dict[str, Any]) -> CompiledModel:
        constants = {**self.options.constants, **constants}
        shapes = {name: shape for name, shape in {**shapes, **self.options.shapes}.items() if name not in constants}
        with paused_collector():
            return replace(self, options=replace(self.options, shapes=shapes, constants=constants))._build()


def forced_strategy(name: object) -> ModulePass:
    """The pass that follows `optimize`."""
    from .passes.optimize.conv_strategies import STRATEGIES, ChooseConvStrategies

    if not isinstance(name, str) or name not in [strategy.name for strategy in STRATEGIES]:
        raise InputError(f"{name!r} is not a strategy", f"choose one of {', '.join(s.name for s in STRATEGIES)}")
    return ChooseConvStrategies(force=name)


def _snapshot(source: Source) -> Source:
    """The source as it is now. A file that may name external data stays a path, as that data is found by it."""
    if not source.path:
        return replace(source, content=deepcopy(source.content))
    data = source.read()
    return source if _EXTERNAL_DATA_KEY in data else replace(source, content=data)
