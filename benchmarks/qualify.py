"""Tests and times every GPU that it finds, in under ten minutes, and writes a report. `make qualify` runs it.

Each step is a process of its own, so that a fault or a hang on the device costs only that step.
"""

import argparse
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import lowerdeck
from lowerdeck.errors import LowerdeckError
from lowerdeck.machines.target import target_named

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--no-header", "-p", "no:cacheprovider"]
_MOST_LINES = 150  # of a step's output


class Step(NamedTuple):
    title: str
    command: list[Any]
    weight: int  # its share of the time
    is_table: bool = False


def gpus(with_cpus: bool) -> tuple[list[tuple[str, Any]], list[str]]:
    """Pairs of a target and a device, and why each other target has none."""
    found, reasons = [], []
    for target in ("cuda", "rocm", "opencl"):
        try:
            devices = [one for one in target_named(target).devices() if with_cpus or one.profile != "cpu"]
        except LowerdeckError as error:
            reasons.append(f"{target}: {error.message}")
        else:
            found += [(target, device) for device in devices]
            reasons += [f"{target}: no GPU"] * (not devices)
    return found, reasons


def python_with_torch(wanted: str | None) -> str | None:
    probe = "import torch; assert torch.cuda.is_available()"
    candidates = filter(None, [sys.executable, shutil.which("python3")])
    works = lambda python: not subprocess.run([python, "-c", probe], capture_output=True, check=False).returncode
    return wanted or next(filter(works, candidates), None)


def steps_for(target: str, device: Any, torch: str | None, flags: argparse.Namespace) -> list[Step]:
    workers = str(min(os.cpu_count() or 1, 8))
    speed = [sys.executable, ROOT / "benchmarks/gpu_speed.py", "--target", target, "--device", str(device.number)]
    if torch and (target != "opencl" or flags.cpus):  # OpenCL numbers its devices in its own way
        speed += ["--torch", torch, "--torch-device", "cpu" if target == "opencl" else f"cuda:{device.number}"]
    kernels = ["tests/gpu/test_kernels.py", "-k", "test_on_the_device"]
    steps = [
        Step("Every kind of kernel", [*PYTEST, *kernels, "-n", workers], 1),
        Step("Speed", speed + ["--small"] * flags.small, 3, is_table=True),
    ]
    if target == "cuda" and (sanitizer := shutil.which("compute-sanitizer")):
        for tool in ("memcheck", "racecheck"):
            command = [sanitizer, "--tool", tool, "--error-exitcode", "1", *PYTEST, *kernels]
            steps.append(Step(f"compute-sanitizer's {tool}", command, 1))
    return steps + [Step("End-to-end tests", [*PYTEST, "-n", workers, "--maxfail=30"], 4)] * (not flags.small)


def run(step: Step, gpu: str, seconds: float) -> tuple[str, str]:
    """The verdict, and the output."""
    environment = os.environ | {"LOWERDECK_TEST_GPU": gpu, "OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    with subprocess.Popen(step.command, cwd=ROOT, env=environment, start_new_session=True, **pipes) as process:
        try:
            output, verdict = process.communicate(timeout=seconds)[0], "FAILED" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, verdict = process.communicate()[0], f"UNFINISHED after {seconds:.0f} s"
    text = "\n".join(output.replace(str(Path.home()), "~").splitlines()[-_MOST_LINES:])
    return verdict, text if step.is_table and verdict == "passed" else f"```\n{text}\n```"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("qualify.md"))
    parser.add_argument(
        "--torch", metavar="PYTHON", help="an interpreter that has PyTorch (default: python3, if it does)"
    )
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--cpus", action="store_true", help="take OpenCL's CPU devices too")
    parser.add_argument("--small", action="store_true", help="only the kernels and tiny models, to try this script")
    flags = parser.parse_args()
    stop, (found, reasons) = time.monotonic() + 60 * flags.minutes, gpus(flags.cpus)
    if not found:
        sys.exit("\n  ".join(["error: there is no GPU to qualify", *reasons]))
    torch = python_with_torch(flags.torch)
    plan = [(target, device, step) for target, device in found for step in steps_for(target, device, torch, flags)]
    listing = [sys.executable, "-m", "lowerdeck", "devices"]
    lines = [
        f"# lowerdeck {lowerdeck.__version__} on {platform.platform()}, Python {platform.python_version()}",
        run(Step("", ["git", "describe", "--always", "--dirty"], 0), "", 10)[1] if shutil.which("git") else "",
        run(Step("", listing, 0), "", 60)[1],
        f"PyTorch was {'' if torch else 'not '}found, and compute-sanitizer was "
        f"{'' if shutil.which('compute-sanitizer') else 'not '}found.",
    ]
    verdicts = []
    for done, (target, device, step) in enumerate(plan):
        share = step.weight / sum(later.weight for *_, later in plan[done:])
        print(title := f"{target} {device.number} ({device.name}): {step.title}", end=": ", flush=True)
        verdict, output = run(step, f"{target}:{device.number}", max(1, share * (stop - time.monotonic())))
        print(verdict, flush=True)
        verdicts.append(verdict)
        lines += [f"## {title}: {verdict}", output]
        flags.report.write_text("\n\n".join(lines) + "\n", encoding="utf-8")
    print(f"The report is in {flags.report}. Please send it to us, whatever it says.")
    return int(set(verdicts) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
