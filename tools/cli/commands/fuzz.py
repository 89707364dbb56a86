"""`lowerdeck fuzz`: the long version of the property tests."""

import secrets
import shlex
from argparse import Namespace
from dataclasses import asdict

from ....testing.fuzz import Failure, Variations, fuzz
from ...console.display import print_json, progress


def run(flags: Namespace) -> int:
    seed = secrets.randbelow(10**9) if flags.seed is None else flags.seed
    variations = Variations(
        ",".join(flags.passes), [str(file) for file in flags.load], flags.random_pipelines, flags.random_schedules
    )
    words = ["--target", flags.target, "--against", flags.against]
    words += [word for file in variations.load for word in ("--load", file)] + ["-p", variations.passes] * bool(
        flags.passes
    )
    words += ["--random-pipelines"] * flags.random_pipelines + ["--random-schedules"] * flags.random_schedules

    def on_failure(failure: Failure) -> None:
        again = f"lowerdeck fuzz {shlex.join(words)} --seed {failure.seed} --seconds 0"
        if not flags.json:
            print(f"{failure.description}\nto repeat it: {again}\n", flush=True)

    with progress(f"fuzzing {flags.target} from the seed {seed}"):
        report = fuzz(flags.target, flags.seconds, seed, flags.against, on_failure, variations)
    if flags.json:
        print_json({"target": flags.target, "against": flags.against, "seed": seed, **asdict(report)})
    else:
        counts = f"{report.graphs} graphs compared, {report.skipped} skipped, {len(report.failures)} failed"
        counts += f", {report.refused} refused" * bool(report.refused)
        print(f"{flags.target} against {flags.against}, from the seed {seed}: {counts}")
    return int(bool(report.failures))
