"""Runs the `// RUN:` lines of tests/filecheck/**/*.mlir, as lit would.

A line is a pipe of `lowerdeck-opt`, `lowerdeck` and `filecheck` commands. `not` expects a command to fail, and `2>&1`
joins its errors to its output. `%s` is the file, `%S` its folder and `%t` a temporary path.
"""

import re
import shlex
from itertools import groupby
from pathlib import Path

import pytest
from commands import command

ROOT = Path(__file__).parent / "filecheck"


def run_file(path, temporary):
    lines = re.findall(r"(?m)^\s*// RUN:(.*)$", re.sub(r"\\\n\s*// RUN:", " ", path.read_text(encoding="utf-8")))
    assert lines, f"{path} has no RUN line"
    names = {"%s": str(path), "%S": str(path.parent), "%t": str(temporary)}
    for line in lines:
        words = [re.sub("%[sSt]", lambda match: names[match[0]], word) for word in shlex.split(line)]
        text = ""
        for stage in [list(group) for is_bar, group in groupby(words, lambda word: word == "|") if not is_bar]:
            must_fail = stage[0] == "not"
            arguments = [word for word in stage[must_fail:] if word != "2>&1"]
            result = command(*arguments, stdin=text, merge="2>&1" in stage)
            if bool(result.status) != must_fail:
                given = f"\nits input was:\n{text}" if text else ""
                pytest.fail(
                    f"{shlex.join(stage)}: status {result.status}\n{result.err}{result.out}{given}", pytrace=False
                )
            text = result.out


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.mlir")), ids=lambda path: str(path.relative_to(ROOT)))
def test_file(path, tmp_path):
    run_file(path, tmp_path / "t")


@pytest.mark.parametrize(
    "header",
    [
        "// RUN: lowerdeck-opt %s | filecheck %s\n// CHECK: nn.absent",
        "// RUN: lowerdeck-opt %s -p absent | filecheck %s --allow-empty\n// CHECK-NOT: nn.absent",
        "// RUN: not lowerdeck-opt %s",
    ],
)
def test_the_runner_can_fail(header, tmp_path):
    path = tmp_path / "case.mlir"
    path.write_text(f"{header}\nbuiltin.module {{}}\n")
    with pytest.raises(pytest.fail.Exception):
        run_file(path, tmp_path / "t")
