"""`lowerdeck-opt`: its flags."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..console.running import run_command
from ..flags import arguments

EXAMPLES = """examples:
  lowerdeck-opt model.onnx                               the imported model
  lowerdeck-opt model.onnx --until loops -o model.mlir   stop after a phase; `lowerdeck run model.mlir` goes on
  lowerdeck-opt model.onnx -p legalize --print-ir-diff   what each pass of a phase changes
  lowerdeck-opt model.onnx --load my.py -p fold-scale    apply a pattern of your own
  lowerdeck-opt model.onnx -t asm                        the machine code
  lowerdeck-opt model.tflite -t onnx -o model.onnx       a standard ONNX model

The phases are import, legalize, optimize, loops and schedule."""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lowerdeck-opt",
        usage="%(prog)s [FILE] [-p PIPELINE] [--until PHASE] [-t FORMAT] [-o FILE] [options]",
        description="Runs passes on a model or on IR, and prints the result.",
        epilog=EXAMPLES,
        formatter_class=arguments.HELP_STYLE,
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="ONNX, TFLite or IR; - is standard input")
    arguments.add_version(parser)
    group = arguments.add_compile_flags(parser)
    group.add_argument("--until", metavar="PHASE", help="after the pipeline, run the missing phases up to this one")
    group.add_argument("--cpu", help="plan for a named processor, such as x86-64-v3, not for this one")

    group = parser.add_argument_group("output")
    group.add_argument("-o", "--output", type=Path, metavar="FILE", help="large weights go to FILE.weights")
    group.add_argument(
        "-t",
        "--to",
        default="mlir",
        metavar="FORMAT",
        help="mlir (the default), onnx, upstream, llvm, asm, ptx, amdgcn or opencl",
    )
    group.add_argument("--opset", type=int, metavar="N", help="the opset of -t onnx, from 13 on; the default is 20")
    group.add_argument("--inline-weights", action="store_true", help="put large weights in the text, for a pipe")
    group.add_argument("--print-op-generic", action="store_true", help="use MLIR's generic syntax")
    group.add_argument("--print-debuginfo", action="store_true", help="show the node that each op came from")

    group = parser.add_argument_group("looking at passes")
    group.add_argument("--list-passes", action="store_true", help="list the passes and their options")
    group.add_argument("--print-pipeline", action="store_true", help="print the target's passes as -p takes them")
    group.add_argument("--print-ir-after-all", action="store_true", help="print the IR after each pass, to stderr")
    group.add_argument("--print-ir-diff", action="store_true", help="print what each pass changed, to stderr")
    group.add_argument("--time-passes", action="store_true", help="print each pass's time, to stderr")
    group.add_argument("--disable-verify", action="store_true", help="do not verify the IR after each pass")

    group = parser.add_argument_group("testing")
    group.add_argument("--split-input-file", action="store_true", help="treat each part between '// -----' alone")
    group.add_argument(
        "--verify-diagnostics",
        action="store_true",
        help="print errors to standard output, and check any '// expected-error {{text}}' comments",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(argv)
    if options.file == "-" and options.remarks and Path(options.remarks[-1]).is_file():  # `--remarks FILE`
        options.file, options.remarks[-1] = options.remarks[-1], ""

    def command() -> None:
        from .workbench import Workbench

        with arguments.remarks_for(options):
            Workbench(options).run()

    return run_command(command)
