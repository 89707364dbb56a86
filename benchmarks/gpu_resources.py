"""Reports the registers, spills and occupancy of models' GPU kernels, as a Markdown table. It needs no GPU.

    python benchmarks/gpu_resources.py MODEL… [--arch sm_80 gfx1100] [--kernels]

For NVIDIA the figures are those of `ptxas`, from pip or the toolkit, and for AMD those of LLVM. It fails if a kernel
does not assemble, or if one spills or has any other use for the stack.
"""

import argparse
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from lowerdeck.driver import Compilation
from lowerdeck.frontends.options import ImportOptions
from lowerdeck.frontends.sources import open_source
from lowerdeck.targets.gpu import assembly

# Of one multiprocessor, from the CUDA Programming Guide: warps, groups, and KB of shared memory. Registers are 64K.
_NVIDIA = {75: (32, 16, 64), 80: (64, 32, 164), 86: (48, 16, 100), 87: (48, 16, 164), 89: (48, 24, 100)}
_NVIDIA |= {90: (64, 32, 228), 100: (64, 32, 228), 103: (64, 32, 228), 120: (48, 24, 100)}
_AMD_WAVES = {"gfx90a": 8, "gfx942": 8, "gfx1100": 16}  # of one SIMD
_AMD_SPILLS = re.compile(r"sgpr_spill_count: +(\d+)\s+\.symbol: +(\w+)\.kd.*?vgpr_spill_count: +(\d+)", re.S)


class Usage(NamedTuple):
    kernel: str
    registers: int
    spilled_bytes: int  # with the rest of its stack
    local_bytes: int
    occupancy: float  # the share of a core's subgroups that it can keep in flight


def _number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[-1])


def _ptxas() -> str:
    installed = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
    return str(next(installed, None) or shutil.which("ptxas") or sys.exit("error: pip install nvidia-cuda-nvcc-cu12"))


def nvidia_usage(ptx: str, architecture: str) -> list[Usage]:
    command = [_ptxas(), "-v", "-arch", architecture, "-o", os.devnull, "-"]
    done = subprocess.run(command, input=ptx, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    items = dict(re.findall(r"\.entry (\w+)\([^{]*?\.maxntid (\d+)", ptx))
    (warps, groups, kilobytes), found = _NVIDIA[int(architecture[3:])], []
    for report in done.stderr.split("Compiling entry function '")[1:]:
        name, registers = report.partition("'")[0], _number(r"Used (\d+) registers", report)
        local, own = _number(r"(\d+) bytes smem", f"0 bytes smem {report}"), math.ceil(int(items[name]) / 32)
        by_registers = 4 * (2**14 // (math.ceil(registers / 8) * 256)) // own  # each quarter has registers of its own
        resident = min(groups, warps // own, by_registers, (kilobytes << 10) // (local + 1024))
        found.append(Usage(name, registers, _number(r"(\d+) bytes stack frame", report), local, resident * own / warps))
    return found


def amd_usage(text: str, architecture: str) -> list[Usage]:
    found = []
    for report in text.split(".amdhsa_kernel ")[1:]:
        registers = _number(r"; (?:Total)?NumVgprs: (\d+)", report)
        stack, local, waves = (
            _number(rf"; {key}: (\d+)", report) for key in ("ScratchSize", "LDSByteSize", "Occupancy")
        )
        found.append(Usage(report.split()[0], registers, stack, local, waves / _AMD_WAVES[architecture]))
    counts = _AMD_SPILLS.findall(text)
    spilled = {name: 4 * (int(scalars) + int(vectors)) for scalars, name, vectors in counts}
    return [usage._replace(spilled_bytes=max(usage.spilled_bytes, spilled[usage.kernel])) for usage in found]


def usage_of(model: object, architecture: str) -> list[Usage]:
    source, is_nvidia = open_source(model), architecture.startswith("sm_")
    target = "cuda" if is_nvidia else "rocm"
    _, text = Compilation(source, ImportOptions(source.label), target, device_profile=architecture).built(assembly)
    return (nvidia_usage if is_nvidia else amd_usage)(text, architecture)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--arch", nargs="+", default=["sm_80", "gfx1100"])
    parser.add_argument("--kernels", action="store_true", help="a row for each kernel")
    flags, spills = parser.parse_args(), False
    print("| Model | Architecture | Kernels | Most registers | Spilled bytes | Least occupancy | Median occupancy |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for model in flags.models:
        for architecture in flags.arch:
            kernels = usage_of(model, architecture)
            singles = [(f"{model.stem}: {one.kernel}", [one]) for one in kernels if flags.kernels or one.spilled_bytes]
            for name, some in [(model.stem, kernels), *singles]:
                _, registers, spilled, _, shares = zip(*some)
                cells = (
                    len(some),
                    max(registers),
                    sum(spilled),
                    f"{min(shares):.0%}",
                    f"{statistics.median(shares):.0%}",
                )
                print(f"| {name} | {architecture} | {' | '.join(map(str, cells))} |", flush=True)
                spills |= any(spilled)
    return int(spills)


if __name__ == "__main__":
    sys.exit(main())
