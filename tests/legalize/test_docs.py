"""The examples in docs/legalization.md are what the passes do."""

import re
from pathlib import Path

import pytest
from commands import command
from lowerdeck.passes.legalize import PASSES

PAGE = (Path(__file__).parents[2] / "docs" / "legalization.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"(?s)\n## (\w+-[\w-]+)\n.*?```mlir\n(.*?)```\n\nbecomes\n\n```mlir\n(.*?)```", PAGE)


def test_the_page_lists_the_passes_in_order():
    assert re.findall(r"(?m)^\| \[?`(\w+-[\w-]+)`", PAGE) == [step.name for step in PASSES]
    assert len(EXAMPLES) == PAGE.count("\nbecomes\n")


@pytest.mark.parametrize(("name", "before", "after"), EXAMPLES, ids=[example[0] for example in EXAMPLES])
def test_an_example(name, before, after):
    printed = " ".join(command("lowerdeck-opt", "-p", name, stdin=before).out.split())
    for run in after.split("…"):
        assert " ".join(run.split()) in printed
