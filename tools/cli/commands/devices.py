"""`lowerdeck devices`: what `--target opencl` can run on."""

from argparse import Namespace
from typing import Any

from ....errors import UnsupportedError
from ....runtime.opencl_devices import OpenCLDevice, all_devices, choose_device, instead_of, problem_of
from ...console.display import print_json, printable, table


def _facts(device: OpenCLDevice) -> dict[str, Any]:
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


def run(flags: Namespace) -> int:
    if flags.check and (problem := problem_of(default := choose_device())):
        raise UnsupportedError(f"the OpenCL device '{default.name}' is not fit for use: {problem}", instead_of(default))
    devices = [_facts(device) for device in all_devices()]
    if flags.json:
        print_json({"devices": devices})
        return 0
    for facts in devices:
        print(
            printable(f"{facts['number']}: {facts['name']} ({facts['platform']})") + ", the default" * facts["default"]
        )
        rows = [
            ("kind", f"{facts['kind']}, with the profile {facts['profile']}"),
            ("work-group", f"{facts['work_group_size']} items, {facts['local_bytes'] >> 10} KB of local memory"),
            ("memory", f"{facts['memory_bytes'] >> 20} MB, at most {facts['largest_buffer_bytes'] >> 20} MB a buffer"),
            ("floats", ", ".join(["fp16"] * facts["fp16"] + ["fp32"] + ["fp64"] * facts["fp64"])),
        ]
        print(table(rows + [("problem", facts["problem"])] * bool(facts["problem"])))
    return 0
