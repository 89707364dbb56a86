"""`lowerdeck tune`: searches for faster schedules, and keeps them in a file."""

import time
from argparse import Namespace
from contextlib import suppress

from ....errors import InputError
from ....frontends.tuning_file import read_machines, write_machines
from ...console.display import print_json, progress
from ...data.feeding import inputs_for
from ...flags.compiling import compilation_of
from ...flags.opening import protect_model
from ...performance.tuning import Search


def run(flags: Namespace) -> int:
    protect_model(flags.model, flags.output)
    if flags.schedules:
        raise InputError("tune starts from the rules, so it takes no --schedules", "give that file as -o to add to it")
    machines, stop = read_machines(flags.output) if flags.output.exists() else {}, time.monotonic() + flags.seconds
    with progress("compiling") as show:
        search = Search(compilation_of(flags))
        search.start(inputs_for(search.first.signature, flags))

        def save() -> None:
            for key, schedule in search.kept.items():
                entry = {"nodes": search.kernels[key].example.nodes, "schedule": str(schedule)}
                machines.setdefault(search.machine, {})[key] = entry
            write_machines(flags.output, machines)

        with suppress(KeyboardInterrupt):
            save()
            while (left := stop - time.monotonic()) > 0 and search.step():
                save()
                show(f"{search.candidates} tried, {len(search.kept)} kept, {left:.0f} s left; Ctrl-C keeps them")
        save()
        speedup = search.speedup()
    if flags.json:
        print_json(
            {"machine": search.machine, "tried": search.candidates, "kept": len(search.kept), "speedup": speedup}
        )
    else:
        print(f"tried {search.candidates} schedules and kept {len(search.kept)}: {speedup:.2f}× as fast")
        print(f"wrote {flags.output} for {search.machine}; use it with --schedules or schedules=")
    return 0
