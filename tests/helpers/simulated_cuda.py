"""A CUDA driver that runs kernels on the CPU, behind the real cuda-bindings.

Nothing executes PTX without a card. So once this is installed, PTX carries in a comment the LLVM IR that it came from,
and that is what runs. As a program, it runs another one: `python simulated_cuda.py -m lowerdeck devices`.
"""

import base64
import ctypes
import re
import runpy
import subprocess
import sys
import tempfile
import threading
import zlib
from functools import cache
from pathlib import Path

from lowerdeck.backends.llvm.codegen import object_code
from lowerdeck.backends.llvm.gpu.nvidia import Nvidia
from lowerdeck.machines.cpus import host_cpu
from lowerdeck.runtime.linking import Library
from simulated_driver import INVALID_CONTEXT, LAUNCH_FAILED, Refusal, SimulatedDriver, c_function, put

_MARK = b"\n// LLVM IR: "
_KERNEL = re.compile(r'define void @(\w+)\((.*?)\) \S+"(\d+)"(.*?)\n\}', re.S)
_UNSUPPORTED_PTX_VERSION = 222
_CUDA_OF_PTX = {"6.5": 10020, "7.0": 11000, "7.1": 11010, "7.4": 11040, "7.8": 11080, "8.6": 12070, "8.7": 12080}
# From cuda.h, with `p` for a pointer, a handle or a size, and `i` for an int.
_PARAMETERS = dict(
    pair.split(":")
    for pair in """Init:i DriverGetVersion:p DeviceGetCount:p DeviceGet:pi DeviceGetAttribute:pii DeviceGetName:pii
    DeviceTotalMem:pi DevicePrimaryCtxRetain:pi CtxPushCurrent:p CtxPopCurrent:p MemAlloc:pp MemFree:p
    MemcpyHtoDAsync:pppp MemcpyDtoHAsync:pppp MemcpyDtoDAsync:pppp StreamCreate:pi StreamSynchronize:p StreamDestroy:p
    ModuleLoadData:pp ModuleGetFunction:ppp ModuleUnload:p LaunchKernel:piiiiiiippp EventCreate:pi EventRecord:pp
    EventElapsedTime:ppp EventDestroy:p StreamBeginCapture:pi StreamEndCapture:pp GraphInstantiateWithFlags:ppp
    GraphLaunch:pp GraphDestroy:p GraphExecDestroy:p""".split()  # noqa: SIM905
)


def _mma_definition(declaration):
    """The intrinsic as a function that hands its registers to `mma` of work_items.c."""
    result, name, parameters = declaration.groups()
    kinds, sums = parameters.split(", "), result.strip("{}").split(", ")
    m, k = re.search(r"m(\d+)n8k(\d+)", name).groups()
    lines = [f"%registers = alloca [{len(kinds)} x i32]"]
    for at, kind in enumerate(kinds):
        lines += [f"%p{at} = getelementptr i32, ptr %registers, i32 {at}", f"store {kind} %a{at}, ptr %p{at}"]
    lines.append(f"call void @mma(i32 {m}, i32 {k}, i32 {2 if 'bf16' in name else int('f32' in name)}, ptr %registers)")
    for at, kind in enumerate(sums):
        lines.append(f"%d{at} = load {kind}, ptr %p{len(kinds) - len(sums) + at}")
        lines.append(f"%s{at + 1} = insertvalue {result} {f'%s{at}' if at else 'poison'}, {kind} %d{at}, {at}")
    head = f"define internal {result} @{name}({', '.join(f'{kind} %a{at}' for at, kind in enumerate(kinds))})"
    return "\n".join([head + " {", *lines, f"ret {result} %s{len(sums)}", "}"])


