"""Code for Windows and macOS, as far as Linux can check it. tests/systems/ runs on the systems themselves."""

import ctypes
import mmap
import struct
from dataclasses import replace
from functools import cache

import lowerdeck
import pytest
from llvmlite import binding
from lowerdeck.driver import Compilation
from lowerdeck.frontends.options import ImportOptions
from lowerdeck.frontends.sources import open_source
from lowerdeck.machines import cpus
from lowerdeck.runtime import CompiledModel, elf, native
from lowerdeck.runtime.image import Image
from lowerdeck.targets.cpu import CpuTarget
from system_models import assert_outputs, layers, mathematics

# From section 3 of macOS's manual, but for `madvise`, which is in section 2.
APPLES = """bzero clock_gettime free madvise memcpy memmove memset posix_memalign pthread_cond_broadcast
    pthread_cond_init pthread_cond_wait pthread_create pthread_join pthread_mutex_init pthread_mutex_lock
    pthread_mutex_unlock sched_yield"""
MATHEMATICS = "acos acosh asin asinh atan atanh ceil cos cosh erf exp floor fmod log pow rint sin sinh tan tanh"
# All are in Python's stable ABI.
PYTHONS = """Py_DecRef Py_IncRef PyDict_GetItem PyDict_Size PyErr_CheckSignals PyErr_Clear PyEval_RestoreThread
    PyEval_SaveThread PyGILState_Ensure PyGILState_Release PyList_Append PyList_GetItem PyList_GetSlice PyList_New
    PyList_SetItem PyList_Size PyLong_AsSsize_t PyLong_AsVoidPtr PyObject_CallNoArgs PyObject_CallObject
    PyObject_GetAttr PyTuple_GetItem PyTuple_Size"""
ARM_MAC, INTEL_MAC = ("cortex-a76", "arm64-apple-darwin23.0.0"), ("x86-64", "x86_64-apple-darwin23.0.0")
THIS_KIND = INTEL_MAC if cpus.host_cpu().is_x86 else ARM_MAC


@cache
def built(example, name, triple):
    """The signature and the program, as a machine of that system compiles them."""
    cpu = replace(cpus.NAMED_CPUS[name], triple=triple)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpus, "host_cpu", lambda: cpu)
        return Compilation(open_source(example()[0]), ImportOptions(), threads=2, cpu=name).built(CpuTarget().program)


def mach_o_symbols(code):
    """Each external symbol's name, and whether it is defined."""
    magic, _, _, _, count = struct.unpack_from("<5I", code)
    assert magic == 0xFEEDFACF
    at = 32
    for _ in range(count):
        command, size, table, length, names = struct.unpack_from("<5I", code, at)
        for name, kind, *_ in struct.iter_unpack("<IBBHQ", code[table : table + 16 * length]) if command == 2 else ():
            if kind & 1:
                yield code[names + name : code.index(0, names + name)].decode(), kind & 14 != 0
        at += size


def undefined(objects):
    symbols = {symbol for code in objects for symbol in mach_o_symbols(code)}
    return {name for name, is_defined in symbols if not is_defined and (name, True) not in symbols}


def run_with(library, example, name, triple, monkeypatch):
    signature, program = built(example, name, triple)
    monkeypatch.setattr(native, "Library", library)
    executable = native.NativeExecutable(replace(program, cpu=cpus.NAMED_CPUS[name]), 2)
    _, inputs, wanted = example()
    assert_outputs(CompiledModel(signature, executable).run(inputs), wanted)


def c_function(name):
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value


@pytest.mark.parametrize("machine", [ARM_MAC, INTEL_MAC])
def test_code_for_macos_needs_only_what_apple_documents(machine):
    needed = undefined(built(mathematics, *machine)[1].objects)
    allowed = [*APPLES.split(), *PYTHONS.split(), *(name + end for name in MATHEMATICS.split() for end in ("", "f"))]
    assert {"_pthread_create", "_pow"} <= needed and needed - {f"_{name}" for name in allowed} == set()


def test_mach_o_links_and_runs(monkeypatch):
    """These calls are the same on Linux, where macOS's clock number 6 is a monotonic one too."""

    class MachO:
        def __init__(self, objects, functions):
            machine = binding.Target.from_triple(cpus.host_cpu().triple).create_target_machine()
            linker, builder = binding.create_lljit_compiler(machine, use_jit_link=True), binding.JITLibraryBuilder()
            for code in objects:
                builder.add_object_img(code)
            for name in undefined(objects):
                builder.import_symbol(name, c_function(name[1:]))
            for name in functions:
                builder.export_symbol(f"_{name}")
            self.held = linker, builder.link(linker, "model")

        def address(self, function):
            return self.held[1][f"_{function}"]

    run_with(MachO, layers, *THIS_KIND, monkeypatch)


def test_code_for_windows_needs_nothing_of_posix():
    objects = built(layers, "x86-64", "x86_64-pc-windows-msvc")[1].objects
    needed = []
    Image(objects, lambda name: needed.append(name) or 1)
    assert "_beginthreadex" in needed and not {*APPLES.split(), "inline-asm"} - {"memcpy", "memset"} & set(needed)
    with pytest.raises(ValueError, match="cannot be linked"):
        Image([elf.MAGIC], c_function)


if cpus.host_cpu().is_x86:

    def test_the_linker_for_windows_links_linuxs_code_too(monkeypatch):
        class Mapped:
            def __init__(self, objects, functions):
                self.image = Image(objects, c_function)
                self.memory = mmap.mmap(-1, len(self.image), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
                self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
                self.memory[:] = self.image.at(self.start)

            def address(self, function):
                return self.start + self.image.places[function]

        run_with(Mapped, layers, "x86-64", "x86_64-unknown-linux-gnu", monkeypatch)


def test_a_named_processor_has_this_machines_system_unless_a_triple_is_given(monkeypatch):
    monkeypatch.setattr(cpus, "host_cpu", lambda: replace(cpus.NAMED_CPUS[ARM_MAC[0]], triple=ARM_MAC[1]))
    choices = [("cortex-a53", None), ("cortex-a53", "aarch64-linux-gnu"), ("haswell", None)]
    platforms = [cpus.cpu_for(cpus.cpu_named(*choice)).platform for choice in choices]
    assert platforms == ["macOS on Arm", "Linux on Arm", "Linux on x86-64"]
    with pytest.raises(lowerdeck.InputError, match="does not go with"):
        cpus.cpu_named("host", "aarch64-linux-gnu")
