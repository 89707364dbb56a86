"""`lowerdeck`: its commands and their flags. Each command's code loads only when it runs."""

import argparse
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from ..console.running import run_command
from ..flags import arguments
from ..flags.arguments import amount, whole_number

Parser = argparse.ArgumentParser
AddFlags = Callable[[Parser], None]

COMMANDS: dict[str, tuple[str, Sequence[str], AddFlags]] = {}


def _command(name: str, purpose: str, *examples: str) -> Callable[[AddFlags], AddFlags]:
    """The command's code is `commands/<name>.py`."""
    return lambda add_flags: COMMANDS.setdefault(name, (purpose, examples, add_flags))[2]


def _add_model(parser: Parser, nargs: str | None = None) -> None:
    parser.add_argument("model", nargs=nargs, metavar="MODEL", help="an ONNX, TFLite, IR or .ldk file")


def _add_source(parser: Parser) -> None:
    parser.add_argument(
        "--source",
        type=Path,
        metavar="MODEL",
        help="what an .ldk file was compiled from (default: its source, if nearby)",
    )


def _add_model_and_inputs(parser: Parser) -> None:
    _add_model(parser)
    arguments.add_input_flags(parser)
    arguments.add_compile_flags(parser)


@_command(
    "run",
    "run a model once and summarise its outputs",
    "lowerdeck run model.onnx --input image=cat.npy --output result.npz",
    "lowerdeck run model.onnx --input cat.png --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --labels classes.txt",
    "lowerdeck run model.tflite --input samples.csv --expose conv1/Relu",
)
def _run(parser: Parser) -> None:
    _add_model_and_inputs(parser)
    parser.add_argument(
        "-o", "--output", type=arguments.array_file, metavar="FILE.npz", help="save the outputs by name"
    )
    parser.add_argument("--labels", type=Path, metavar="FILE", help="class names, one on each line or in JSON")
    parser.add_argument("--top", type=whole_number(1), default=5, metavar="N", help="classes to show (default: 5)")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache of compilations")


