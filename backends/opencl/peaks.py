"""Measures what an OpenCL device can do at best, with kernels that do nothing else."""

import numpy as np

from ...runtime.opencl_devices import OpenCLDevice, built
from ...runtime.opencl_drivers import driver
from ..device.peaks import CHAINS, LARGEST_FOOTPRINT, rounds_per_second

# On a GPU neighbouring items read neighbouring vectors. On a CPU each item reads a run of its own.
_SOURCE = """
#pragma OPENCL FP_CONTRACT ON
kernel void compute(global VECTOR *data, int count, int rounds) {
    VECTOR factor = data[0], total = 0;
    EACH(START)
    for (int round = 0; round < rounds; round++) { EACH(STEP) }
    EACH(FINISH)
    data[CHAINS + 1 + get_global_id(0)] = total;
}
kernel void read(global VECTOR *data, int count, int rounds) {
    VECTOR a = 0, b = 0, c = 0, d = 0;
    size_t items = get_global_size(0), step = IS_CPU ? 1 : items;
    for (int round = 0; round < rounds; round++) {
        global const VECTOR *next = data + get_global_id(0) * (IS_CPU ? count : 1);
        for (int at = 0; at < count; at += 4, next += 4 * step)
            a += next[0], b += next[step], c += next[2 * step], d += next[3 * step];
    }
    data[count * items + get_global_id(0)] = a + b + c + d;
}
"""


class DevicePeaks:
    """Each figure is taken on the device's own clock."""

    def __init__(self, device: OpenCLDevice) -> None:
        cl, self.device, is_cpu = driver(), device, device.kind == "cpu"
        self.lanes = min(16, 1 << max(device.limits.lanes, 4).bit_length() - 1)
        self.group = 1 if is_cpu else min(256, device.limits.items)
        self.items = device.handle.max_compute_units * (1 if is_cpu else 4 * self.group)
        macros = {"VECTOR": f"float{self.lanes}", "CHAINS": CHAINS, "IS_CPU": int(is_cpu)}
        macros["EACH(f)"] = " ".join(f"f({number})" for number in range(CHAINS))
        macros |= {"START(n)": "VECTOR x##n = data[n + 1];", "STEP(n)": "x##n = x##n * factor + x##n;"}
        macros["FINISH(n)"] = "total += x##n;"
        self.code = built(device, "".join(f"#define {name} {text}\n" for name, text in macros.items()) + _SOURCE)
        self.queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def operations(self, arithmetic_kind: str) -> float:
        """Operations per second, in float32 whatever the kind, since OpenCL C has no dot product of narrow integers."""
        return self._rounds("compute", CHAINS + 1) * self.items * CHAINS * self.lanes * 2

    def bandwidth(self, footprint: int) -> float:
        """Bytes per second, when about this many are read again and again."""
        row = self.items * self.lanes * 4
        count = max(min(footprint, LARGEST_FOOTPRINT, self.device.largest_buffer // 2) // row // 4, 1) * 4
        return self._rounds("read", count) * count * row

    def _rounds(self, name: str, count: int) -> float:
        """Rounds of the kernel's loop per second."""
        cl, zeros = driver(), np.zeros((count + 1) * self.items * self.lanes, np.float32)
        data = cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=zeros)
        kernel = cl.Kernel(self.code, name)
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device.handle)
        group = max(size for size in range(1, min(self.group, most) + 1) if self.items % size == 0)

        def seconds(rounds: int) -> float:
            event = kernel(self.queue, (self.items,), (group,), data, np.int32(count), np.int32(rounds))
            event.wait()
            return max(event.profile.end - event.profile.start, 1) / 1e9

        return rounds_per_second(seconds)