class _Module:
    def __init__(self, text, items):
        text = re.sub(r"@llvm\.(nvvm[\w.]+)", lambda found: "@" + found[1].replace(".", "_"), text)
        text = re.sub(r"ptx_kernel | ?addrspace\(\d\)", "", text)
        text = re.sub(r"declare (\{.*\}) @(nvvm_mma\w+)\((.*)\)", _mma_definition, text)
        self.items, self.functions, self.kernels, entries = items, {}, {}, ["declare void @mma(i32, i32, i32, ptr)"]
        for name, parameters, size, body in _KERNEL.findall(text):
            kinds = [parameter.split()[0] for parameter in parameters.split(", ") if parameter]
            self.kernels[name] = len(kinds), int(size), bool(re.search("@nvvm_(barrier|shfl|mma)", body))
            entries.append(f"define void @enter_{name}(ptr %values) {{")
            for at, kind in enumerate(kinds):
                entries += [f"%p{at} = getelementptr i64, ptr %values, i32 {at}", f"%a{at} = load {kind}, ptr %p{at}"]
            entries += [
                f"call void @{name}({', '.join(f'{kind} %a{at}' for at, kind in enumerate(kinds))})",
                "ret void }",
            ]
        code = object_code("\n".join([text, *entries]), host_cpu())
        self.library = Library([code], [f"enter_{name}" for name in self.kernels])

    def parameter_count(self, name):
        return self.kernels[name][0]

    def run(self, name, groups, items, values):
        _, most, items_meet = self.kernels[name]
        entry = ctypes.c_void_p(self.library.address(f"enter_{name}"))
        if items > most or not self.items.launch(entry, values, groups, items, items_meet):
            raise Refusal(LAUNCH_FAILED)


class SimulatedCuda(SimulatedDriver):
    def __init__(self, items):
        super().__init__()
        self.items, self.version, self.thread = items, 13000, threading.local()
        self.devices = [("Simulated GPU", 9, 0)]

    def require_context(self):
        if not getattr(self.thread, "contexts", None):
            raise Refusal(INVALID_CONTEXT)

    def DriverGetVersion(self, out):
        put(out, self.version, ctypes.c_int)

    def DeviceGetCount(self, out):
        put(out, len(self.devices), ctypes.c_int)

    def DeviceGet(self, out, number):
        put(out, number, ctypes.c_int)

    def DeviceGetAttribute(self, out, attribute, device):
        _, major, minor = self.devices[device]
        put(out, {16: 2, 75: major, 76: minor}[attribute], ctypes.c_int)  # the first is its multiprocessors

    def DeviceGetName(self, out, length, device):
        ctypes.memmove(out, name := self.devices[device][0].encode() + b"\0", min(length, len(name)))

    def DevicePrimaryCtxRetain(self, out, device):
        put(out, 1 + device)

    def CtxPushCurrent(self, context):
        vars(self.thread).setdefault("contexts", []).append(context)

    def CtxPopCurrent(self, out):
        put(out, self.thread.contexts.pop())

    def ModuleLoadData(self, out, image):
        ptx, _, packed = ctypes.string_at(image).partition(_MARK)
        if _CUDA_OF_PTX[re.search(r"\.version (\S+)", ptx.decode())[1]] > self.version:
            raise Refusal(_UNSUPPORTED_PTX_VERSION)
        self.new(out, _Module(zlib.decompress(base64.b64decode(packed)).decode(), self.items))

    def StreamBeginCapture(self, stream, mode):
        self.captures[stream] = []

    def StreamEndCapture(self, stream, out):
        self.new(out, self.captures.pop(stream))

    def GraphInstantiateWithFlags(self, out, graph, flags):
        self.new(out, tuple(self.objects[graph]))

    def GraphLaunch(self, graph, stream):
        for command in self.objects[graph]:
            self.enqueue(stream, command)


@cache
def install():
    """Must come before anything in the process has called cuda-bindings."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("work_items.c"), Path(folder, "libcuda.so.1")
        flags = ["-O2", "-shared", "-fPIC", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", *flags, source, "-lm", "-o", library], check=True)
        items = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    driver = SimulatedCuda(items)
    functions = {f"cu{name}".encode(): c_function(driver, name, kinds) for name, kinds in _PARAMETERS.items()}
    address = lambda name: ctypes.cast(functions[name], ctypes.c_void_p).value if name in functions else None
    driver.look_up = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(address)
    ctypes.c_void_p.in_dll(items, "look_up").value = ctypes.cast(driver.look_up, ctypes.c_void_p).value
    ptx_of = Nvidia.code
    Nvidia.code = lambda self, text: ptx_of(self, text) + _MARK + base64.b64encode(zlib.compress(text.encode()))
    return driver


if __name__ == "__main__":
    install()
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