@_command(
    "compile",
    "write a compiled model to an .ldk file, or as an object and a header for C",
    "lowerdeck compile model.onnx -o model.ldk",
    "lowerdeck compile model.onnx --cpu x86-64-v3 --threads 8 -o model.ldk",
    "lowerdeck compile model.tflite --emit c --triple aarch64-linux-gnu --cpu cortex-a76 -o out/model",
)
def _compile(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX, TFLite or IR file")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="FILE.ldk, or DIR/NAME for C")
    parser.add_argument("--emit", choices=("ldk", "c"), default="ldk", help="c writes NAME.o and NAME.h (default: ldk)")
    group = arguments.add_compile_flags(parser)
    group.add_argument("--triple", help="x86_64-linux-gnu or aarch64-linux-gnu (default: that of the CPU)")
    group.add_argument(
        "--cpu", help="the least processor to run on, such as x86-64-v3 or cortex-a76 (default: this one)"
    )


@_command(
    "bench",
    "measure latency and compile time, beside ONNX Runtime or LiteRT if installed",
    "lowerdeck bench model.onnx",
    "lowerdeck bench model.onnx --shape input_ids=1x128 --threads 4 --json",
)
def _bench(parser: Parser) -> None:
    _add_model_and_inputs(parser)
    parser.add_argument("--seconds", type=amount, default=2.0, metavar="S", help="time for each runtime (default: 2)")
    _add_source(parser)


@_command(
    "profile",
    "show each kernel's nodes, strategy, time and speed against the machine's peak",
    "lowerdeck profile model.onnx",
    "lowerdeck profile model.ldk --top 10 --trace trace.json",
)
def _profile(parser: Parser) -> None:
    _add_model_and_inputs(parser)
    parser.add_argument("--seconds", type=amount, default=1.0, metavar="S", help="how long to measure (default: 1)")
    parser.add_argument("--top", type=whole_number(1), metavar="N", help="only the N slowest kernels, slowest first")
    parser.add_argument("--trace", type=Path, metavar="FILE.json", help="write a trace that ui.perfetto.dev opens")


@_command(
    "tune",
    "search for faster schedules of the slowest kernels",
    "lowerdeck tune model.onnx -o tuned.json --seconds 300",
    "lowerdeck tune model.onnx -o tuned.json --target cuda --input images.npy",
)
def _tune(parser: Parser) -> None:
    _add_model_and_inputs(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="is added to if it exists")
    parser.add_argument("--seconds", type=amount, default=60.0, metavar="S", help="how long to search (default: 60)")


@_command(
    "check",
    "compare the compiled model with a reference, and name the first tensor that diverges",
    "lowerdeck check model.onnx",
    "lowerdeck check model.onnx --input cat.png --against interp --load my.py -p fold-scale",
)
def _check(parser: Parser) -> None:
    _add_model_and_inputs(parser)
    _add_source(parser)
    parser.add_argument(
        "--against",
        choices=("interp", "onnxruntime", "litert"),
        help="default: the format's own runtime if it is installed, else the interpreter",
    )
    parser.add_argument(
        "--tolerance",
        type=amount,
        metavar="SHARE",
        help="of a tensor's largest value (default: 1e-3, 0.05 with bf16, one step for 8- and 16-bit integers)",
    )


@_command(
    "inspect",
    "show a model's inputs, outputs, operators and cost, and all that cannot be compiled",
    "lowerdeck inspect model.onnx",
    "lowerdeck inspect model.onnx --html model.html",
)
def _inspect(parser: Parser) -> None:
    _add_model(parser)
    arguments.add_compile_flags(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page with the graph, the kernels and the IR")


@_command("devices", "list the GPUs and other devices", "lowerdeck devices", "lowerdeck devices --target cuda --check")
def _devices(parser: Parser) -> None:
    parser.add_argument(
        "--target", choices=["opencl", "cuda", "rocm"], help="default: all, or opencl with --check or --json"
    )
    parser.add_argument(
        "--check", action="store_true", help="fail unless a device builds kernels and its driver has no known flaw"
    )


@_command(
    "fuzz",
    "compile random graphs and compare their results with a reference",
    "lowerdeck fuzz --seconds 600",
    "lowerdeck fuzz --against onnxruntime --seed 7",
)
def _fuzz(parser: Parser) -> None:
    arguments.add_target(parser, "cpu")
    parser.add_argument("--against", choices=("interp", "onnxruntime"), default="interp", help="default: interp")
    parser.add_argument("--seconds", type=amount, default=60.0, metavar="S", help="how long to go on (default: 60)")
    parser.add_argument("--seed", type=whole_number(0), metavar="N", help="repeat an earlier run (default: a new one)")
    arguments.add_load(parser)
    arguments.add_passes(parser)
    parser.add_argument("--random-pipelines", action="store_true", help="drop, repeat and swap passes")
    parser.add_argument("--random-schedules", action="store_true", help="draw legal schedules in place of the best")


@_command(
    "demo",
    "compile and run a built-in detector, or your own model, showing each phase",
    "lowerdeck demo",
    "lowerdeck demo model.onnx",
)
def _demo(parser: Parser) -> None:
    _add_model(parser, nargs="?")
    arguments.add_target(parser, None)
    arguments.add_device(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("demo.png"), metavar="FILE.png", help="default: demo.png"
    )


def _examples(lines: Sequence[str]) -> str:
    return "\n  ".join(["examples:", *lines])


def make_parser() -> Parser:
    style: dict[str, Any] = {"formatter_class": arguments.HELP_STYLE, "allow_abbrev": False}
    firsts = _examples([examples[0] for _, examples, _ in COMMANDS.values()])
    epilog = f"{firsts}\n\n`lowerdeck COMMAND --help` has the flags. `lowerdeck-opt` shows the IR."
    parser = Parser(prog="lowerdeck", description="Compiles and runs ONNX and TFLite models.", epilog=epilog, **style)
    arguments.add_version(parser)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, (purpose, examples, add_flags) in COMMANDS.items():
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=_examples(examples), **style
        )
        add_flags(command)
        command.add_argument("--json", action="store_true", help="report in JSON")
        positional = re.search(r"\[?MODEL\]?", command.format_usage())
        command.usage = f"%(prog)s {f'{positional[0]} ' if positional else ''}[options]"
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    flags = parser.parse_args(argv)
    if flags.command is None:
        parser.exit(2, parser.format_help())

    def command() -> int:
        with arguments.remarks_for(flags):
            return import_module(f".commands.{flags.command}", __package__).run(flags)

    return run_command(command)
