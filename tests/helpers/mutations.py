"""Damages small models at random, and checks that each ends in a result or a refusal.

    python tests/helpers/mutations.py --count 20000 [--first N] [--formats onnx tflite ir] [--target cpu]

Each mutation follows from its number, so `--first N --count 1 --save FILE` repeats and keeps one.
"""

import argparse
import functools
import multiprocessing
import random
import re
import resource
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import lowerdeck
import onnx
from lowerdeck.driver import Compilation
from lowerdeck.frontends.ir_text import module_text
from lowerdeck.frontends.options import ImportOptions
from lowerdeck.frontends.sources import open_source
from lowerdeck.passes.running import PassError
from lowerdeck.tools.data.feeding import made_up_inputs
from mutation_seeds import onnx_seeds, tflite_seeds

MEMORY_BYTES = 3 << 30
COMPILE_SECONDS, RUN_SECONDS = 30, 2  # of processor time, which a busy machine does not stretch
NUMBERS = [0, 1, 2, 3, 4, 7, -1, -2, -3, 33, 127, 255, 65536, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
ACCEPTED = ("result", "refusal", "long run")  # a damaged model may rightly loop for ever


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, kind = rng.randrange(len(data) or 1), rng.random()
        if kind < 0.4:
            data[at : at + 1] = [rng.choice([rng.randrange(256), rng.randrange(16)])]
        elif kind < 0.85:
            at -= at % 4
            data[at : at + 4] = (rng.choice(NUMBERS) % 2**32).to_bytes(4, "little")
        elif kind < 0.95:
            data[at : at + rng.randrange(9)] = data[rng.randrange(len(data) or 1) :][: rng.randrange(9)]
        else:
            del data[at:]
    return bytes(data)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def mutate_protobuf(data, rng):
    """Most damaged bytes do not parse. A changed field gets as far as the converters."""
    model = onnx.load_from_string(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        fields = list(_fields(model)) or [(model, model.DESCRIPTOR.fields_by_name["ir_version"])]
        message, field = rng.choice(fields)
        old = getattr(message, field.name)
        if field.type == field.TYPE_STRING:
            others = [getattr(owner, other.name) for owner, other in fields if other is field]
            new = rng.choice([*(rng.choice(item) if field.is_repeated else item for item in others), "", '"\n*/'])
            new = rng.choice(onnx.defs.get_all_schemas()).name if field.name == "op_type" else new
        elif field.type == field.TYPE_BYTES:
            new = mutate_bytes(old[0] if field.is_repeated else old, rng)
        elif field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            new = rng.choice([0, -1, 0.5, 1e30, float("nan"), float("inf")])
        else:
            new = rng.choice([rng.choice(NUMBERS), rng.randrange(28)])
        try:
            if field.is_repeated and (field.message_type or rng.random() < 0.3):
                at = rng.randrange(len(old))
                old.append(old[at]) if rng.random() < 0.5 else old.pop(at)
            elif field.is_repeated:
                old[rng.randrange(len(old))] = new
            elif field.message_type or rng.random() < 0.1:
                message.ClearField(field.name)
            else:
                setattr(message, field.name, new)
        except ValueError:  # the number does not fit the field
            pass
    return model.SerializeToString()


def mutate_text(data, rng):
    tokens = re.findall(r'\d+|%\w+|"[^"\n]*"|[a-zA-Z_][\w.]*|\s+|.', data.decode())
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.choice([i for i, token in enumerate(tokens) if token.strip() and (token[0].isalnum() or i % 3 == 0)])
        old, kind = tokens[at], rng.random()
        if old.isdigit() and kind < 0.8:
            tokens[at] = str(rng.choice(NUMBERS))
        elif kind < 0.7:
            tokens[at] = rng.choice([token for token in tokens if token[:1] == old[0]])
        else:
            tokens[at] = rng.choice(["", "None", "1.5", "[]", '"x"', "(" * 3000, old * 2, rng.choice(tokens)])
    lines = "".join(tokens).split("\n")
    if rng.random() < 0.1:
        lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
    return "\n".join(lines).encode()


def ir_seeds(target):
    """Each model after each phase that the target has."""
    texts = []

    def keep(phase, module):
        if module is not None:
            texts.append(module_text(module, generic=len(texts) % 4 == 3, weights=True).encode())

    for data in onnx_seeds() + tflite_seeds():
        Compilation(open_source(data), ImportOptions(), target, on_stage=keep).model()
    return [text for text in texts if len(text) < 20000]


@functools.cache
def seeds(form, target):
    return ir_seeds(target) if form == "ir" else onnx_seeds() if form == "onnx" else tflite_seeds()


def mutant(number, flags):
    rng, form = random.Random(number), flags.formats[number % len(flags.formats)]
    mutators = {"onnx": [mutate_protobuf] * 3, "tflite": [], "ir": [mutate_text] * 9}[form]
    return form, rng.choice([*mutators, mutate_bytes])(rng.choice(seeds(form, flags.target)), rng)


def try_model(form, data, target, tell):
    """IR from `loops` on is code, which is as safe as its author made it. It is compiled, and not run."""
    is_code = form == "ir" and re.search(rb"\b(loop|host|simd)\.|phase = .(loops|schedule)", data)
    try:
        signal.setitimer(signal.ITIMER_PROF, COMPILE_SECONDS)
        model = lowerdeck.compile(data, target, threads=1)
        if not is_code:
            tell("running")
            signal.setitimer(signal.ITIMER_PROF, RUN_SECONDS)
            model.run(made_up_inputs(model.signature))
        return "result"
    except PassError as error:  # the net that catches our own bugs
        return "refusal" if is_code else f"caught bug: {error.message[:300]}"
    except lowerdeck.LowerdeckError as error:
        return "refusal" if len(str(error)) < 5000 else f"long message: {str(error)[:100]}"
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__}: {str(error)[:200]} ({frame.filename}, line {frame.lineno})"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def work(numbers, flags, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in numbers:
        pipe.send(try_model(*mutant(number, flags), flags.target, pipe.send))


def outcomes(flags):
    """A worker that dies costs one mutation, and the next goes on from there."""
    number, end = flags.first, flags.first + flags.count
    while number < end:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(target=work, args=(range(number, end), flags, sender))
        worker.start()
        sender.close()
        running = False
        try:
            while number < end:
                if not (running := (outcome := receiver.recv()) == "running"):
                    yield number, outcome
                    number += 1
        except EOFError:
            worker.join()
            slow = worker.exitcode == -signal.SIGPROF
            yield number, ("long run" if running else "hang") if slow else f"crash with status {worker.exitcode}"
            number += 1
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--formats", nargs="+", default=["onnx", "tflite", "ir"], choices=["onnx", "tflite", "ir"])
    parser.add_argument("--target", default="interp")
    parser.add_argument("--save", type=Path, help="write the first mutation to this file")
    flags = parser.parse_args()
    lowerdeck.compile(onnx_seeds()[0], flags.target)  # loads the compiler once, for all the workers
    for form in flags.formats:
        seeds(form, flags.target)
    if flags.save:
        flags.save.write_bytes(mutant(flags.first, flags)[1])
    counts = Counter()
    for number, outcome in outcomes(flags):
        counts[outcome if outcome in ACCEPTED else "failure"] += 1
        if outcome not in ACCEPTED:
            print(f"{number} ({mutant(number, flags)[0]}): {outcome}", flush=True)
    print(", ".join(f"{counts[kind]} {kind}s" for kind in (*ACCEPTED, "failure")))
    return int(bool(counts["failure"]))


if __name__ == "__main__":
    sys.exit(main())
