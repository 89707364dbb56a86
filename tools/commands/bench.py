"""`lowerdeck bench`: latency and compile time, beside the format's own runtime."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from ...driver import Compilation
from ..compiling import compilation_of, compiled
from ..data.feeding import inputs_for
from ..peers import PEERS, PeerError, installed_peer, peer_runner
from ..references import judge
from ..terminal import duration, print_json, printable, progress, report, table
from ..timing import measure, timed


def run(flags: Namespace) -> int:
    compilation = compilation_of(flags)
    result = benchmark(compilation, flags)
    if flags.json:
        print_json(result)
        return 0
    threads = f"{compilation.threads} thread{'s' * (compilation.threads > 1)}"
    print(f"{printable(compilation.source.label)} on {compilation.target}, {threads}")
    columns = ("median", "best", "p90", "first_result")
    rows = [(name, *(duration(row[key]) for key in columns), row["runs"]) for name, row in result["runtimes"].items()]
    print(table([("", "median", "best", "90%", "first result", "runs"), *rows], right=range(1, 6)))
    print(f"compiling took {duration(result['compile_seconds'])}")
    if result["speedup"] is not None:
        agreement = "agree" if result["outputs_agree"] else "DIFFER: see `lowerdeck check`"
        print(f"lowerdeck runs at {result['speedup']:.3g}x the speed of {rows[1][0]}, and their outputs {agreement}")
    return 0


def benchmark(compilation: Compilation, flags: Namespace) -> dict[str, Any]:
    source, options = compilation.source, compilation.options
    model, compile_seconds = compiled(compilation)
    inputs = inputs_for(model.signature, flags)
    runners = {"lowerdeck": lambda: model.run(inputs)}
    peer, agree = installed_peer(source), None
    if peer is None and source.format in PEERS:
        report("note", f"to compare with {PEERS[source.format][0]}: pip install {PEERS[source.format][2]}")
    with progress("timing"):
        ours, first_run = timed(runners["lowerdeck"])
        ready = {"lowerdeck": compile_seconds + first_run}
        try:
            if peer is not None:
                feeds = {**options.constants, **inputs}
                runners[peer], ready[peer] = timed(
                    lambda: peer_runner(source, feeds, compilation.threads, options.outputs)
                )
                agree = all(difference.ok for difference in judge(compilation, peer, inputs, ours))
        except PeerError as error:
            report("note", error)
        latencies = measure(runners, flags.seconds)
    return {
        "target": compilation.target,
        "threads": compilation.threads,
        "compile_seconds": compile_seconds,
        "runtimes": {name: {**asdict(latency), "first_result": ready[name]} for name, latency in latencies.items()},
        "speedup": latencies[peer].median / latencies["lowerdeck"].median if peer in latencies else None,
        "outputs_agree": agree,
    }
