"""`lowerdeck run`: compile, run once, and summarise the outputs."""

from argparse import Namespace

from ...console.display import print_json, progress
from ...data import outputs
from ...data.feeding import inputs_for
from ...data.labels import no_output_for_labels, read_labels, show_top_classes, top_classes
from ...flags.opening import fed_signature, open_model, protect_model
from ...performance.timing import timed


def run(flags: Namespace) -> int:
    protect_model(flags.model, flags.output)
    labels = read_labels(flags.labels) if flags.labels else []
    opened = open_model(flags, use_cache=not flags.no_cache)
    model, inputs = opened.model, inputs_for(fed_signature(opened, flags), flags)
    with progress("running"):
        results, run_seconds = timed(lambda: model.run(inputs))
    tensors = list(outputs.tensors_of(model.outputs, results))
    summaries = [outputs.summarize(*tensor) for tensor in tensors]
    if labels:
        for summary, (_, info, value) in zip(summaries, tensors):
            summary["top"] = top_classes(info, value, labels, flags.top)
        if not any(summary["top"] for summary in summaries):
            raise no_output_for_labels(flags.labels, len(labels), summaries)
    if flags.output:
        outputs.write_outputs(flags.output, tensors)
    if flags.json:
        print_json(
            {"code": opened.how, "compile_seconds": opened.seconds, "run_seconds": run_seconds, "outputs": summaries}
        )
    else:
        print(outputs.show_summaries(summaries), *show_top_classes(summaries), sep="\n")
    return 0
