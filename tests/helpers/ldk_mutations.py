"""Damages .ldk files at random, and checks that the loader ends in a model or a refusal.

    python tests/helpers/ldk_mutations.py --count 20000 [--first N] [--target opencl]

Damaged bytes must be refused, whichever they are. A changed description with a new checksum gets as far as the code,
and must load or be refused. It is not run: such a file is a program, and as safe as its author made it.
"""

import argparse
import faulthandler
import random
import resource
import signal
import sys
from collections import Counter

import lowerdeck
import saved_files
import shipped_models
from mutations import MEMORY_BYTES, NUMBERS, mutate_bytes

SECONDS = 20  # of processor time for one load
ODD_VALUES = [None, True, 0.5, float("nan"), 10**30, "", "n", "é\0", "x" * 9999, "state", "f64", [], {}, [[[]]], [None]]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutate_description(data, rng):
    description, sections = saved_files.parts(data)
    for _ in range(rng.choice([1, 1, 2])):
        found = list(places(description))
        (holder, key), kind = rng.choice(found), rng.random()
        alike = [
            value for owner, at in found if type(value := owner[at]) is type(holder[key]) and not any(places(value))
        ]
        if kind < 0.15:
            del holder[key]
        elif kind < 0.25 and isinstance(holder, list):
            holder.append(holder[key])
        else:
            holder[key] = rng.choice(alike if kind < 0.6 and alike else NUMBERS if kind < 0.8 else ODD_VALUES)
    return saved_files.sealed(description, sections)


def outcome(number, seeds):
    rng = random.Random(number)
    original, is_sealed = rng.choice(seeds), number % 3 > 0
    data = (mutate_description if is_sealed else mutate_bytes)(original, rng)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        repr(lowerdeck.load(data))
    except lowerdeck.LowerdeckError as error:
        return "refusal" if len(str(error)) < 1000 else "a long message"
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:300]
    return "result" if is_sealed or data == original else "damage that went unnoticed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--target", default="cpu")
    flags, counts = parser.parse_args(), Counter()
    seeds = [saved_files.bytes_of(lowerdeck.compile(make()[0], flags.target, threads=2)) for make in shipped_models.ALL]
    faulthandler.enable()
    if flags.target == "cpu":  # a driver reserves more addresses than that
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for number in range(flags.first, flags.first + flags.count):
        if (kind := outcome(number, seeds)) not in ("result", "refusal"):
            print(f"{number}: {kind}", flush=True)
            kind = "failure"
        counts[kind] += 1
    print(", ".join(f"{counts[kind]} {kind}s" for kind in ("result", "refusal", "failure")))
    return int(bool(counts["failure"]))


if __name__ == "__main__":
    sys.exit(main())
