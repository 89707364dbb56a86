"""`lowerdeck demo`: one compilation phase by phase, then a result and its time."""

import time
from argparse import Namespace
from collections import Counter
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ....dialects import host
from ....driver import Compilation
from ....frontends.options import ImportOptions
from ....frontends.sources import Source, open_source
from ....machines import DEFAULT_TARGET
from ....system.threads import thread_count
from ...console.display import duration, print_json, printable, table
from ...data import outputs
from ...data.feeding import made_up_inputs
from ...demo import shape_detector
from ...flags.compiling import compiled
from ...flags.opening import load_model
from ...performance.timing import measure

SECONDS = 0.5


def run(flags: Namespace) -> int:
    detector = None if flags.model else shape_detector.build_model()
    source = Source("onnx", "the built-in shape detector", detector) if detector else open_source(flags.model)
    stages, clock = [], [time.perf_counter()]

    def on_stage(stage: str, module: ModuleOp | None) -> None:
        seconds = time.perf_counter() - clock[0]
        stages.append({"name": stage, "seconds": seconds, "content": "" if module is None else _content(module)})
        clock[0] = time.perf_counter()

    if source.format == "ldk":
        opened = load_model(source, flags)
        model, verb, target = opened.model, "Loading", opened.target
        on_stage("load", None)
    else:
        verb, target = "Compiling", flags.target or DEFAULT_TARGET
        options, device = ImportOptions(source.label), flags.device or ""
        model, _ = compiled(Compilation(source, options, target, thread_count(None), {}, on_stage, device=device))
    picture = shape_detector.draw_picture() if detector else None
    inputs = {"image": picture.image} if picture else made_up_inputs(model.signature)
    results = model.run(inputs)
    latency = measure({"lowerdeck": lambda: model.run(inputs)}, SECONDS)["lowerdeck"].median
    summaries = [outputs.summarize(*tensor) for tensor in outputs.tensors_of(model.outputs, results)]
    facts: dict[str, Any] = {"stages": stages, "run_seconds": latency, "outputs": summaries}
    if picture:
        shape_detector.save_picture(flags.output, picture, results)
        found = [shape_detector.is_drawn(shape, picture) for shape, _ in shape_detector.detections(results)]
        facts |= {"picture": str(flags.output), "ok": all(found) and len(found) == len(picture.shapes)}
    if flags.json:
        print_json(facts)
    else:
        print(f"{verb} {printable(source.label)} for {target}:")
        rows = [(stage["name"], duration(stage["seconds"]), stage["content"]) for stage in stages]
        print(table(rows, right=(1,)) or "  it compiles at the call, and `lowerdeck inspect` says why")
        print(f"\nRunning it on {'a picture of shapes' if picture else 'random inputs'} takes {duration(latency)}:")
        text = shape_detector.describe(picture, results) if picture else outputs.show_summaries(summaries)
        print(*(f"  {line}" for line in text.splitlines()), sep="\n")
        print(
            f"\nSee {flags.output} for the picture with its boxes."
            if picture
            else "\n`lowerdeck run` takes real inputs."
        )
    return 0 if facts.get("ok", True) else 1


def _content(module: ModuleOp) -> str:
    counts = Counter(op.name for op in module.walk() if op.dialect_name() not in ("builtin", "func"))
    if host.LaunchOp.name in counts:
        return f"{counts[host.KernelOp.name]} kernels, {counts[host.LaunchOp.name]} launches"
    if maps := counts["loop.map"]:
        return f"{maps} fused loop nests"
    del counts["nn.constant"]
    return f"{counts.total()} nn ops of {len(counts)} kinds"
