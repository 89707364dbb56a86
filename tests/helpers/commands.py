"""Runs the project's commands inside the test process, which saves their start-up."""

import importlib
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

ENTRY_POINTS = {"lowerdeck": "lowerdeck.tools.cli", "lowerdeck-opt": "lowerdeck.tools.opt"}


@dataclass
class Result:
    status: int
    out: str
    err: str


def _main(name, arguments):
    if name == "filecheck":
        from filecheck.main import main

        return main([name, *arguments])
    return importlib.import_module(ENTRY_POINTS[name]).main(arguments)


def command(name, *arguments, stdin="", merge=False):
    out = io.StringIO()
    err = out if merge else io.StringIO()
    piped = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with redirect_stdout(out), redirect_stderr(err), mock.patch.object(sys, "stdin", piped):
        try:
            status = _main(name, [str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Result(status or 0, out.getvalue(), "" if merge else err.getvalue())


def succeeding(name, *arguments, stdin=""):
    result = command(name, *arguments, stdin=stdin)
    assert result.status == 0, result.err
    return result.out
