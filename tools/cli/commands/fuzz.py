"""`lowerdeck fuzz`: the long version of the property tests."""

import secrets
from argparse import Namespace
from dataclasses import asdict

from ....testing.fuzz import Failure, fuzz
from ...console.display import print_json, progress


def run(flags: Namespace) -> int:
    seed = secrets.randbelow(10**9) if flags.seed is None else flags.seed

    def on_failure(failure: Failure) -> None:
        again = f"lowerdeck fuzz --target {flags.target} --against {flags.against} --seed {failure.seed} --seconds 0"
        if not flags.json:
            print(f"{failure.description}\nto repeat it: {again}\n", flush=True)

    with progress(f"fuzzing {flags.target} from the seed {seed}"):
        report = fuzz(flags.target, flags.seconds, seed, flags.against, on_failure)
    if flags.json:
        print_json({"target": flags.target, "against": flags.against, "seed": seed, **asdict(report)})
    else:
        counts = f"{report.graphs} graphs compared, {report.skipped} skipped, {len(report.failures)} failed"
        print(f"{flags.target} against {flags.against}, from the seed {seed}: {counts}")
    return int(bool(report.failures))
