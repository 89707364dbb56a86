"""Compiles generated graphs to C for another processor, runs them under QEMU, and compares with the interpreter.

python tests/helpers/emulated_graphs.py --count 500 [--first N] [--cpus cortex-a53 cortex-a76]
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path
from unittest import mock

import lowerdeck
import motifs
from c_programs import EMULATED, Failure, Program
from lowerdeck import api
from lowerdeck.backends.llvm.c_output import write_c
from lowerdeck.driver import Compilation
from lowerdeck.frontends.options import ImportOptions
from lowerdeck.frontends.sources import open_source
from lowerdeck.passes.interface import signature_of
from lowerdeck.runtime import CompiledModel
from lowerdeck.testing import check_pipeline
from lowerdeck.testing.strategies import ALL_TYPES, build_graph, generators_of

LAYERS = [motifs.batch_norm, motifs.siblings, motifs.channels_first_layer, motifs.quantized_layer]


def emulated_model(module, cpu, stem):
    compilation = Compilation(open_source(module), ImportOptions(), threads=2, cpu=cpu)
    signature, _ = compilation.built(lambda lowered: write_c(lowered, signature_of(lowered), stem))
    program = Program(stem, cpu)

    def run(arguments):
        if isinstance(result := program.run(arguments)[0], Failure):
            raise lowerdeck.RunError(result.message)
        return result

    return CompiledModel(signature, run)


def is_compared(seed, cpu):
    """Not if the interpreter could run none of the inputs. A difference raises AssertionError."""
    choices = (LAYERS, 3, [motifs.F32]) if seed % 3 == 0 else (generators_of(None), 8, ALL_TYPES)
    module = build_graph(random.Random(seed).randrange, *choices)
    with tempfile.TemporaryDirectory() as folder:
        compile = lambda module, *arguments, **options: emulated_model(module, cpu, Path(folder, "m"))
        try:
            with mock.patch.object(api, "compile", mock.Mock(side_effect=compile)) as used:
                check_pipeline(module, "cpu")
        except lowerdeck.InputError:
            return False
    return used.called


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cpus", nargs="+", default=list(EMULATED), choices=EMULATED)
    flags, compared, wrong = parser.parse_args(), 0, 0
    for seed in range(flags.first, flags.first + flags.count):
        try:
            compared += is_compared(seed, cpu := flags.cpus[seed % len(flags.cpus)])
        except AssertionError as error:
            print(f"seed {seed} on {cpu}: {error}", flush=True)
            wrong += 1
    print(f"{compared} graphs agree, and {wrong} do not")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
