"""`lowerdeck bench`: latency and compile time, beside the format's own runtime."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ...comparison.peers import PEERS, PeerError, Runner, installed_peer, peer_runner
from ...comparison.references import judge
from ...console.display import duration, print_json, progress, report, table
from ...data.feeding import inputs_for
from ...flags.opening import Opened, fed_signature, open_model, reference_for
from ...performance.timing import measure, timed


def run(flags: Namespace) -> int:
    opened = open_model(flags)
    result = benchmark(opened, flags)
    if flags.json:
        print_json(result)
        return 0
    print(opened.heading)
    columns = ("median", "best", "p90", "first_result")
    rows = [(name, *(duration(row[key]) for key in columns), row["runs"]) for name, row in result["runtimes"].items()]
    print(table([("", "median", "best", "90%", "first result", "runs"), *rows], right=range(1, 6)))
    print(f"{'loading' if opened.how == 'loaded' else 'compiling'} took {duration(result['compile_seconds'])}")
    if result["speedup"] is not None:
        agreement = "agree" if result["outputs_agree"] else "DIFFER: see `lowerdeck check`"
        print(f"lowerdeck runs at {result['speedup']:.3g}x the speed of {rows[1][0]}, and their outputs {agreement}")
    return 0


def benchmark(
    opened: Opened, flags: Namespace, rivals: Callable[[dict[str, Any]], dict[str, Runner]] = lambda inputs: {}
) -> dict[str, Any]:
    """`rivals` makes the runners of other runtimes. All runners are timed in alternation."""
    model, compile_seconds, compilation = opened.model, opened.seconds, reference_for(opened, flags)
    inputs = inputs_for(fed_signature(opened, flags), flags)
    runners = {"lowerdeck": lambda: model.run(inputs)}
    peer, agree = compilation and installed_peer(compilation.source), None
    if compilation is None:
        report("note", "to compare with ONNX Runtime or LiteRT, give the model that it was compiled from with --source")
    elif peer is None and (wanted := PEERS.get(compilation.source.format)):
        report("note", f"to compare with {wanted[0]}: pip install {wanted[2]}")
    with progress("timing"):
        ours, first_run = timed(runners["lowerdeck"])
        ready = {"lowerdeck": compile_seconds + first_run}
        try:
            if compilation is not None and peer is not None:
                runners[peer], ready[peer] = timed(
                    lambda: peer_runner(compilation.source, compilation.options, inputs, compilation.threads)
                )
                agree = all(difference.ok for difference in judge(compilation, peer, inputs, ours))
        except PeerError as error:
            report("note", error)
        latencies = measure(runners | rivals(inputs), flags.seconds)
    return {
        "target": opened.target,
        "threads": opened.threads,
        "compile_seconds": compile_seconds,
        "runtimes": {name: {**asdict(latency), "first_result": ready.get(name)} for name, latency in latencies.items()},
        "speedup": latencies[peer].median / latencies["lowerdeck"].median if peer in latencies else None,
        "outputs_agree": agree,
    }
