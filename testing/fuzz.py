"""Compiles random graphs for as long as it is told to, in another process, so that a crash is a finding too."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from ..errors import InputError, LowerdeckError
from ..extensions import load_files
from ..machines import target_named

REFERENCES = ("interp", "onnxruntime")
MAX_FAILURES = 10


@dataclass(frozen=True)
class Failure:
    seed: int  # a run with this seed begins with the graph that failed
    description: str


@dataclass(frozen=True)
class Variations:
    """How each graph is compiled, if not in the usual way."""

    passes: str = ""  # a pipeline
    load: Sequence[str] = ()  # files, as for `--load`
    random_pipelines: bool = False
    random_schedules: bool = False


@dataclass
class Report:
    graphs: int = 0  # those whose results were compared
    skipped: int = 0  # those that the reference could not run
    failures: list[Failure] = field(default_factory=list)
    refused: int = 0  # the graphs whose random pipeline was refused


def fuzz(
    target: str = "cpu",
    seconds: float = 60,
    seed: int = 0,
    against: str = "interp",
    on_failure: Callable[[Failure], None] = lambda failure: None,
    variations: Variations = Variations(),
) -> Report:
    """Tries at least one graph, and stops early at the tenth failure. Each graph's seed is one more than the last's."""
    target_named(target)
    if against not in REFERENCES:
        raise InputError(f"{against!r} is not a reference", f"choose {' or '.join(REFERENCES)}")
    if against == "onnxruntime" and not find_spec("onnxruntime"):
        raise InputError("ONNX Runtime is not installed", "pip install onnxruntime")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0 on, not {seed!r}")
    if against != "interp" and variations != Variations(load=variations.load):
        raise InputError(f"pipelines and schedules are compared with the interpreter, not {against}", "drop --against")
    load_files([Path(file) for file in variations.load]).parse(variations.passes)  # so that a mistake is plain
    report, deadline = Report(), time.monotonic() + seconds

    def fail(description: str) -> None:
        report.failures.append(Failure(seed, description))
        on_failure(report.failures[-1])

    def is_over() -> bool:
        return time.monotonic() >= deadline or len(report.failures) >= MAX_FAILURES

    while True:
        # -P keeps the working folder off the path, where a folder of the user's could shadow a package.
        command = [sys.executable, "-P", "-m", f"{__package__}.fuzz_worker", target, against, str(seed)]
        command.append(json.dumps(asdict(variations)))
        with tempfile.TemporaryFile("w+") as errors, _started(command, errors) as worker:
            assert worker.stdout is not None
            running = None
            try:
                for line in worker.stdout:
                    event, text = json.loads(line)
                    running = text if event == "started" else None
                    if event == "started":
                        continue
                    report.graphs += event not in ("skipped", "refused")
                    report.refused += event == "refused"
                    report.skipped += event == "skipped"
                    if event == "failed":
                        fail(text)
                    seed += 1
                    if is_over():
                        return report
                worker.wait()
            finally:
                worker.kill()
            errors.seek(0)
            last_words = errors.read()[-1500:].strip()
        if running is None:
            raise LowerdeckError(f"the fuzzer's own process failed:\n{last_words}")
        report.graphs += 1
        fail(f"the process ended with status {worker.returncode}\n{last_words}\nIR:\n{running}")
        seed += 1
        if is_over():
            return report


def _started(command: list[str], errors: IO[str]) -> subprocess.Popen[str]:
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, text=True)
