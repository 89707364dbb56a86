"""`lowerdeck devices`: what the targets `opencl`, `cuda` and `rocm` can run on."""

from argparse import Namespace
from typing import Any

from ....errors import UnsupportedError
from ....machines import target_named
from ....machines.gpus import ALL_PROFILES
from ....runtime.gpu_driver import GpuDevice
from ....runtime.opencl_devices import OpenCLDevice, all_devices, choose_device, instead_of, problem_of
from ...console.display import print_json, printable, table

_TARGETS = ("opencl", "cuda", "rocm")


def _opencl_facts(device: OpenCLDevice) -> dict[str, Any]:
    return {
        "number": device.number,
        "name": device.name,
        "platform": device.platform,
        "kind": device.kind,
        "profile": device.profile,
        "default": device is choose_device(),
        "work_group_size": device.limits.items,
        "local_bytes": device.limits.local_bytes,
        "memory_bytes": device.memory_bytes,
        "largest_buffer_bytes": device.largest_buffer,
        "fp64": bool(device.limits.doubles),
        "fp16": device.halves,
        "problem": problem_of(device) or None,
    }


def _gpu_facts(device: GpuDevice) -> dict[str, Any]:
    limits = ALL_PROFILES[device.profile].usual if device.profile else None
    return {
        "number": device.number,
        "name": device.name,
        "platform": device.driver.version,
        "kind": "gpu",
        "profile": device.profile or device.architecture,
        "default": device is next((other for other in device.driver.devices if other.profile), None),
        "work_group_size": limits.items if limits else 0,
        "local_bytes": limits.local_bytes if limits else 0,
        "memory_bytes": device.memory_bytes,
        "largest_buffer_bytes": device.largest_buffer,
        "fp64": True,
        "fp16": True,
        "problem": device.problem or None,
    }


def _listed(target: str, check: bool) -> list[dict[str, Any]]:
    if target != "opencl":
        devices = target_named(target).devices()
        if check:
            devices[0].driver.choose()
        return [*map(_gpu_facts, devices)]
    if check and (problem := problem_of(default := choose_device())):
        raise UnsupportedError(f"the OpenCL device '{default.name}' is not fit for use: {problem}", instead_of(default))
    return [*map(_opencl_facts, all_devices())]


def _show(facts: dict[str, Any]) -> None:
    print(printable(f"{facts['number']}: {facts['name']} ({facts['platform']})") + ", the default" * facts["default"])
    rows = [
        ("kind", f"{facts['kind']}, with the profile {facts['profile']}"),
        ("work-group", f"{facts['work_group_size']} items, {facts['local_bytes'] >> 10} KB of local memory"),
        ("memory", f"{facts['memory_bytes'] >> 20} MB, at most {facts['largest_buffer_bytes'] >> 20} MB a buffer"),
        ("floats", ", ".join(["fp16"] * facts["fp16"] + ["fp32"] + ["fp64"] * facts["fp64"])),
    ]
    print(table(rows + [("problem", facts["problem"])] * bool(facts["problem"])))


def _show_every_target() -> None:
    """It fails only if no target has a device, and then with OpenCL's reason, as any machine can get a driver."""
    found, missing = dict[str, list[dict[str, Any]]](), dict[str, UnsupportedError]()
    for target in _TARGETS:
        try:
            found[target] = _listed(target, check=False)
        except UnsupportedError as error:
            missing[target] = error
    if not found:
        raise missing["opencl"]
    for target, devices in found.items():
        print(f"--target {target}")
        for facts in devices:
            _show(facts)
    for target, error in missing.items():
        print(printable(f"--target {target} has no device: {error.message}"))


def run(flags: Namespace) -> int:
    if flags.json:
        print_json({"devices": _listed(flags.target or "opencl", flags.check)})
    elif flags.target or flags.check:
        for facts in _listed(flags.target or "opencl", flags.check):
            _show(facts)
    else:
        _show_every_target()
    return 0
