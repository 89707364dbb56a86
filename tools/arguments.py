"""The flags that several commands share. Nothing here loads the compiler, so that `--help` is quick."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import __version__

HELP_STYLE = argparse.RawDescriptionHelpFormatter


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=f"lowerdeck {__version__}")


def whole_number(low: int, high: int | None = None) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", text) or int(text) < low or (high is not None and int(text) > high):
            raise argparse.ArgumentTypeError(
                f"'{text}' is not a whole number from {low} {f'to {high}' if high else 'up'}"
            )
        return int(text)

    return read


def amount(text: str) -> float:
    try:
        if 0 <= (value := float(text)) < float("inf"):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 up")


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, sizes = text.rpartition("=")
    if not equals or not re.fullmatch(r"([0-9]{1,20}([x,][0-9]{1,20})*)?", sizes):
        raise argparse.ArgumentTypeError(f"'{text}' is not written like NAME=1x3x224x224")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))


def repeated(parser: Any, *flags: str, **options: Any) -> None:
    parser.add_argument(*flags, action="append", default=[], **options)


def add_import_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("importing (each may be repeated)")
    repeated(group, "--shape", type=named_shape, metavar="NAME=1x3x224x224", help="fix an input's open sizes")
    repeated(group, "--constant", metavar="NAME=FILE", help="pin an input, or replace an initializer")
    repeated(group, "--expose", metavar="TENSOR", help="return this tensor in place of the model's outputs")
    repeated(
        group, "--load", type=Path, metavar="FILE", help="register the passes, patterns and ops of a .py or PDL file"
    )


def add_compile_flags(parser: argparse.ArgumentParser, target: str | None = "cpu") -> Any:
    add_import_flags(parser)
    group = parser.add_argument_group("compiling")
    group.add_argument("--target", default=target, metavar="T", help="what to compile for (default: cpu)")
    group.add_argument("--threads", type=whole_number(1, 1024), metavar="N", help="default: one for each core")
    repeated(group, "-p", "--passes", metavar="PIPELINE", help="passes and phases to run, such as 'a,legalize,b{x=1}'")
    return group
