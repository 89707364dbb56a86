"""A kernel's own limits: the items of its work-groups, and the bytes of its arguments."""

import re

import lowerdeck
import numpy as np
import pyopencl as cl
import pytest
import saved_files
from commands import succeeding
from lowerdeck.tensors.dtypes import F32
from lowering import random_array
from small_models import ADD, from_text, saved

PRODUCT = "m (float[64, 64] a, float[64, 64] b) => (float[64, 64] y) { p = MatMul(a, b) y = Softmax(p) }"


def allow_kernels(monkeypatch, items):
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda kernel, question, device: items)


def largest_group(model):
    return max(kernel.items for kernel in model.executable.program.kernels)


@pytest.mark.parametrize("most", [24, 1])
def test_groups_shrink_to_what_the_built_kernels_allow(most, monkeypatch):
    before = lowerdeck.compile(from_text(PRODUCT), "opencl", device_profile="nvidia")
    assert largest_group(before) > most
    allow_kernels(monkeypatch, most)
    model = lowerdeck.compile(from_text(PRODUCT), "opencl", device_profile="nvidia")
    assert largest_group(model) <= most
    a, b = random_array(F32, 64, 64) / 8, random_array(F32, 64, 64, seed=1) / 8
    powers = np.exp(a.astype(float) @ b)
    np.testing.assert_allclose(model(a, b), powers / powers.sum(1, keepdims=True), rtol=1e-4)
    with pytest.raises(lowerdeck.UnsupportedError, match=f"allows it {most}\n  help: compile the model from its"):
        lowerdeck.load(saved_files.bytes_of(before))


def test_scheduled_ir_with_groups_too_large_is_refused(tmp_path, monkeypatch):
    flags = "--target", "opencl", "--device-profile", "nvidia", "--until", "schedule"
    scheduled = succeeding("lowerdeck-opt", saved(PRODUCT, tmp_path / "m.onnx"), *flags)
    allow_kernels(monkeypatch, 1)
    with pytest.raises(lowerdeck.UnsupportedError, match="allows it 1"):
        lowerdeck.compile(scheduled.encode(), "opencl")


def most_arguments(source):
    return max(parameters.count(",") + 1 for parameters in re.findall(r"(?m)^void \w+\(([^)]*)\)", source))


@pytest.mark.parametrize(
    ("node", "shape"),
    [("Sum", "5"), ("Max", "n"), ("Concat<axis = 1>", "2, 3"), ("Concat<axis = 0>", "n{}")],
)
def test_many_inputs_stay_within_the_guaranteed_bytes(node, shape, tmp_path):
    names = [f"x{at}" for at in range(140)]
    inputs = ", ".join(f"float[{shape.format(at)}] {name}" for at, name in enumerate(names))
    text = f"m ({inputs}) => (float[{re.sub('[^,]+', '?', shape)}] y) {{ y = {node}({', '.join(names)}) }}"
    flags = "--device-profile", "mobile", "-t", "opencl"
    assert most_arguments(succeeding("lowerdeck-opt", saved(text, tmp_path / "m.onnx"), *flags)) * 8 <= 1024


def test_many_sizes_arrive_in_a_buffer():
    count = 140
    inputs = ", ".join(f"float[n{at}] x{at}" for at in range(count))
    lengths = " ".join(f"s{at} = Shape(x{at}) p{at} = Mul(s{at}, w{at})" for at in range(count))
    sums = " ".join(f"t{at + 1} = Add(t{at}, p{at})" for at in range(count))
    text = f"m ({inputs}, int64[1] z) => (int64[1] y) {{ {lengths} {sums} y = Add(t{count}, z) }}"
    weights = {f"w{at}": np.int64([at + 1]) for at in range(count)}
    model = lowerdeck.compile(from_text(text, t0=np.int64([0]), **weights), "opencl")
    program = model.executable.program
    assert max(len(kernel.symbols) for kernel in program.kernels) == count and most_arguments(program.source) < 10
    for seed, runner in enumerate((model, model, lowerdeck.load(saved_files.bytes_of(model)))):
        sizes = np.random.default_rng(seed).integers(0, 9, count)
        got = runner(*(np.zeros(size, F32) for size in sizes), np.int64([7]))
        assert got.tolist() == [7 + sizes @ np.arange(1, count + 1)]


def test_too_many_arguments_for_the_device_are_refused(pretend):
    pretend({"argument_bytes": 24})
    with pytest.raises(lowerdeck.UnsupportedError, match=r"takes 32 bytes of arguments, and .* allows 24"):
        lowerdeck.compile(from_text(ADD), "opencl")


def test_a_program_of_version_1_opens():
    description, sections = saved_files.parts(saved_files.bytes_of(lowerdeck.compile(from_text(ADD), "opencl")))
    for kernel in description["program"]["kernels"]:
        del kernel["packs_symbols"]
    model = lowerdeck.load(saved_files.sealed(description, sections, version=1))
    assert model([[1, 2, 3]], [[4, 5, 6]]).tolist() == [[5, 7, 9]]
